"""The freedoms that the manuals or the maintainers of OpenVINO and of its oneDNN claim."""

from fuzzir_oracles.contract import Contract

_REPOSITORY = "https://github.com/openvinotoolkit/openvino"
_ONEDNN = "https://github.com/uxlfoundation/oneDNN"
# By the error that oneDNN accepts: its elementwise functions, and those that are built on them.
_TOLERATED = {
    4e-5: "tanh gelu_tanh elu selu silu softplus mish log log_add_exp dequantize",
    4e-6: "exp sigmoid gelu erf",
}
_FORMULAS = """hard_sigmoid hard_swish layer_norm rms_norm instance_norm group_norm batch_norm
lstm_cell gru_cell attention log_softmax"""

CONTRACT = Contract(
    approximated=frozenset({"DequantizeLinear"}),
    tolerances=frozenset(
        (operator, dtype, tolerance)
        for tolerance, operators in _TOLERATED.items()
        for operator in operators.split()
        for dtype in ("float32", "float16", "bfloat16")
    ),
    half_partials=frozenset(_FORMULAS.split()),
    half_formula_ulps=1.5,
    signed_zeros=False,
    division_ulps=1.5,
    subnormals=False,
    excess_precision=True,
    fused_multiply_add=True,
    reassociation=True,
    rescaled=frozenset({"conv1d", "conv2d", "conv3d", "matmul"}),
    late_scales=True,
    loses_nan=frozenset({"sign"}),
    sources={
        "approximated": (
            "the specification of FakeQuantize, which stands for a Q/DQ pair, ends its formula in "
            '"* (output_high - output_low) + output_low". So its rounding error is a share of the '
            "range, and not of the value"
        ),
        "tolerances": (
            'the manual\'s page "CPU Device" says that the plugin uses oneDNN, whose '
            "tests/benchdnn/eltwise/eltwise.cpp accepts these errors. "
            f'{_ONEDNN}/issues/1021: a maintainer finds even that "accuracy level is unnecessary '
            'for DNN workloads", though it is kept. '
            "16-bit floats are computed by the same kernels, in float32. No source gives a figure "
            "for dequantize. convert_quantize_dequantize.cpp makes a FakeQuantize of a Q/DQ pair, "
            "and the figure stands for a few roundings of its range, at a scale of 1"
        ),
        "half_partials": (
            "the ONNX specification works these out in the operand's dtype, and the manual's page "
            '"CPU Device" has bf16 as a "precision of internal primitives"'
        ),
        "half_formula_ulps": (
            "the ONNX specification defines Selu, LayerNormalization and others by function "
            "bodies whose constants and steps have the operand's own dtype"
        ),
        "signed_zeros": (
            "inferred, as no source was found that speaks of it. AddMultiplyFusion, in "
            "lin_op_sequence_fusion.cpp, turns (x + a) * b into x * b + a * b. That gives 0 for -0 "
            "where x is -a and b is negative"
        ),
        "division_ulps": (
            f"{_REPOSITORY}/pull/7949: a maintainer's stated aim is \"to convert Divide with "
            f'Constant to Multiply". {_REPOSITORY}/pull/9561 exempts only the divisions that work '
            "out a shape"
        ),
        "subnormals": (
            f"{_REPOSITORY}/pull/19360: a maintainer explains that the plugin checks constants, "
            'whose "denormal values will be zeroed". oneDNN\'s page "Data Types": some hardware '
            'for low precision "will flush denormal outputs to zero". This entry allows more than '
            'those do: by the page "CPU Device", flushing in general is "turned off by default"'
        ),
        "excess_precision": (
            'the manual\'s page "Precision Control": "Inference precision no longer depends on '
            'the precision of IR". By "CPU Device", the plugin "converts all the f16 values to f32"'
        ),
        "fused_multiply_add": (
            f"{_REPOSITORY}/pull/8066: the maintainers' stated aim is to fuse a Multiply and an Add"
        ),
        "reassociation": (
            "the manual lists LinOpSequenceFusion, which joins chains of Add and Multiply. "
            f'{_REPOSITORY}/pull/7949: a quotient becomes a product "so it can be fused with '
            'other Multiplies"'
        ),
        "rescaled": (
            f'{_REPOSITORY}/pull/7949: a scale is to be "fused with other Multiplies or '
            'Convolutions"'
        ),
        "late_scales": (
            'oneDNN\'s page "Data Types": scales and post-ops are applied to the finished product'
        ),
        "loses_nan": (
            "the ONNX specification defines Sign for an input above, below or equal to 0, and for "
            "no other"
        ),
    },
)
