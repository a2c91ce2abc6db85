"""The freedoms that torch's or IREE's documentation, or IREE's maintainers, claim."""

from fuzzir.targets.inductor.contract import CONTRACT as INDUCTOR
from fuzzir_oracles.contract import Contract

_REPOSITORY = "https://github.com/iree-org/iree"
_POLYNOMIALS = "sin cos tan asin acos atan tanh erf"

CONTRACT = Contract(
    # Eager's own kernels keep these in 16 bits, so a compiler of torch models may too.
    half_partials=INDUCTOR.half_partials,
    half_formula_ulps=1.5,
    approximated=frozenset({*_POLYNOMIALS.split(), "gelu", "softplus", "atan2"}),
    # Nobody states the polynomials' errors. These are as measured, where they pass 4 ulps of 1.
    tolerances=frozenset(
        {(op, "float32", 2e-6) for op in ("atan", "atan2")}
        | {(op, "float16", 2e-3) for op in ("asin", "acos", "tan")}
    ),
    subnormals=False,
    excess_precision=True,
    fused_multiply_add=True,
    sources={
        "half_partials": INDUCTOR.sources["half_partials"],
        "half_formula_ulps": (
            'torch\'s note "Numerical accuracy": computations that are "mathematically identical", '
            "as an operator and its decomposition are, need not give the same bits"
        ),
        "approximated": (
            'the pass reference: iree-codegen-math-transform applies "approximations". '
            f"{_REPOSITORY}/pull/19970: a maintainer says that the CPU uses polynomials, which are "
            f"less accurate than a library. {_REPOSITORY}/pull/19922 lists the functions, "
            f"{_REPOSITORY}/pull/12648 adds tan, and gelu, softplus and atan2 are built on them"
        ),
        "tolerances": (
            f'{_REPOSITORY}/pull/19970: a maintainer accepts that a library is "much more '
            'accurate than the MLIR polynomial approximation which we are using on LLVM-CPU"'
        ),
        "subnormals": (
            f"{_REPOSITORY}/pull/7367: a maintainer's stated aim is to flush subnormals in every "
            'dispatch, since keeping them caused "a 4-5x slowdown"'
        ),
        "excess_precision": (
            "iree-compile --help: --iree-llvmcpu-skip-intermediate-roundings, which is on by "
            "default. The pass reference: iree-convert-bf16-arith-to-f32"
        ),
        "fused_multiply_add": (
            f"{_REPOSITORY}/pull/14551: a maintainer lets products and sums be folded into an fma, "
            '"by default"'
        ),
    },
)
