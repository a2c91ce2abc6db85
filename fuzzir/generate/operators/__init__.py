"""Adds a call of an operator. The signature gives the dtypes, and a rule the rest of the call."""

from collections.abc import Callable, Mapping

from fuzzir.generate.graph import Graph, RejectedError
from fuzzir.generate.operators import elementwise, image, network, reduction, shape
from fuzzir_compiler import ir

# A rule adds one call, with whatever operands it needs, and gives the result's name.
RULES: Mapping[str, Callable[[Graph, ir.Operator], str]] = {
    **elementwise.RULES,
    **reduction.RULES,
    **network.RULES,
    **image.RULES,
    **shape.RULES,
}


def add_operator(graph: Graph, operator: ir.Operator) -> str:
    return RULES[operator.name](graph, graph.capabilities.operators[operator.name])


def apply_operator(graph: Graph, name: str, x: str) -> str:
    """A call whose first operand is `x`."""
    graph.focus = x
    result = add_operator(graph, ir.OPERATORS[name])
    if graph.focus:
        raise RejectedError
    return result
