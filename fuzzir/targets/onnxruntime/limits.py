"""The calls to which the ONNX specification gives no result."""

from fuzzir.program import Step


def left_open(step: Step) -> str:
    """Why it gives none, or ""."""
    if step.operator in ("mean", "variance") and 0 in step.operands[0].shape:
        axes, shape = step.attributes["axes"], step.operands[0].shape
        if axes is None or any(shape[axis] == 0 for axis in axes):
            return "ReduceMean of no elements is undefined"
    if "strides" in step.attributes and "padding" in step.attributes and 0 in step.result.shape[2:]:
        return "the window does not fit in the padded input"
    return ""
