"""The calls that Relax does not take."""

from collections.abc import Mapping

from fuzzir.export.program import Step

# TVM says so itself: "only support float32 and float16 for now", "not supported for isnan op",
# "not supported for finiteness ops", "power only applies to float" and "Unsupported input dtype".
REFUSED_DTYPES: Mapping[str, tuple[str, ...]] = {
    **dict.fromkeys(("layer_norm", "group_norm", "instance_norm"), ("bfloat16", "float64")),
    **dict.fromkeys(("isnan", "isinf", "isfinite", "power"), ("bfloat16",)),
    "topk": ("int16",),
}


def why_declined(step: Step) -> str:
    attributes = step.attributes
    if step.operator == "pad" and float(attributes["value"]) != attributes["value"]:
        return "its pad_value is a double"
    if "dilation" in attributes or "window" in attributes:
        window = attributes.get("window") or step.operands[1].shape[2:]
        gaps = attributes.get("dilation", (1,) * len(window))
        sizes = zip(step.operands[0].shape[2:], window, attributes["padding"], gaps, strict=True)
        if any(isinstance(n, int) and n + 2 * pad <= gap * (w - 1) for n, w, pad, gap in sizes):
            return "the window must fit in the padded image"
    return ""
