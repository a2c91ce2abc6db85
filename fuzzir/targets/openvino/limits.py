"""The calls of a module that are not given to OpenVINO."""

from fuzzir.export.onnx.model import RULES
from fuzzir.export.program import Step
from fuzzir.targets.onnxruntime.limits import left_open
from fuzzir.targets.openvino.precision import REPLACED
from fuzzir_compiler import ir

OPSET = 24
# The front end has no rule for the first two, and takes GridSample only in two dimensions.
_MISSING = frozenset({"bitcast", "cumprod", "grid_sample3d"})
_POOLS = "max_pool1d max_pool2d max_pool3d"
_ARITHMETIC = "cumsum integer_power matmul prod sum"
# By dtype, the operators whose ONNX schemas forbid it. The front end does not check that.
FORBIDDEN = {
    "bool": "greater greater_equal less less_equal",
    "bfloat16": "einsum one_hot reverse_sequence",
    "int8": _ARITHMETIC,
    "uint8": f"{_ARITHMETIC} negative relu",
    "int32": _POOLS,
    "int64": _POOLS,
}


def supports(operator: str, dtype: str) -> bool:
    # Signed shifts came with opset 28, which it reads as an older one.
    is_too_new = operator.endswith("_shift") and dtype not in ir.UNSIGNED
    is_missing = operator not in RULES or operator in _MISSING or is_too_new
    return not (is_missing or dtype in REPLACED or operator in FORBIDDEN.get(dtype, "").split())


def why_unsupported(step: Step) -> str:
    for tensor in (*step.operands, *step.results):
        if tensor.dtype in REPLACED:
            return f"it computes {tensor.dtype} as {REPLACED[tensor.dtype]}"
    if step.attributes.get("groups", 1) != 1 and step.operands[0].shape[1:2] == (0,):
        return "it refuses groups that have no channels"
    return left_open(step)
