"""Modules of one operator, with the generator's shapes and attributes."""

from dataclasses import replace

from fuzzir.case import Case
from fuzzir.generate import config
from fuzzir.generate.capabilities import EVERYTHING, Capabilities
from fuzzir.generate.draw import Draw
from fuzzir.generate.features import draw_features
from fuzzir.generate.graph import Graph
from fuzzir.generate.operators import add_operator, apply_operator
from fuzzir_compiler import ir

_ATTEMPTS, _ATTEMPTS_BY_RANK = 200, 6
_IMAGE_RANK = 4


def draw_single_call(
    draw: Draw,
    name: str,
    dtype: str,
    capabilities: Capabilities = EVERYTHING,
    *,
    empty_axes: bool = False,
) -> Case | None:
    """One call on ordinary values. None if the target takes no such call."""
    for _ in range(_ATTEMPTS):
        may_be_empty = empty_axes and draw.chance(config.Swarm.empty_axes)
        graph = _plain_graph(draw, dtype, capabilities, empty_axes=may_be_empty)
        with graph.attempt():
            return graph.case(add_operator(graph, ir.OPERATORS[name]))
    return None


def draw_call_on(
    draw: Draw, name: str, values: ir.Array, capabilities: Capabilities
) -> Case | None:
    """The first operand has those values, under as many leading axes of size 1 as it needs."""
    for rank in range(values.ndim, max(values.ndim, _IMAGE_RANK) + 1):
        data = ir.TensorData.of(values.reshape((1,) * (rank - values.ndim) + values.shape))
        for _ in range(_ATTEMPTS_BY_RANK):
            graph = _plain_graph(
                draw, data.dtype, capabilities, empty_axes=True, least_room=values.size
            )
            with graph.attempt():
                x = graph.add_input(data.type, [data])
                return graph.case(apply_operator(graph, name, x))
    return None


def _plain_graph(
    draw: Draw, dtype: str, capabilities: Capabilities, *, empty_axes: bool, least_room: int = 0
) -> Graph:
    features = replace(
        draw_features(draw),
        dtypes=(dtype,),
        value_classes=("ordinary", "positive"),
        max_elements=max(draw.weighted(config.Swarm.max_elements), least_room),
        empty_axes=empty_axes,
        symbolic=False,
        constants=False,
        repeated_operands=False,
        echoes=False,
        wide_axes=False,
        kernels=False,
        only_size=0,
        edges=False,
    )
    return Graph(draw, features, [{}], capabilities)
