"""Focused generators for single operators: their attributes, sizes and awkward values."""

import math

from fuzzir.generate import config
from fuzzir.generate.graph import Graph
from fuzzir.generate.operands import draw_dtype, draw_roomy_shape, draw_shape, fresh
from fuzzir.generate.operators import add_operator, apply_operator, names_in, usable
from fuzzir.generate.patterns import add_special_values
from fuzzir_compiler import ir

# Cheap operators that fuse with their neighbours, or give a tuple.
PLAIN = "add", "subtract", "split", "reshape", "concat"


def add_roomy(graph: Graph, name: str, share: float) -> str:
    """A call, of which that share get an input with no short axis, to show a wrong index.

    Some get exactly one, which may be empty, so that the others still show what it does.
    """
    draw, operator = graph.draw, ir.OPERATORS[name]
    if operator.family != "elementwise" and operator.operands and draw.chance(share):
        shape = list(draw_roomy_shape(draw, operator))
        may_be_empty = "empty_axes" in graph.capabilities.features
        if may_be_empty and draw.chance(config.Focused.roomy_but_for_one_axis):
            shape[draw.integer(0, len(shape) - 1)] = draw.weighted(config.Focused.short_axis)
        fresh(graph, tuple(shape), draw_dtype(graph, operator.dtypes), constant=0)
    return add_operator(graph, operator)


def add_layers(graph: Graph) -> None:
    """Two reductions, norms or windows, whose lowerings have several stages."""
    draw = graph.draw
    if draw.chance(config.Focused.layer_on_hard_sums):
        # The next operator takes this, whose values make sums cancel or overflow.
        value_class = draw.weighted(config.Focused.hard_sum_classes)
        shape = draw_shape(graph, 2)
        fresh(graph, shape, graph.features.dtypes[0], constant=0, value_class=value_class)
    weights = weights_by_family(graph, config.Focused.layer_families)
    for name in (draw.evenly(weights), draw.weighted(weights)):
        with graph.attempt():
            add_roomy(graph, name, config.Focused.roomy_layer)


def add_bulk(graph: Graph) -> None:
    """Tensors of hundreds of elements, on which an optimiser thinks a schedule worth its while."""
    draw = graph.draw
    for _ in range(2):
        outer = [draw.integer(2, 8) for _ in range(draw.integer(0, 2))]
        inner = draw.integer(500, 1100) // math.prod(outer)
        shape = *outer, max(inner - inner % draw.choice((1, 16)), 16)
        is_layer = draw.chance(config.Focused.bulk_layer)
        names = usable(graph, names_in("reduction", "network") if is_layer else PLAIN)
        with graph.attempt():
            x = fresh(graph, shape, graph.features.dtypes[0], constant=0)
            apply_operator(graph, draw.choice(names), x)


def add_attributes(graph: Graph) -> None:
    """One operator several times over, each time with other attributes."""
    # By how much there is to get wrong.
    weights = {
        name: 1 + len(ir.OPERATORS[name].attrs) * config.Focused.weight_of_attribute
        for name in usable(graph, list(ir.OPERATORS))
    }
    name = graph.draw.evenly(weights)
    for _ in range(4):
        with graph.attempt():
            add_roomy(graph, name, config.Focused.roomy_attributes)


def add_sweep(graph: Graph) -> None:
    """Several operators of one dtype, each straight on an input or on a constant."""
    draw, dtype = graph.draw, graph.features.dtypes[0]
    value_class = draw.weighted(config.Focused.sweep_classes)
    constant = config.Focused.sweep_on_constant
    x = fresh(graph, (2, 13), dtype, constant=constant, value_class=value_class)
    for name in draw.run_of(usable(graph, names_in("elementwise", "reduction")), 6):
        with graph.attempt():
            apply_operator(graph, name, x)


def add_several_special_values(graph: Graph) -> None:
    for _ in range(3):
        with graph.attempt():
            add_special_values(graph, room=3)


def weights_by_family(graph: Graph, families: dict[str, int]) -> dict[str, int]:
    """Each usable operator of those families, with its family's weight."""
    names = usable(graph, names_in(*families))
    return {name: families[ir.OPERATORS[name].family] for name in names}
