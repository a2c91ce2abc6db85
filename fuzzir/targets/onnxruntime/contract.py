"""The freedoms that ONNX Runtime takes on purpose, or that the ONNX specification leaves it."""

from fuzzir_oracles.contract import Contract

CONTRACT = Contract(
    approximated=frozenset({"sigmoid", "silu", "tanh", "sin", "cos", "log_add_exp"}),
    excess_precision=True,
    fused_reciprocal=True,
    rescaled=frozenset({"conv1d", "conv2d", "matmul"}),
    late_scales=True,
    loses_nan=frozenset(
        {"sign", "clip", "max", "min", "argmax", "argmin", "max_pool1d", "max_pool2d"}
    ),
    loses_overflow=frozenset({"sum", "prod"}),
    sources={
        "approximated": (
            "onnxruntime/core/mlas/lib/logistic.cpp and tanh.cpp clamp the operand and evaluate a "
            "rational function, and the first adds 0.5 to it; Sin and Cos are Eigen's vector "
            "routines, which https://github.com/microsoft/onnxruntime/pull/12169 keeps by default "
            "though they differ from libm; ONNX defines ReduceLogSumExp, up to "
            "opset 28, as the logarithm of the whole sum, with no log1p"
        ),
        "excess_precision": (
            "onnxruntime/core/optimizer/insert_cast_transformer.cc runs float16 nodes in float32, "
            "and removes the casts between neighbours"
        ),
        "fused_reciprocal": (
            "onnxruntime/core/optimizer/div_mul_fusion.cc turns (1 / x) * y into y / x, at level 1"
        ),
        "rescaled": (
            "onnxruntime/core/optimizer/graph_transformer_utils.cc turns on ConvBNFusion, "
            "ConvMulFusion and MatmulBNFusion, which fold a scale into the weights, at level 1"
        ),
        "late_scales": (
            "onnxruntime/core/optimizer/matmul_scale_fusion.cc moves a product or a quotient by "
            "one constant, before or after a float or double MatMul, into FusedMatMul's alpha"
        ),
        "loses_nan": (
            "the ONNX schemas of Clip, ReduceMax, ReduceMin, ArgMax, ArgMin and MaxPool do not "
            "mention NaN; https://github.com/microsoft/onnxruntime/issues/10514 shows that the "
            "result depends on where it is; onnxruntime/core/providers/cpu/math/sign.cc chooses 0 "
            "for a 16-bit NaN, and notes that the specification is silent"
        ),
        "loses_overflow": (
            "https://github.com/microsoft/onnxruntime/pull/28743 makes integer reductions on the "
            "CPU saturate, and its review notes that NumPy and torch wrap"
        ),
    },
)
