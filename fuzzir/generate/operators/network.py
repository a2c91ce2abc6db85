"""Calls of the neural-network operators."""

from typing import Any

from fuzzir.generate import config
from fuzzir.generate.constants import draw_attribute
from fuzzir.generate.graph import Graph
from fuzzir.generate.operands import (
    accumulated,
    broadcasts,
    companion,
    draw_axes,
    draw_axis,
    draw_broadcastable,
    draw_size,
    fresh,
    operand,
)
from fuzzir_compiler import ir
from fuzzir_compiler.ir.symbolic import divide_exactly


def _norm_extras(
    graph: Graph, operator: ir.Operator, sizes: ir.Shape, dtype: str
) -> dict[str, Any]:
    draw = graph.draw
    named: dict[str, Any] = {
        role: companion(graph, sizes, dtype)
        for role in operator.optional
        if draw.chance(config.Norms.each_optional_operand)
    }
    if draw.chance(config.Norms.own_epsilon):
        named["epsilon"] = abs(draw_attribute(draw, (1e-3, 0.5, 1e-12, 0.0), dtype))
    return named


def _norm_over_axes(graph: Graph, operator: ir.Operator) -> str:
    x = accumulated(graph, operator.dtypes, min_rank=1)
    type_ = graph.tensor_type(x)
    axes = draw_axes(graph, type_.rank)
    extras = _norm_extras(graph, operator, tuple(type_.shape[axis] for axis in axes), type_.dtype)
    return graph.add_operator(operator.name, x, axes=axes, **extras)


def _norm_by_channel(graph: Graph, operator: ir.Operator) -> str:
    args = [
        accumulated(graph, operator.dtypes, min_rank=3 if operator.name == "instance_norm" else 2)
    ]
    type_ = graph.tensor_type(args[0])
    channels = type_.shape[1:2]
    named = _norm_extras(graph, operator, channels, type_.dtype)
    if "groups" in operator.attrs:
        named["groups"] = draw_groups(graph, channels[0])
    if "variance" in operator.operands:
        args.append(companion(graph, channels, type_.dtype))
        args.append(fresh(graph, channels, type_.dtype, value_class="positive"))
    return graph.add_operator(operator.name, *args, **named)


def draw_groups(graph: Graph, channels: ir.Index) -> int:
    return graph.draw.choice([n for n in (1, 2, 3, 4) if divide_exactly(channels, n) is not None])


def _softmax(graph: Graph, operator: ir.Operator) -> str:
    x = accumulated(graph, operator.dtypes, min_rank=1)
    return graph.add_operator(operator.name, x, axis=draw_axis(graph, graph.tensor_type(x).rank))


def _matmul_of_transposes(graph: Graph, x: str) -> str:
    type_ = graph.tensor_type(x)
    y = companion(graph, (*type_.shape[:-2], draw_size(graph), type_.shape[-2]), type_.dtype)
    swap = [*range(type_.rank - 2), -1, -2]
    return graph.add_operator(
        "matmul", *(graph.add_operator("permute_dims", each, axes=swap) for each in (x, y))
    )


def _matmul(graph: Graph, operator: ir.Operator) -> str:
    draw, x = graph.draw, operand(graph, operator.dtypes, min_rank=1)
    if (
        graph.features.echoes
        and graph.tensor_type(x).rank > 1
        and draw.chance(config.Matmuls.of_transposes)
    ):
        return _matmul_of_transposes(graph, x)
    type_, on_left = graph.tensor_type(x), not draw.chance(config.Matmuls.first_operand_on_right)
    inner = type_.shape[-1 if on_left else -min(type_.rank, 2)]
    if draw.chance(config.Matmuls.by_vector):
        shape: ir.Shape = (inner,)
    else:
        batch = (
            draw_broadcastable(graph, type_.shape[:-2])
            if draw.chance(config.Matmuls.batched)
            else ()
        )
        shape = batch + ((inner, draw_size(graph)) if on_left else (draw_size(graph), inner))

    def fits(other: ir.TensorType) -> bool:
        meeting = other.shape[-2:][:1] if on_left else other.shape[-1:]
        return meeting == (inner,) and broadcasts(other.shape[:-2], type_.shape[:-2])

    y = companion(graph, shape, type_.dtype, fits)
    return graph.add_operator("matmul", *((x, y) if on_left else (y, x)))


def _attention(graph: Graph, operator: ir.Operator) -> str:
    draw, query = graph.draw, accumulated(graph, operator.dtypes, rank=4)
    type_ = graph.tensor_type(query)
    batch, length, heads, features = type_.shape
    keys = draw_size(graph) if draw.chance(config.Attention.other_key_length) else length
    if graph.features.long_axes or graph.features.wide_axes:
        graph.check_size((batch, heads, length, keys))
    key = companion(graph, (batch, keys, heads, features), type_.dtype)
    width = draw_size(graph) if draw.chance(config.Attention.other_value_width) else features
    value = companion(graph, (batch, keys, heads, width), type_.dtype)
    named: dict[str, Any] = {}
    if draw.chance(config.Attention.own_scale):
        named["scale"] = draw_attribute(draw, (1.0, 0.125, -0.5), type_.dtype)
    if draw.chance(config.Attention.masked):
        named["mask"] = companion(
            graph, draw_broadcastable(graph, (batch, heads, length, keys)), "bool"
        )
    return graph.add_operator("attention", query, key, value, **named)


RULES = {
    **dict.fromkeys(("layer_norm", "rms_norm"), _norm_over_axes),
    **dict.fromkeys(("group_norm", "instance_norm", "batch_norm"), _norm_by_channel),
    **dict.fromkeys(("softmax", "log_softmax"), _softmax),
    "matmul": _matmul,
    "attention": _attention,
}
