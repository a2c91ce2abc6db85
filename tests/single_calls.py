"""Modules of one operator, with the generator's shapes and attributes."""

from dataclasses import replace

from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.features import draw_features
from fuzzir.generate.graph import Graph
from fuzzir.generate.operators import add_operator
from fuzzir.generate.values import draw_tensors
from fuzzir_compiler import ir

OPERATOR_DTYPES = [(name, dtype) for name, each in ir.OPERATORS.items() for dtype in each.dtypes]


def single_call(name, dtype, seed, *, empty_axes=True):
    """A module, and inputs on which it is defined."""
    draw = SeededDraw(seed)
    for _ in range(200):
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
        graph = Graph(draw, features, [{}])
        with graph.attempt():
            result = add_operator(graph, ir.OPERATORS[name])
            main = ir.Function("main", tuple(graph.state.params), tuple(graph.state.body), result)
            return ir.Module((main,)), [tensors[0].array() for tensors in graph.state.inputs]
    raise AssertionError(f"the generator cannot call {name} on {dtype}")


def blind_inputs(inputs, value_class, seed):
    """Of the same types, but drawn with no regard for the bounds."""
    draw = SeededDraw(seed)
    return [draw_tensors(draw, value_class, str(x.dtype), [x.shape])[0].array() for x in inputs]
