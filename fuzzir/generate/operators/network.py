"""Calls of the neural-network operators."""

from typing import Any

from fuzzir.generate.graph import Graph
from fuzzir.generate.operands import (
    broadcasts,
    companion,
    draw_axes,
    draw_axis,
    draw_broadcastable,
    draw_dtype,
    draw_shape,
    draw_size,
    existing,
    fresh,
    operand,
)
from fuzzir_compiler import ir


def _of_rank(graph: Graph, operator: ir.Operator, rank: int) -> str:
    found = existing(graph, lambda type_: type_.rank == rank and type_.dtype in operator.dtypes)
    return found or fresh(graph, draw_shape(graph, rank=rank), draw_dtype(graph, operator.dtypes))


def _layer_norm(graph: Graph, operator: ir.Operator) -> str:
    draw, x = graph.draw, operand(graph, operator.dtypes, min_rank=1)
    type_ = graph.tensor_type(x)
    axes = draw_axes(graph, type_.rank)
    sizes = tuple(type_.shape[axis] for axis in axes)
    named: dict[str, Any] = {
        role: companion(graph, sizes, type_.dtype) for role in operator.optional if draw.chance(0.5)
    }
    if draw.chance(0.4):
        named["epsilon"] = draw.choice((1e-3, 0.5, 1e-12, 0.0))
    return graph.add_operator(operator.name, x, axes=axes, **named)


def _softmax(graph: Graph, operator: ir.Operator) -> str:
    x = operand(graph, operator.dtypes, min_rank=1)
    return graph.add_operator(operator.name, x, axis=draw_axis(graph, graph.tensor_type(x).rank))


def _matmul(graph: Graph, operator: ir.Operator) -> str:
    draw, x = graph.draw, operand(graph, operator.dtypes, min_rank=1)
    type_, on_left = graph.tensor_type(x), not draw.chance(0.3)
    inner = type_.shape[-1 if on_left else -min(type_.rank, 2)]
    if draw.chance(0.15):
        shape: ir.Shape = (inner,)
    else:
        batch = draw_broadcastable(graph, type_.shape[:-2]) if draw.chance(0.6) else ()
        shape = batch + ((inner, draw_size(graph)) if on_left else (draw_size(graph), inner))

    def fits(other: ir.TensorType) -> bool:
        meeting = other.shape[-2:][:1] if on_left else other.shape[-1:]
        return meeting == (inner,) and broadcasts(other.shape[:-2], type_.shape[:-2])

    y = companion(graph, shape, type_.dtype, fits)
    return graph.add_operator("matmul", *((x, y) if on_left else (y, x)))


def _attention(graph: Graph, operator: ir.Operator) -> str:
    draw, query = graph.draw, _of_rank(graph, operator, 4)
    type_ = graph.tensor_type(query)
    batch, length, heads, features = type_.shape
    keys = draw_size(graph) if draw.chance(0.4) else length
    key = companion(graph, (batch, keys, heads, features), type_.dtype)
    width = draw_size(graph) if draw.chance(0.3) else features
    value = companion(graph, (batch, keys, heads, width), type_.dtype)
    named = {"scale": draw.choice((1.0, 0.125, -0.5))} if draw.chance(0.4) else {}
    return graph.add_operator("attention", query, key, value, **named)


RULES = {
    "layer_norm": _layer_norm,
    "softmax": _softmax,
    "matmul": _matmul,
    "attention": _attention,
}
