"""Plainer forms of an ONNX original, in what only ONNX has: attributes, opsets and subgraphs.

Each function gives proposals for the reducer, which need not be valid.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import onnx

from fuzzir.case.original import Argument, Original, is_float, tensor_of
from fuzzir.case.original.graph import graph_of
from fuzzir.case.original.onnx_graph import OnnxGraph, infer_sizes_anew, with_light_weights
from fuzzir.case.original.onnx_model import (
    names_read,
    nodes_in,
    original_of,
    subgraphs_of,
    tensors_in,
)
from fuzzir_compiler import ir

# The one that fuzzir's own exports have, unless a case says otherwise.
PLAIN_OPSET = 21
# An input of no more elements may be a setting: axes, sizes, a bound or a condition.
_LONGEST_SETTING = 8
# Before this opset, onnx infers nothing of a Reshape whose shape is computed.
_RESHAPE_HAS_RANK = 14


class _Draft:
    """A copy of an original, to be changed in place."""

    def __init__(self, original: Original) -> None:
        graph = _graph(original)
        self.model = onnx.ModelProto.FromString(graph.model.SerializeToString())
        self.arguments, self.graph = list(graph.arguments), self.model.graph
        self.nodes = nodes_in(self.graph)

    def constant(self, name: str, value: np.typing.ArrayLike) -> str:
        self.arguments.append(Argument(name, tensor_of(np.asarray(value)), "weight"))
        return name

    def finished(self) -> Original:
        """Without what nothing needs any more, and with the sizes that onnx now infers."""
        _prune(self.graph)
        live = {*_read_in(self.graph), *(each.name for each in self.graph.output)}
        arguments = [each for each in self.arguments if each.name in live]
        _keep(self.graph.input, lambda each: each.name in live)
        infer_sizes_anew(self.model, arguments)
        return original_of(self.model, arguments)


def _graph(original: Original) -> OnnxGraph:
    graph = graph_of(original)
    assert isinstance(graph, OnnxGraph)
    return graph


def _read_in(graph: onnx.GraphProto) -> set[str]:
    return {name for node in graph.node for name in names_read(node)}


def _keep(items: list[onnx.NodeProto], is_kept: Callable[[onnx.NodeProto], bool]) -> None:
    for position in reversed([n for n, each in enumerate(items) if not is_kept(each)]):
        del items[position]


def _prune(graph: onnx.GraphProto) -> None:
    live = {each.name for each in graph.output}
    for position, node in reversed(list(enumerate(graph.node))):
        if live.isdisjoint(filter(None, node.output)):
            del graph.node[position]
            continue
        for body in subgraphs_of(node):
            _prune(body)
        live.update(names_read(node))
    _keep(graph.initializer, lambda each: each.name in live)


def _opset(model: onnx.ModelProto) -> int:
    return next((each.version for each in model.opset_import if not each.domain), PLAIN_OPSET)


# What it costs.


@functools.lru_cache(maxsize=4)
def is_malformed(original: Original) -> bool:
    """Whether onnx's checker rejects it, as it does a rank that is declared wrongly.

    The baseline lets that pass if a runtime does, but a compiler that fails on it is not to blame.
    """
    graph = _graph(original)
    try:
        model = with_light_weights(graph.model, graph.arguments)
        onnx.checker.check_model(model, full_check=True)
        if bodies := [body for node in nodes_in(model.graph) for body in subgraphs_of(node)]:
            # A branch that is not taken is never run, and inference sees only its own constants.
            for body in bodies:
                read = {name for node in body.node for name in node.input}
                read -= {each.name for each in (*body.input, *body.initializer)}
                body.initializer.extend(x for x in model.graph.initializer if x.name in read)
        if is_old := _opset(model) < _RESHAPE_HAS_RANK:
            model = onnx.shape_inference.infer_shapes(model)
            _declare_ranks_of_reshapes(model.graph, {})
        if bodies or is_old:
            onnx.shape_inference.infer_shapes(model, strict_mode=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError):
        return True
    return False


def _declare_ranks_of_reshapes(graph: onnx.GraphProto, outer: dict[str, onnx.TypeProto]) -> None:
    """Each has as many axes as its shape has elements."""
    types = outer | {x.name: x.type for x in (*graph.input, *graph.value_info, *graph.output)}
    for node in graph.node:
        for body in subgraphs_of(node):
            _declare_ranks_of_reshapes(body, types)
        if node.op_type == "Reshape" and {node.input[-1], node.output[0]} <= types.keys():
            shape, result = (types[x].tensor_type for x in (node.input[-1], node.output[0]))
            if len(shape.shape.dim) == 1 and not result.HasField("shape"):
                for _ in range(shape.shape.dim[0].dim_value):
                    result.shape.dim.add()


def nesting(original: Original) -> tuple[int, int, int]:
    """How many subgraphs it has, and how many operators and nodes are in those."""
    graph = _graph(original).model.graph
    bodies = [body for node in nodes_in(graph) for body in subgraphs_of(node)]
    inner = [node.op_type for body in bodies for node in body.node]
    return len(bodies), len(inner) - inner.count("Identity"), len(inner)


def oddities(original: Original) -> tuple[int, ...]:
    """All that the functions below take away, apart from subgraphs."""
    graph = _graph(original)
    nodes, inputs = nodes_in(graph.model.graph), graph.model.graph.input
    ends = [name for node in nodes for name in (*node.input, *node.output)]
    return (
        sum(len(node.attribute) for node in nodes) + len(ends) + sum(map(bool, ends)),
        len(inputs),
        sum(not dim.HasField("dim_value") for x in inputs for dim in x.type.tensor_type.shape.dim),
        abs(_opset(graph.model) - PLAIN_OPSET),
    )


# Nodes.


def drop_attributes(original: Original) -> Iterator[Original]:
    """All of a node's that are optional, and then each."""
    model = _graph(original).model
    for position, node in enumerate(nodes_in(model.graph)):
        required = _required(node, _opset(model))
        names = [each.name for each in node.attribute if each.name not in required]
        for dropped in [names] * (len(names) > 1) + [[name] for name in names]:
            draft = _Draft(original)
            kept = [each for each in node.attribute if each.name not in dropped]
            draft.nodes[position].ClearField("attribute")
            draft.nodes[position].attribute.extend(kept)
            yield draft.finished()


def _schema(node: onnx.NodeProto, opset: int) -> onnx.defs.OpSchema | None:
    is_known = not node.domain and onnx.defs.has(node.op_type, opset)
    return onnx.defs.get_schema(node.op_type, opset) if is_known else None


def _required(node: onnx.NodeProto, opset: int) -> set[str]:
    if node.op_type == "Constant":  # It needs one of its optional attributes.
        return {each.name for each in node.attribute}
    schema = _schema(node, opset)
    return {name for name, each in schema.attributes.items() if each.required} if schema else set()


def drop_optional_ends(original: Original) -> Iterator[Original]:
    """Each input or output that a node can do without. An empty name at the end goes too."""
    model = _graph(original).model
    for position, node in enumerate(nodes_in(model.graph)):
        schema = _schema(node, _opset(model))
        for side in ("input", "output") if schema else ():
            formals, names = getattr(schema, f"{side}s"), list(getattr(node, side))
            for number in reversed(range(len(names))):
                kind = formals[min(number, len(formals) - 1)].option.name
                is_listed = kind == "Variadic" and side == "input" and not subgraphs_of(node)
                if kind == "Optional" or (is_listed and len(names) > 1):
                    fewer = [*names[:number], *([] if is_listed else [""]), *names[number + 1 :]]
                    while fewer and not fewer[-1]:
                        fewer.pop()
                    draft = _Draft(original)
                    getattr(draft.nodes[position], side)[:] = fewer
                    yield draft.finished()


# The model's ends, and its opset.


def make_settings_constant(original: Original) -> Iterator[Original]:
    """An input that holds axes, sizes, indices or a bound, and one that has a default."""
    graph = _graph(original)
    data = {name for node in nodes_in(graph.model.graph) for name in node.input[:1]}
    declared = {each.name for each in graph.model.graph.input if each.type.HasField("tensor_type")}
    for number, each in enumerate(graph.arguments):
        is_small = each.data.array().size <= _LONGEST_SETTING and each.name not in data
        is_setting = is_small and not (is_float(each.data.dtype) and len(each.data.shape) > 1)
        if each.name in declared and (is_setting or each.role != "input"):
            draft = _Draft(original)
            draft.arguments[number] = replace(each, role="weight")
            del draft.graph.input[[x.name for x in draft.graph.input].index(each.name)]
            yield draft.finished()


def fix_sizes(original: Original) -> Iterator[Original]:
    """The inputs are declared with the sizes that they have."""
    draft = _Draft(original)
    shapes = {each.name: each.data.shape for each in draft.arguments}
    for each in draft.graph.input:
        for dim, size in zip(each.type.tensor_type.shape.dim, shapes[each.name], strict=False):
            dim.dim_value = size
    yield draft.finished()


def move_to_plain_opset(original: Original) -> Iterator[Original]:
    """Or as near to it as its operators go, with the same nodes."""
    opset = _opset(_graph(original).model)
    for nearer in range(PLAIN_OPSET, opset, 1 if opset > PLAIN_OPSET else -1):
        draft = _Draft(original)
        if all(node.domain or _schema(node, nearer) for node in draft.nodes):
            for each in (each for each in draft.model.opset_import if not each.domain):
                each.version = nearer
            least = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", nearer)])
            draft.model.ir_version = max(
                least, draft.model.ir_version if draft.model.functions else 0
            )
            yield draft.finished()


# Subgraphs.


def inline_body(original: Original) -> Iterator[Original]:
    """A branch in the place of its If, or the first turn in the place of a Loop or a Scan."""
    for position, node in enumerate(_graph(original).model.graph.node):
        for body in subgraphs_of(node) if node.op_type in ("If", "Loop", "Scan") else ():
            draft = _Draft(original)
            before, after = _first_turn(draft, node, body)
            for each in body.initializer:
                draft.constant(each.name, onnx.numpy_helper.to_array(each))
            others = [onnx.NodeProto.FromString(x.SerializeToString()) for x in draft.graph.node]
            others[position : position + 1] = [*before, *body.node, *after]
            draft.graph.ClearField("node")
            draft.graph.node.extend(others)
            yield draft.finished()


def _first_turn(
    draft: _Draft, node: onnx.NodeProto, body: onnx.GraphProto
) -> tuple[list[onnx.NodeProto], list[onnx.NodeProto]]:
    """The nodes that give the body its inputs, and those that turn its outputs into results."""
    inputs, outputs = ([each.name for each in side] for side in (body.input, body.output))
    given, attributes = list(node.input), {each.name: each for each in node.attribute}
    states, before = len(outputs), []
    if node.op_type == "Loop":
        draft.constant(inputs[0], np.int64(0))
        draft.constant(inputs[1], True)
        given, inputs, outputs, states = given[2:], inputs[2:], outputs[1:], len(inputs) - 2
    elif node.op_type == "Scan":
        states = len(inputs) - attributes["num_scan_inputs"].i
        axes = attributes["scan_input_axes"].ints if "scan_input_axes" in attributes else ()
        for number, (whole, item) in enumerate(zip(given[states:], inputs[states:], strict=False)):
            index = draft.constant(f"{item}_index", np.int64(0))
            axis = axes[number] if axes else 0
            before.append(onnx.helper.make_node("Gather", [whole, index], [item], axis=axis))
    before += map(_identity, given[:states], inputs[:states])
    after = list(map(_identity, outputs[:states], node.output[:states]))
    for row, gathered in zip(outputs[states:], node.output[states:], strict=False):
        if _opset(draft.model) < 13:
            after.append(onnx.helper.make_node("Unsqueeze", [row], [gathered], axes=[0]))
        else:
            axis = draft.constant(f"{gathered}_axis", np.zeros(1, "int64"))
            after.append(onnx.helper.make_node("Unsqueeze", [row, axis], [gathered]))
    return before, after


def _identity(operand: str, result: str) -> onnx.NodeProto:
    return onnx.helper.make_node("Identity", [operand], [result])


def bypass_inner_node(original: Original) -> Iterator[Original]:
    """A subgraph's node gives way to one of its operands, through an Identity if it must."""
    graph = _graph(original).model.graph
    outer = {name for node in graph.node for name in node.output}
    for position, node in reversed(list(enumerate(nodes_in(graph)))):
        if outer.issuperset(node.output):
            continue
        for operand in dict.fromkeys(names_read(node)):
            draft, result = _Draft(original), node.output[0]
            draft.nodes[position].CopyFrom(_identity(operand, result))
            for reader in nodes_in(draft.graph):
                reader.input[:] = [operand if name == result else name for name in reader.input]
            yield draft.finished()


def with_constants(
    original: Original, change: Callable[[ir.TensorData], ir.TensorData]
) -> Original:
    """Each weight is changed, and each tensor that a node holds."""
    draft = _Draft(original)
    for tensor in tensors_in(draft.model):
        data = change(tensor_of(onnx.numpy_helper.to_array(tensor)))
        tensor.CopyFrom(onnx.numpy_helper.from_array(data.array(), tensor.name))
    arguments = [
        x if x.role == "input" else replace(x, data=change(x.data)) for x in draft.arguments
    ]
    return original_of(draft.model, arguments)
