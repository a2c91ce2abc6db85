"""The freedoms that ONNX Runtime takes on purpose, or that the ONNX specification leaves it."""

from fuzzir_oracles.contract import Contract

CONTRACT = Contract(
    approximated=frozenset({"sigmoid", "silu", "tanh", "log_add_exp"}),
    excess_precision=True,
    loses_nan=frozenset({"max", "min", "argmax", "argmin", "max_pool1d", "max_pool2d"}),
    sources={
        "approximated": (
            "onnxruntime/core/mlas/lib/logistic.cpp and tanh.cpp clamp the operand and evaluate a "
            "rational function, and the first adds 0.5 to it; ONNX defines ReduceLogSumExp, up to "
            "opset 28, as the logarithm of the whole sum, with no log1p"
        ),
        "excess_precision": (
            "onnxruntime/core/optimizer/insert_cast_transformer.cc runs float16 nodes in float32, "
            "and removes the casts between neighbours"
        ),
        "loses_nan": (
            "the ONNX schemas of ReduceMax, ReduceMin, ArgMax, ArgMin and MaxPool do not mention "
            "NaN; https://github.com/microsoft/onnxruntime/issues/10514 shows that the result "
            "has long depended on where it is"
        ),
    },
)
