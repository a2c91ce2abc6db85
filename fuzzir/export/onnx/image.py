"""Convolution, pooling and resizing in ONNX."""

from collections.abc import Mapping, Sequence
from functools import partial

from fuzzir.export.onnx.graph import Attribute, Graph, Rule
from fuzzir.export.program import Step, Tensor

_RESIZE_MODES = {
    "nearest": {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
    "linear": {"coordinate_transformation_mode": "half_pixel"},
}


def _windowed(
    op: str,
    graph: Graph,
    step: Step,
    *operands: Tensor,
    strides: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int] = (),
    window: Sequence[int] = (),
    groups: int = 1,
    count_padding: bool = False,
    algorithm: str = "",
) -> str:
    """The runtime chooses its own algorithm. Attributes at their defaults are left out."""
    attributes: list[tuple[str, Attribute, bool]] = [
        ("kernel_shape", window, bool(window)),
        ("strides", strides, max(strides) > 1),
        ("pads", [*padding, *padding], any(padding)),
        ("dilations", dilation, max(dilation, default=1) > 1),
        ("group", groups, groups > 1),
        ("count_include_pad", count_padding, count_padding),
    ]
    return graph.op(op, *operands, **{name: value for name, value, given in attributes if given})


def _resize(graph: Graph, step: Step, x: Tensor, *, size: Sequence[int], method: str) -> str:
    modes = {"mode": method, **_RESIZE_MODES[method]}
    if all(isinstance(each, int) and each for each in x.shape):
        return graph.op("Resize", x, "", "", graph.integers(step.result.shape), **modes)
    return graph.op("Resize", x, "", "", graph.integers(size), axes=[2, 3], **modes)


RULES: Mapping[str, Rule] = {
    **{
        f"{name}{rank}d": partial(_windowed, op)
        for name, op in {"conv": "Conv", "max_pool": "MaxPool", "avg_pool": "AveragePool"}.items()
        for rank in (1, 2)
    },
    "resize2d": _resize,
}
