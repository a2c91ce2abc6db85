"""Calls of convolution, pooling and resizing."""

from typing import Any

from fuzzir.generate import config
from fuzzir.generate.graph import Graph
from fuzzir.generate.operands import accumulated, companion
from fuzzir.generate.operators.network import draw_groups
from fuzzir_compiler import ir


def _image(graph: Graph, operator: ir.Operator) -> tuple[str, ir.TensorType]:
    x = accumulated(graph, operator.dtypes, rank=2 + operator.spatial_rank)
    return x, graph.tensor_type(x)


def _draw_window(graph: Graph, operator: ir.Operator, type_: ir.TensorType) -> dict[str, Any]:
    """One that fits, at the sizes of the first input set."""
    draw = graph.draw
    drawn: dict[str, Any] = {"window": [], "strides": [], "padding": [], "dilation": []}
    for size in graph.shapes(type_.shape)[0][2:]:
        width = draw.integer(1, min(size + 2, 4))
        least = max(width - size + 1, 0) // 2
        most = width // 2 + (
            0 if "window" in operator.attrs else draw.chance(config.Windows.extra_padding)
        )
        pad = draw.integer(min(least, most), most)
        gap = 2 if 2 * width - 1 <= size + 2 * pad and draw.chance(config.Windows.dilated) else 1
        for key, value in zip(
            drawn, (width, draw.weighted(config.Windows.strides), pad, gap), strict=True
        ):
            drawn[key].append(value)
    return drawn


def _convolution(graph: Graph, operator: ir.Operator) -> str:
    draw, (x, type_) = graph.draw, _image(graph, operator)
    named: dict[str, Any]
    if "algorithm" in operator.attrs and draw.chance(config.Windows.winograd):
        window, groups = [3, 3], 1
        named = {
            "algorithm": "winograd",
            "padding": [draw.weighted(config.Windows.winograd_padding) for _ in window],
        }
    else:
        named, groups = _draw_window(graph, operator, type_), draw_groups(graph, type_.shape[1])
        window = named.pop("window")
    shape = groups * draw.integer(1, 3), type_.shape[1] // groups, *window
    return graph.add_operator(
        operator.name, x, companion(graph, shape, type_.dtype), groups=groups, **named
    )


def _pool(graph: Graph, operator: ir.Operator) -> str:
    x, type_ = _image(graph, operator)
    named = _draw_window(graph, operator, type_) | {
        "count_padding": graph.draw.chance(config.Windows.count_padding)
    }
    return graph.add_operator(operator.name, x, **{key: named[key] for key in operator.attrs})


def _resize(graph: Graph, operator: ir.Operator) -> str:
    draw, (x, type_) = graph.draw, _image(graph, operator)
    size = [draw.integer(1, 2 * old + 1) for old in graph.shapes(type_.shape)[0][2:]]
    return graph.add_operator(
        operator.name, x, size=size, method=draw.choice(("nearest", "linear"))
    )


RULES = {
    **dict.fromkeys(("conv1d", "conv2d"), _convolution),
    **dict.fromkeys(("max_pool1d", "max_pool2d", "avg_pool1d", "avg_pool2d"), _pool),
    "resize2d": _resize,
}
