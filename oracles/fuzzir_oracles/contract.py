"""The freedoms that a target takes with floating point, and that the bounds must allow for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Contract:
    """The defaults are the strict contract, which docs/oracles.md spells out."""

    # The error allowed in exp, log, tanh and the like. glibc and SLEEF stay within 3.5.
    function_ulps: float = 4.0
    # The dtype in which operators on 16-bit floats accumulate and work out compound formulas.
    half_accumulator: str = "float32"
    # Whether a zero must have the sign that IEEE 754 gives it.
    signed_zeros: bool = True

    def working_dtype(self, dtype: str) -> str:
        return self.half_accumulator if dtype.endswith("float16") else dtype


STRICT = Contract()
