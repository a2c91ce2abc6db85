"""The freedoms that JAX's or XLA's documentation claims on the CPU."""

from fuzzir_oracles.bounded import format_of
from fuzzir_oracles.contract import Contract

_ACCURACY = 'JAX\'s page "Numerical accuracy", in its column for the CPU'
_REWRITES = (
    'JAX\'s FAQ, "jit changes the exact numerics of outputs": XLA will "rearrange or elide certain '
    'operations", and put "a mathematically identical expression" in their place'
)
# From that page, in ulps: the errors that `function_ulps` and `half_formula_ulps` do not cover.
_STATED_ULPS: dict[str, dict[str, float]] = {
    "bfloat16": {"acos": 1.5, "asin": 1.5, "log2": 2},
    "float16": {"acos": 1.5, "asin": 1.5, "log2": 2, "expm1": 2.5},
    "float32": {"cosh": 25, "sinh": 25, "erfc": 66},
    "float64": {"cosh": 496, "sinh": 496, "erfc": 350},
}

CONTRACT = Contract(
    function_ulps=7.0,
    half_formula_ulps=2.5,
    tolerances=frozenset(
        (operator, dtype, 2 * ulps * format_of(dtype).roundoff)
        for dtype, errors in _STATED_ULPS.items()
        for operator, ulps in errors.items()
    ),
    signed_zeros=False,
    division_ulps=1.0,
    subnormals=False,
    excess_precision=True,
    fused_multiply_add=True,
    reassociation=True,
    sources={
        "function_ulps": f"{_ACCURACY}: 7 ulps for erf in float32, and for tanh in float64",
        "half_formula_ulps": f"{_ACCURACY}: 2.5 ulps for logistic in bfloat16",
        "tolerances": _ACCURACY,
        "signed_zeros": f"{_REWRITES}, as x is for x + 0",
        "division_ulps": f"{_REWRITES}, as a product with a reciprocal is for a division",
        "subnormals": (
            'JAX\'s page "The Sharp Bits": subnormals "are flushed to zero within operations". '
            "XLA's flag xla_cpu_ftz is on by default"
        ),
        "excess_precision": (
            "XLA's flag xla_allow_excess_precision, which is on by default, lets it "
            '"increase the output precision of an instruction"'
        ),
        "fused_multiply_add": _REWRITES,
        "reassociation": _REWRITES,
    },
)
