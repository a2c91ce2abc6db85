"""Calls of the reductions."""

from typing import Any

from fuzzir.generate import config
from fuzzir.generate.graph import Graph
from fuzzir.generate.intervals import interval_of
from fuzzir.generate.operands import accumulated, draw_axes, draw_axis, operand
from fuzzir_compiler import ir


def _reduce(graph: Graph, operator: ir.Operator) -> str:
    draw, one_axis = graph.draw, "axis" in operator.attrs
    x = accumulated(
        graph,
        operator.dtypes,
        min_rank=one_axis or not draw.chance(config.Reductions.may_take_scalar),
    )
    rank = graph.tensor_type(x).rank
    attrs: dict[str, Any] = {}
    if one_axis:
        attrs["axis"] = draw_axis(graph, rank)
    elif not draw.chance(config.Reductions.all_axes):
        attrs["axes"] = [] if draw.chance(config.Reductions.no_axes) else draw_axes(graph, rank)
    if "keepdims" in operator.attrs and draw.chance(config.Reductions.keepdims):
        attrs["keepdims"] = True
    return graph.add_operator(operator.name, x, **attrs)


def _topk(graph: Graph, operator: ir.Operator) -> str:
    draw, x = graph.draw, operand(graph, operator.dtypes, min_rank=1)
    shape = graph.tensor_type(x).shape
    axis = draw_axis(graph, len(shape))
    most = int(max(interval_of(shape[axis], {})[0], 1))
    k = draw.choice((1, most, draw.integer(1, most)))
    return graph.add_operator("topk", x, k=k, axis=axis, largest=draw.choice((True, False)))


RULES = {
    **{name: _reduce for name, each in ir.OPERATORS.items() if each.family == "reduction"},
    "topk": _topk,
}
