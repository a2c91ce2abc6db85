"""The freedoms that a target takes with floating point, and that the bounds must allow for."""

from dataclasses import dataclass

from fuzzir_compiler import ir


@dataclass(frozen=True)
class Contract:
    """The defaults are the strict contract, which docs/oracles.md spells out."""

    # The error allowed in exp, log, tanh and the like. glibc and SLEEF stay within 3.5.
    function_ulps: float = 4.0
    # IEEE 754 asks for 0, and some vector libraries do not give it.
    sqrt_ulps: float = 0.0
    # The dtype in which operators on 16-bit floats accumulate and work out compound formulas.
    half_accumulator: str = "float32"
    # Further error, in the 16-bit float's own ulps, where such a formula rounds on the way.
    half_formula_ulps: float = 0.0
    # Whether a zero must have the sign that IEEE 754 gives it.
    signed_zeros: bool = True

    def working_dtype(self, dtype: str) -> str:
        return self.half_accumulator if dtype in ir.HALVES else dtype


STRICT = Contract()
