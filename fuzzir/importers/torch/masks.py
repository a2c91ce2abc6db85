"""torch's layers turn a boolean mask into 0 and -inf. The IR's attention takes only the former."""

import math

import numpy as np

from fuzzir.importers.builder import ModelBuilder
from fuzzir_compiler import ir

_MOVES = ("reshape", "expand_dims", "squeeze", "broadcast_to", "permute_dims", "strided_slice")
# A sum of masks looks into both, so the work may double at each step.
_DEEPEST = 12


def as_boolean(b: ModelBuilder, mask: str) -> str:
    """True where the mask is 0, if it can only be 0 or -inf. Otherwise the mask itself."""
    values = {binding.name: binding.value for binding in b.body}

    def is_switch(name: str, depth: int) -> bool:
        match values.get(name):
            case _ if name in b.weights:
                return _are_switches(b.weights[name].array())
            case ir.Constant(data=data):
                return _are_switches(data.array())
            case ir.OpCall(op="full", attrs=attrs):
                return dict(attrs)["value"] in (0, -math.inf)
            case ir.OpCall(op=op, args=args) if op in (*_MOVES, "add", "where", "triu", "tril"):
                sources = args[1:] if op == "where" else args
                return depth > 0 and all(is_switch(each, depth - 1) for each in sources)
        return False

    if (dtype := b.tensor(mask).dtype) == "bool" or not is_switch(mask, _DEEPEST):
        return mask
    return b.op("equal", mask, b.scalar(0, dtype))


def _are_switches(array: ir.Array) -> bool:
    return bool(np.all((array == 0) | (array == -math.inf)))
