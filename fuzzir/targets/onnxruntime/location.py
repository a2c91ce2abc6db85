"""Finds the node of a model at which ONNX Runtime goes wrong."""

import re

_NAMED = re.compile(r"while running (\w+) node|Op \((\w+)\) \[ShapeInferenceError")
_NODE = re.compile(r"^  \w[\w, ]* = (\w+)", re.MULTILINE)

# Each trial has onnx's own evaluator run the model, but for one node, which the runtime runs.
FIRST_WRONG_NODE = '''\
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper
from onnx.reference import ReferenceEvaluator

Session = ort.InferenceSession


def alone(model, node, values):
    """The node as a model, and its inputs. What was an initialiser stays one."""
    constants = [each for each in model.graph.initializer if each.name in node.input]
    given = set(node.input) - {"", *(each.name for each in constants)}
    feeds = {name: np.asarray(values[name]) for name in given}
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    graph = helper.make_graph([node], "main", inputs, outputs, constants)
    versions = {"ir_version": model.ir_version, "opset_imports": model.opset_import}
    return helper.make_model(graph, functions=model.functions, **versions), feeds


def describe(model, node, values):
    opset = next((x.version for x in model.opset_import if x.domain == node.domain), "unknown")
    dtypes = [np.asarray(values[name]).dtype.name for name in node.input if name]
    # Where's condition says nothing of its kernel.
    dtype = next((each for each in dtypes if each != "bool"), "bool") if dtypes else "no operand"
    return f"{node.op_type} (ONNX node, opset {opset}, {dtype})"


def passes_with(tested):
    """Whether the case passes if the runtime has only the node at that position."""

    class Mixed:
        def __init__(self, data, *arguments, **settings):
            self.model = onnx.load_from_string(data)
            self.start = lambda part: Session(part.SerializeToString(), *arguments, **settings)

        def run(self, names, inputs):
            graph = self.model.graph
            values = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer} | inputs
            for position, node in enumerate(graph.node):
                part, feeds = alone(self.model, node, values)
                is_tested = position == tested
                # The runtime's Python API takes only NumPy's own dtypes.
                ends = [*feeds.values()]
                if is_tested:
                    ends += ReferenceEvaluator(part).run(None, feeds)
                if is_tested and all(x.dtype.type.__module__ == "numpy" for x in ends):
                    answer(describe(self.model, node, values))
                    results = self.start(part).run(None, feeds)
                else:
                    results = ReferenceEvaluator(part).run(None, feeds)
                values.update(zip(filter(None, node.output), results))
            return [np.asarray(values[each.name]) for each in graph.output]

    ort.InferenceSession = Mixed
    return passes()


# If onnx's evaluator fails by itself, a trial says nothing.
if not in_child(lambda: passes_with(None)) or all(
    in_child(lambda: passes_with(position)) for position in range(NODES)
):
    answer("")
'''


def nodes_in(model: str) -> list[str]:
    """The operator of each node of a model that fuzzir wrote."""
    return _NODE.findall(model.partition("\n{\n")[2])


def node_named_in(message: str) -> str:
    return found[1] or found[2] if (found := _NAMED.search(message)) else ""
