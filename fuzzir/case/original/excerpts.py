"""Some nodes of an original as an original of their own, fed with values that a run recorded."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fuzzir.case.original import Argument, Original, tensor_of
from fuzzir.case.original.graph import Edit, Graph, Node, calls_in, graph_of
from fuzzir_compiler import ir

# An int64 tensor of no more elements is taken for a shape or for axes, and recorded as a constant.
_LONGEST_SHAPE = 8
_MOST_WINDOWS, _OVERLAP = 24, 8


@dataclass(frozen=True)
class Trace:
    """What a plain run saw. A value that is neither a tensor nor a number is missing."""

    # Of every tensor.
    types: Mapping[str, ir.TensorType]
    # Of those that were asked for.
    values: Mapping[str, Argument | float]
    # The results of the nodes that draw at random.
    drawn: tuple[str, ...] = ()


# Gives a trace that has the values of those names.
Tracer = Callable[[Original, Collection[str]], Trace]


def varying_calls(graph: Graph) -> list[int]:
    """The positions of the operators that depend on an input, or of all if none does."""
    varying, calls = _varying(graph), calls_in(graph)
    return [each for each in calls if not varying.isdisjoint(graph.nodes[each].reads)] or calls


def stretch(original: Original, kept: Sequence[int], tracer: Tracer) -> Original | None:
    """An excerpt that keeps the nodes which prepare its weights, as the model has them."""
    graph = graph_of(original)
    return excerpt(original, _with_constant_makers(graph, kept, lambda node: True), tracer)


def excerpt(original: Original, kept: Sequence[int], tracer: Tracer) -> Original | None:
    """The kept nodes. What they read from the others is given, and what those read is returned."""
    graph = graph_of(original)
    # A runtime may quantise a float weight that stands between quantised nodes, and so change it.
    kept = _with_constant_makers(graph, kept, lambda node: node.operator == "DequantizeLinear")
    kept = _without_orphans(graph, kept)
    nodes = [graph.nodes[each] for each in kept]
    made = [name for node in nodes for name in node.results]
    read = dict.fromkeys(name for node in nodes for name in node.reads)
    known = {*made, *(each.name for each in graph.arguments)}
    free = [name for name in read if name not in known]
    trace = tracer(original, free)
    if not nodes or not all(name in trace.values for name in free):
        return None

    positions = set(kept)
    others = (node for number, node in enumerate(graph.nodes) if number not in positions)
    escaping = {*graph.outputs, *(name for node in others for name in node.reads)}
    used = {*escaping, *read}
    # A spare result stays unused, since a runtime may place an output elsewhere in memory.
    outputs = [
        name
        for node in nodes
        if node.operator != "Constant"
        for name in node.results
        if name in trace.types or name in graph.outputs
        if name in escaping or (used.isdisjoint(node.results) and not node.is_in_place)
    ]
    recorded = _recorded(original, nodes, {name: trace.values[name] for name in free})
    arguments = [each for each in graph.arguments if each.name in read]
    arguments += [each for each in recorded.values() if isinstance(each, Argument)]
    numbers = {name: each for name, each in recorded.items() if not isinstance(each, Argument)}
    if not outputs and not any(node.is_in_place for node in nodes):
        return None
    return graph.edited(Edit(kept, arguments, outputs, trace.types, numbers))


def windows(original: Original, tracer: Tracer) -> Iterator[Original]:
    """Stretches that cover a long program. They overlap, so that each fusion fits in one."""
    calls = varying_calls(graph_of(original))
    step = max(math.ceil(len(calls) / _MOST_WINDOWS), _OVERLAP)
    for first in range(0, len(calls) - _OVERLAP, step) if len(calls) > step + _OVERLAP else ():
        if window := stretch(original, calls[first : first + step + _OVERLAP], tracer):
            yield window


def with_recorded(original: Original, names: Collection[str], tracer: Tracer) -> Original | None:
    """The whole program, but that those values are given and not computed."""
    graph, trace = graph_of(original), tracer(original, names)
    if not all(isinstance(trace.values.get(name), Argument) for name in names):
        return None
    given = [each for name in names if isinstance(each := trace.values[name], Argument)]
    kept = [n for n, node in enumerate(graph.nodes) if not set(node.results) & set(names)]
    return pruned(graph, Edit(kept, [*graph.arguments, *given], graph.outputs))


def pruned(graph: Graph, edit: Edit) -> Original:
    """The edit, without the nodes and the arguments that nothing then needs."""

    def renamed(names: Sequence[str]) -> set[str | float]:
        return {edit.replaced.get(name, name) for name in names}

    live, kept = renamed(edit.outputs), []
    for position in reversed(edit.kept):
        node = graph.nodes[position]
        if node.is_in_place or not live.isdisjoint(node.results):
            live |= renamed(node.reads)
            kept.append(position)
    arguments = [each for each in edit.arguments if each.name in live]
    return graph.edited(replace(edit, kept=kept[::-1], arguments=arguments))


def resized(original: Original, old: int, new: int, *, from_end: bool = False) -> Original:
    """With another size for each axis that has the old one, and wherever a node spells it out."""
    graph = graph_of(original)
    arguments = [
        with_shape(each, [new if n == old else n for n in each.data.shape], from_end=from_end)
        for each in graph.arguments
    ]
    sizes = {old: new} if old > 3 else {}  # A smaller number is more often an axis.
    return graph.edited(Edit(range(len(graph.nodes)), arguments, graph.outputs, sizes=sizes))


def with_shape(argument: Argument, shape: Sequence[int], *, from_end: bool = False) -> Argument:
    """Its first or last elements along each axis, repeated where it grows."""
    array = argument.data.array()
    if tuple(shape) == array.shape or not array.size:
        return argument
    for axis, (old, new) in enumerate(zip(array.shape, shape, strict=True)):
        array = array.take((np.arange(new) + (old - new if from_end else 0)) % old, axis)
    strides = argument.strides
    if strides and not argument.storage:
        strides = _dense_strides(array.shape, strides)
    return replace(argument, data=tensor_of(array), strides=strides)


def _dense_strides(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """With the axes in the same order. An expanded axis stays so, and so does a step."""
    dense, size = [0] * len(shape), min(filter(None, strides), default=1)
    for axis in sorted(range(len(shape)), key=lambda axis: (strides[axis], -axis)):
        if strides[axis]:
            dense[axis], size = size, size * shape[axis]
    return tuple(dense)


def _varying(graph: Graph) -> set[str]:
    """The values that depend on an input."""
    names = {each.name for each in graph.arguments if each.role == "input"}
    for node in graph.nodes:
        if not names.isdisjoint(node.reads):
            names.update(node.results)
    return names


def _with_constant_makers(
    graph: Graph, kept: Sequence[int], is_wanted: Callable[[Node], bool]
) -> list[int]:
    """With the wanted operators that make what they read from weights alone."""
    varying, positions, needed = _varying(graph), set(kept), set[str]()
    for position, node in reversed(list(enumerate(graph.nodes))):
        is_maker = not needed.isdisjoint(node.results) and varying.isdisjoint(node.results)
        if position in positions or (is_maker and node.operator != "Constant" and is_wanted(node)):
            positions.add(position)
            needed.update(node.reads)
    return sorted(positions)


def _without_orphans(graph: Graph, kept: Sequence[int]) -> list[int]:
    """An item of a list goes with the node that makes the list, since no argument is one."""
    made = {name for each in kept for name in graph.nodes[each].results}
    positions = set(kept)
    return [
        position
        for position, node in enumerate(graph.nodes)
        if (node.reads[0] in made if node.operator == "getitem" else position in positions)
    ]


def _recorded(
    original: Original, readers: Sequence[Node], values: Mapping[str, Argument | float]
) -> dict[str, Argument | float]:
    """In ONNX, a value that was a constant stays one, since rewrites look for those."""
    varying = _varying(graph_of(original))
    is_written = any(node.is_in_place for node in readers)

    def settled(value: Argument) -> Argument:
        if original.format == "torch":
            return replace(value, is_leaf=not (value.requires_grad and is_written))
        is_shape = value.data.dtype == "int64" and value.data.array().size <= _LONGEST_SHAPE
        return replace(value, role="weight") if is_shape or value.name not in varying else value

    return {name: settled(x) if isinstance(x, Argument) else x for name, x in values.items()}
