"""Adds a call of an operator. The signature gives the dtypes, and a rule the rest of the call."""

from collections.abc import Callable, Mapping

from fuzzir.generate.graph import Graph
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
    return RULES[operator.name](graph, operator)
