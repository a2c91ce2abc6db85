"""Calls that a table of local rewrites must not leave behind."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fuzzir.targets.mini_promises.plain import Step, has_fixed_sizes
from fuzzir_compiler import ir


class Operand:
    """A value, and what made it if that is an operator."""

    def __init__(self, type_: ir.Type, value: ir.Value | None, operands: Sequence["Operand"]):
        self.type, self.value, self.operands = type_, value, operands
        self.op = value.op if isinstance(value, ir.OpCall) else ""

    @property
    def dtype(self) -> str:
        return ir.tensors_in(self.type)[0].dtype

    def order(self) -> list[int] | None:
        """That of the axes, if it is a transpose."""
        if not isinstance(self.value, ir.OpCall) or self.op != "permute_dims":
            return None
        axes = dict(self.value.attrs)["axes"]
        assert isinstance(axes, tuple)
        return [axis % len(axes) for axis in axes if isinstance(axis, int)]

    def is_all(self, number: int) -> bool:
        if not isinstance(self.value, ir.Constant):
            return False
        values = self.value.data.array()
        return values.size > 0 and bool(np.all(values == number))


def left_over(is_reducible: Callable[[Operand], str], step: Step) -> Iterator[str]:
    for function in filter(has_fixed_sizes, step.after.functions):
        known = {param.name: Operand(param.type, None, ()) for param in function.params}
        for binding in function.body:
            operands = [known[arg] for arg in binding.value.args]
            call = known[binding.name] = Operand(binding.type, binding.value, operands)
            if call.op and operands and (what := is_reducible(call)):
                yield f"{what} is left"


def idle_cast(call: Operand) -> str:
    x = call.operands[0]
    if call.op == "cast" and x.type == call.type:
        return "a cast to the same dtype"
    if call.op in ("cast", "permute_dims", "flip", "tile") and x.op == "cast":
        pair = x.operands[0].dtype, x.dtype
        if all(map(ir.is_float, pair)) or all(each.startswith("int") for each in pair):
            return "an early widening" * (ir.bit_width(pair[0]) < ir.bit_width(pair[1]))
    return ""


def movable_transpose(call: Operand) -> str:
    if (order := call.order()) is not None and order == sorted(order):
        return "a transpose that moves nothing"
    first, *others = (each.order() for each in call.operands)
    if first is None or any(other != first for other in others):
        return ""
    is_matrix = call.op == "matmul" and first == [1, 0]
    is_passable = is_matrix or order is not None or ir.OPERATORS[call.op].family == "elementwise"
    return "a transpose that could move on" * is_passable


def identity(call: Operand) -> str:
    x, *others = call.operands
    if call.op == x.op and call.op in ("negative", "logical_not", "abs", "relu", "reshape"):
        return "an operator on its own result"
    if call.op == "reshape" and x.type == call.type:
        return "a reshape to the same shape"
    if len(others) != 1:
        return ""
    if others[0] is x and call.op in ("multiply", "maximum", "minimum", "bitwise_xor"):
        return "an operator on one operand twice"
    if call.op in ("add", "subtract") and others[0].op == "negative":
        return "a sum with a negation"
    pairs = [(x, others[0]), (others[0], x)][: 1 + (call.op in ("add", "multiply"))]
    for kept, constant in (pair for pair in pairs if pair[0].type == call.type):
        if call.op in ("multiply", "divide") and constant.is_all(1):
            return "a product with 1"
        if call.op in ("add", "subtract") and ir.is_integer(kept.dtype) and constant.is_all(0):
            return "a sum with 0"
    return ""
