"""The liberties that Inductor takes on purpose. The paths are in the torch package."""

from fuzzir_oracles.contract import Contract

CONTRACT = Contract(
    excess_precision=True,
    signed_zeros=False,
    sources={
        "excess_precision": (
            "_inductor/config.py, emulate_precision_casts: fused 16-bit operators pass on float32"
        ),
        "signed_zeros": "_inductor/cpp_builder.py: kernels are built with -fno-signed-zeros",
    },
)
