"""Says when a program needs a dtype that the CPU plugin has only at its inputs and outputs.

The manual's page "CPU Device" lists the plugin's precisions. It computes float64 as float32, and
every integer of 16 bits or more as int32. Of int64 a maintainer says that it "is not supported":
https://github.com/openvinotoolkit/openvino/issues/24072
"""

import numpy as np

from fuzzir.case import Case
from fuzzir.case.excerpts import traces_of
from fuzzir.case.original import Original
from fuzzir.case.original.excerpts import Tracer
from fuzzir.case.original.graph import Graph, graph_of
from fuzzir_compiler import ir
from fuzzir_oracles.bounded import leaves
from fuzzir_oracles.outcome import Failure

# By dtype, the one that is used in its place. int64 is right for as long as its values fit.
REPLACED = {
    "float64": "float32",
    "complex128": "float32",
    **dict.fromkeys(("int16", "uint16", "uint32", "uint64"), "int32"),
}
_INT32 = np.iinfo("int32")
_TINY = float(np.finfo("float32").smallest_normal)
_TOO_WIDE = "it holds an int64 that does not fit in int32, in which OpenVINO computes it"
# A maintainer's stated aim is "QDQ stripping for quantized i16 activations":
# https://github.com/openvinotoolkit/openvino/pull/32719
_STRIPPED = "it quantises to 16 bits and back, which OpenVINO leaves out"
# Exporters give Slice the greatest int64 for "to the end", and may pass it through these first.
_PASSING = frozenset({"Identity", "Unsqueeze", "Reshape", "Concat", "Cast"})


def why_beyond_precision(case: Case, failure: Failure, tracer: Tracer) -> str:
    # The contract lets an operator flush them, but a constant may be an output as it is.
    if failure.mistakes and all(
        0 < abs(x.expected) < _TINY and not x.actual for x in failure.mistakes
    ):
        return "only in subnormal numbers, which OpenVINO flushes to zero"
    if case.original:
        return _of_original(case.original, tracer)
    return "" if all(map(_fits, _int64_values(case))) else _TOO_WIDE


def _fits(values: ir.Array) -> bool:
    return bool(((_INT32.min <= values) & (values <= _INT32.max)).all())


def _int64_values(case: Case) -> list[ir.Array]:
    trees = (tree for trace in traces_of(case) for tree in trace.values())
    inputs = (x for arrays in case.arrays() for x in arrays if x.dtype == "int64")
    made = (x.lo for tree in trees for x in leaves(tree) if x.dtype == "int64")
    return [*inputs, *made, *_diagonals(case.module)]


def _diagonals(module: ir.Module) -> list[ir.Array]:
    """They are attributes in a module, and int64 tensors in its ONNX model."""
    values = (binding.value for function in module.functions for binding in function.body)
    attributes = (pair for x in values if isinstance(x, ir.OpCall) for pair in x.attrs)
    return [np.asarray(value) for name, value in attributes if name == "diagonal"]


def _of_original(original: Original, tracer: Tracer) -> str:
    graph = graph_of(original)
    dtypes = {name: type_.dtype for name, type_ in tracer(original, ()).types.items()}
    dtypes |= {each.name: each.data.dtype for each in graph.arguments}
    steps = _quantised(graph)
    for name, dtype in dtypes.items():
        if dtype in REPLACED and name not in steps:
            return f"it holds {dtype}, which OpenVINO computes as {REPLACED[dtype]}"
    if any(dtypes.get(name) in ("int16", "uint16") for name in _between_pairs(graph)):
        return _STRIPPED
    wide = {name for name, dtype in dtypes.items() if dtype == "int64"} - _slice_bounds(graph)
    values = {**tracer(original, wide).values, **{each.name: each for each in graph.arguments}}
    held = (values[name] for name in wide & values.keys())
    arrays = (np.asarray(x) if isinstance(x, int | float) else x.data.array() for x in held)
    return "" if all(map(_fits, arrays)) else _TOO_WIDE


def _quantised(graph: Graph) -> set[str]:
    """The steps and zero points of quantisation, on which no integer arithmetic is done."""
    nodes = (x for x in graph.nodes if x.operator in ("QuantizeLinear", "DequantizeLinear"))
    return {name for node in nodes for name in (*node.reads, *node.results)} - {
        name for node in graph.nodes if node.operator == "QuantizeLinear" for name in node.reads[:1]
    }


def _between_pairs(graph: Graph) -> set[str]:
    """What a QuantizeLinear gives and a DequantizeLinear reads."""
    given = {x.results[0] for x in graph.nodes if x.operator == "QuantizeLinear"}
    return given & {x.reads[0] for x in graph.nodes if x.operator == "DequantizeLinear"}


def _slice_bounds(graph: Graph) -> set[str]:
    """The values that serve only as the bounds of a Slice, which are clamped to the axis."""
    bounds: set[str] = set()
    others = set(graph.outputs)
    for node in reversed(graph.nodes):
        is_passing = node.operator in _PASSING and others.isdisjoint(node.results)
        count = 1 if node.operator == "Slice" else 0 if is_passing else len(node.reads)
        others.update(node.reads[:count])
        bounds.update(node.reads[count:])
    return bounds - others
