"""Modules of one operator, with the generator's shapes and attributes and ordinary values."""

from dataclasses import replace

from fuzzir.case import Case
from fuzzir.generate.draw import Draw
from fuzzir.generate.features import draw_features
from fuzzir.generate.graph import Graph
from fuzzir.generate.operators import add_operator
from fuzzir.generate.scope import EVERYTHING, Scope
from fuzzir_compiler import ir

_ATTEMPTS = 200


def draw_single_call(
    draw: Draw, name: str, dtype: str, scope: Scope = EVERYTHING, *, empty_axes: bool = False
) -> Case | None:
    """None if the scope leaves no such call."""
    for _ in range(_ATTEMPTS):
        features = replace(
            draw_features(draw),
            dtypes=(dtype,),
            value_classes=("ordinary", "positive"),
            empty_axes=empty_axes and draw.chance(0.1),
            symbolic=False,
            constants=False,
            repeated_operands=False,
            echoes=False,
        )
        graph = Graph(draw, features, [{}], scope)
        with graph.attempt():
            result = add_operator(graph, ir.OPERATORS[name])
            main = ir.Function(ir.ENTRY, tuple(graph.state.params), tuple(graph.state.body), result)
            return Case(ir.Module((main,)), (tuple(each[0] for each in graph.state.inputs),))
    return None
