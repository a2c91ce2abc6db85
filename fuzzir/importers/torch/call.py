"""What a rule is given, and how an operator's arguments reach it.

A rule takes the `Call` and the operator's first argument by position, and the others under the
names in the operator's schema. A tensor arrives as its name, and a symbolic size as a `Sym`.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fuzzir.errors import UnsupportedError
from fuzzir.importers.builder import ModelBuilder
from fuzzir.importers.composites.shape import size_tensor
from fuzzir_compiler import ir

Operand: TypeAlias = str | float | ir.Sym
# Of several results, a rule may leave out the last ones, or give None for those that it lacks.
Rule: TypeAlias = Callable[..., str | Sequence[str | None]]

# These say how a result is stored or found. `dtype` reaches every rule as `Call.dtype`.
_IGNORED = frozenset(
    {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "copy"}
    | {"implicit", "cudnn_enable", "cudnn_enabled", "momentum", "half_to_float", "sparse_grad"}
)
# A rule with `**_in_result_shape` accepts any argument, since it reads only the result's shape.
_ANY = "_in_result_shape"


@dataclass(frozen=True)
class Call:
    """`dtype` and `result_shape` are what torch gives for the result, or for the first of them."""

    builder: ModelBuilder
    dtype: str
    result_shape: Callable[[], ir.Shape]

    def op(self, op: str, *args: str, **named: Any) -> str:
        return self.builder.op(op, *args, **named)

    def shape(self, x: str) -> ir.Shape:
        return self.builder.tensor(x).shape

    def rank(self, x: str) -> int:
        return len(self.shape(x))

    def dtype_of(self, x: str) -> str:
        return self.builder.tensor(x).dtype

    def as_(self, operand: Operand, dtype: str | None = None) -> str:
        """A tensor or a number, as a tensor of that dtype or else of the result's."""
        dtype = dtype or self.dtype
        if isinstance(operand, ir.Sym):
            operand = size_tensor(self.builder, operand)
        if isinstance(operand, str):
            return self.builder.cast(operand, dtype)
        if isinstance(operand, complex):
            raise UnsupportedError("a complex number")
        return self.builder.scalar(operand, dtype)

    def number(self, value: float) -> float:
        """For an attribute that holds an element of the result."""
        if self.dtype == "bool":
            return bool(value)
        return value if ir.is_float(self.dtype) else int(value)

    def positions(self, numbers: Sequence[int]) -> str:
        return self.builder.constant(np.array(numbers, "int64"))

    @property
    def wide(self) -> str:
        """Where torch works out a formula: it rounds to 16 bits only at the end."""
        return "float32" if self.dtype in ir.HALVES else self.dtype

    def working_dtype(self, *operands: Operand) -> str:
        """The result's dtype, unless that would round a number that torch keeps."""
        if self.dtype == "bool":
            return "int32"
        return self.dtype if all(map(self._fits, operands)) else self.wide

    def _fits(self, operand: Operand) -> bool:
        if isinstance(operand, str):
            return self.rank(operand) > 0 or self.dtype_of(operand) == self.dtype
        with np.errstate(all="ignore"):
            is_number = isinstance(operand, int | float)
            return is_number and np.asarray(operand).astype(self.dtype).item() == operand


def arguments_of(node: Any) -> dict[str, Any]:
    """All that the schema has, in its order, with defaults filled in."""
    schema = node.target._schema.arguments
    given = dict(zip((each.name for each in schema), node.args, strict=False)) | node.kwargs
    return {each.name: given.get(each.name, each.default_value) for each in schema}


@functools.cache
def _parameters(rule: Rule) -> Mapping[str, bool]:
    """Whether each is required, of those that are passed by name."""
    named = list(inspect.signature(rule).parameters.values())[2:]
    return {e.name: e.default is e.empty and e.kind != e.VAR_KEYWORD for e in named}


def understood(rule: Rule, node: Any) -> list[str] | None:
    """The arguments to pass by name. None if the rule is for another overload or other settings."""
    parameters, arguments = _parameters(rule), arguments_of(node)
    if any(is_required and name not in arguments for name, is_required in parameters.items()):
        return None
    for each in node.target._schema.arguments[1:]:
        is_default = each.has_default_value() and arguments[each.name] == each.default_value
        is_accepted = each.name in parameters or each.name in _IGNORED or _ANY in parameters
        if not is_default and not is_accepted:
            return None
    return [name for name in list(arguments)[1:] if name in parameters]
