"""The liberties that Inductor takes on purpose. The paths are in the torch package."""

from fuzzir_oracles.contract import Contract

CONTRACT = Contract(
    excess_precision=True,
    signed_zeros=False,
    sqrt_ulps=1,
    sources={
        "sqrt_ulps": (
            "include/ATen/cpu/vml.h: eager, which folds constants, takes MKL's VML_HA square root"
        ),
        "excess_precision": (
            "_inductor/config.py, emulate_precision_casts: fused 16-bit operators pass on float32"
        ),
        "signed_zeros": "_inductor/cpp_builder.py: kernels are built with -fno-signed-zeros",
    },
)
