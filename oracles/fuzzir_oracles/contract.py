"""The freedoms that a target takes with floating point, and that the bounds must allow for."""

import dataclasses
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from fuzzir_compiler import ir


@dataclass(frozen=True, kw_only=True)
class Contract:
    """The defaults are the strict contract, which docs/oracles.md spells out."""

    # The error allowed in exp, log, tanh and the like. glibc and SLEEF stay within 3.5.
    function_ulps: float = 4.0
    # IEEE 754 asks for 0, and some vector libraries do not give it.
    sqrt_ulps: float = 0.0
    # The dtype in which operators on 16-bit floats accumulate and work out compound formulas.
    # "own" is the operands' dtype.
    half_accumulator: str = "float32"
    # Operators that may keep their partial results in 16 bits, despite `half_accumulator`.
    half_partials: frozenset[str] = frozenset()
    # Further error, in the 16-bit float's own ulps, where a compound formula rounds on the way.
    half_formula_ulps: float = 0.0
    # Whether attention on 16-bit floats rounds its weights to 16 bits before they meet the values.
    half_attention_weights: bool = False
    # Whether a zero must have the sign that IEEE 754 gives it.
    signed_zeros: bool = True
    # Operators that may be off by `function_ulps` of 1, however small their result is.
    approximated: frozenset[str] = frozenset()
    # An operator, a dtype and t, for a further error of t * (1 + |result|).
    tolerances: frozenset[tuple[str, str, float]] = frozenset()
    # The error of a division, as when it is done by a reciprocal.
    division_ulps: float = 0.0
    # Whether subnormal operands and results are kept, and not flushed to zero.
    subnormals: bool = True
    # Whether a 16-bit result, or a narrowing cast, may reach the next operator unrounded.
    excess_precision: bool = False
    # Whether a product may reach the next sum unrounded.
    fused_multiply_add: bool = False
    # Whether 1 / x, with a single 1, may reach the next product unrounded, as in y / x.
    fused_reciprocal: bool = False
    # Whether sums, products and quotients may be regrouped across operators.
    reassociation: bool = False
    # Operators into whose operands a neighbouring scale may be folded, which rounds them again.
    rescaled: frozenset[str] = frozenset()
    # Whether a matmul of 32 bits or more may gather the constant factors around it, and apply
    # them last.
    late_scales: bool = False
    # Operators whose result is unspecified where an operand is NaN, or IEEE 754 gives NaN.
    loses_nan: frozenset[str] = frozenset()
    # Whether equal may be true of two NaNs, as when x == x is folded.
    equal_nans: bool = False
    # Whether the average of a window that holds only padding is NaN, and not unspecified.
    empty_windows: bool = True
    # Of sum and prod, those that may add up integers in float64, and so neither wrap nor be exact.
    loses_overflow: frozenset[str] = frozenset()
    # Whether elementwise arithmetic, and a kernel's, wraps on int32 and int64. In C it need not.
    wrapping: bool = True
    # By field, the document or the source file that the value rests on.
    sources: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)

    def working_dtype(self, dtype: str) -> str:
        is_widened = dtype in ir.HALVES and self.half_accumulator != "own"
        return self.half_accumulator if is_widened else dtype

    def liberties(self) -> dict[str, Any]:
        """The fields that differ from the strict contract."""
        compared = (each for each in dataclasses.fields(self) if each.compare)
        values = ((each.name, getattr(self, each.name), each.default) for each in compared)
        return {name: value for name, value, strict in values if value != strict}

    def one_by_one(self, operators: Set[str]) -> Iterator[tuple[str, "Contract"]]:
        """A contract for each liberty alone, but for those that name only other operators."""
        for name, value in self.liberties().items():
            if name not in _BY_OPERATOR or not operators.isdisjoint(value):
                yield name, Contract(**{name: value})


_BY_OPERATOR = "half_partials", "approximated", "loses_nan", "loses_overflow"
STRICT = Contract()
