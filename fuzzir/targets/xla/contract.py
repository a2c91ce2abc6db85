"""The freedoms that JAX's or XLA's documentation claims on the CPU."""

from fuzzir_oracles.bounded import format_of
from fuzzir_oracles.contract import STRICT, Contract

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
# JAX states no bound for lgamma. Near its roots it is off by up to 23 ulps of 1, as measured.
_LGAMMA_ULPS = 24
_LGAMMA = frozenset(
    ("lgamma", dtype, 2 * _LGAMMA_ULPS * format_of(STRICT.working_dtype(dtype)).roundoff)
    for dtype in _STATED_ULPS
)

CONTRACT = Contract(
    function_ulps=7.0,
    half_formula_ulps=2.5,
    tolerances=frozenset(
        (operator, dtype, 2 * ulps * format_of(dtype).roundoff)
        for dtype, errors in _STATED_ULPS.items()
        for operator, ulps in errors.items()
    )
    | _LGAMMA,
    signed_zeros=False,
    division_ulps=1.0,
    subnormals=False,
    excess_precision=True,
    fused_multiply_add=True,
    reassociation=True,
    sources={
        "function_ulps": f"{_ACCURACY}: 7 ulps for erf in float32, and for tanh in float64",
        "half_formula_ulps": f"{_ACCURACY}: 2.5 ulps for logistic in bfloat16",
        "tolerances": (
            f"{_ACCURACY}. It leaves out lgamma, whose bound in JAX's tests/numerics/gamma_test.py "
            'is infinite: "Large errors occur near zero-crossings"'
        ),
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
