"""Which kernel outputs each name may share memory with, and when each is last needed."""

from collections.abc import Callable, Sequence

from fuzzir_compiler.ir.dtypes import bit_width
from fuzzir_compiler.ir.graph import CallTIR, Function, GetItem, Value
from fuzzir_compiler.ir.infer import outputs_of
from fuzzir_compiler.ir.symbolic import Index, product
from fuzzir_compiler.ir.types import TensorType

# A kernel call's binding, and which of its outputs.
Output = tuple[str, int]


def _aliased(value: Value) -> Sequence[str]:
    """Only a kernel call makes new memory. Any other value may be, or hold, what it reads."""
    return value.args


def sharing(
    function: Function, aliased: Callable[[Value], Sequence[str]] = _aliased
) -> dict[str, set[Output]]:
    """For each name, the outputs whose memory it may hold."""
    held: dict[str, set[Output]] = {param.name: set() for param in function.params}
    calls = set()
    for binding in function.body:
        name, value = binding.name, binding.value
        if isinstance(value, CallTIR):
            calls.add(name)
            held[name] = {(name, index) for index in range(len(outputs_of(value.out)))}
        elif isinstance(value, GetItem) and value.args[0] in calls:
            held[name] = {(value.args[0], value.index)}
        else:
            held[name] = {tensor for arg in aliased(value) for tensor in held[arg]}
    return held


def byte_count(type_: TensorType) -> Index:
    return product(type_.shape) * (bit_width(type_.dtype) // 8)


def last_uses(function: Function, held: dict[str, set[Output]]) -> dict[Output, int]:
    """By position in the body. What the result holds is needed past its end."""
    last: dict[Output, int] = {}
    for position, binding in enumerate(function.body):
        for name in (binding.name, *binding.value.args):
            last |= dict.fromkeys(held[name], position)
    return last | dict.fromkeys(held[function.result], len(function.body))
