"""What a target takes, so that the generator can keep within it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from fuzzir.case import Case
from fuzzir.generate.draw import Draw
from fuzzir.generate.settings import with_settings
from fuzzir.program import Step
from fuzzir_compiler import ir

ALL_CALLS = frozenset((name, dtype) for name, op in ir.OPERATORS.items() for dtype in op.dtypes)
# "invalid" is for a target that promises to refuse each invalid module.
FEATURES = frozenset({"symbolic", "empty_axes", "kernels", "gradients", "invalid"})


@dataclass(frozen=True)
class Scope:
    """The defaults are the mini compiler's."""

    # Operators, each with a dtype.
    calls: frozenset[tuple[str, str]] = ALL_CALLS
    features: frozenset[str] = FEATURES
    # The reason why a call is declined for its shapes or attributes, or "".
    declines: Callable[[Step], str] | None = None
    with_settings: Callable[[Draw, Case], Case] = with_settings
    # For each of the compiler's rewrites, the operators that it matches.
    neighbourhoods: tuple[tuple[str, ...], ...] = ()
    # How many further sets of values to try, where a run costs little beside a compilation.
    more_input_sets: int = 0

    @cached_property
    def dtypes(self) -> frozenset[str]:
        return frozenset(dtype for _, dtype in self.calls)


EVERYTHING = Scope()
