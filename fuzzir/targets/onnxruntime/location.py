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


def tensors_in(values):
    """A sequence is a list, and counts as its elements."""
    return [np.asarray(x) for each in values for x in (each if isinstance(each, list) else [each])]


def declared(name, value):
    if isinstance(value, np.ndarray):
        code = helper.np_dtype_to_tensor_dtype(value.dtype)
        return helper.make_tensor_value_info(name, code, value.shape)
    # Only the evaluator gets an empty sequence or optional, and it reads no declaration.
    if not value or value[0] is None:
        return onnx.ValueInfoProto(name=name)
    code = helper.np_dtype_to_tensor_dtype(value[0].dtype)
    return helper.make_tensor_sequence_value_info(name, code, None)


def alone(model, node, values):
    """The node as a model, and its inputs. What was an initialiser stays one."""
    constants = [each for each in model.graph.initializer if each.name in node.input]
    given = set(node.input) - {"", *(each.name for each in constants)}
    feeds = {name: values[name] for name in given}
    feeds = {name: x if isinstance(x, list) else np.asarray(x) for name, x in feeds.items()}
    inputs = [declared(name, x) for name, x in feeds.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    graph = helper.make_graph([node], "main", inputs, outputs, constants)
    versions = {"ir_version": model.ir_version, "opset_imports": model.opset_import}
    return helper.make_model(graph, functions=model.functions, **versions), feeds


def runtime_takes(node, part, feeds):
    """Its Python API has only NumPy's own dtypes. To the evaluator, an optional is a sequence."""
    is_declared = all(each.HasField("type") for each in part.graph.input)
    if node.op_type.startswith("Optional") or not is_declared:
        return False
    ends = tensors_in([*feeds.values(), *ReferenceEvaluator(part).run(None, feeds)])
    return all(x.dtype.type.__module__ == "numpy" for x in ends)


def describe(model, node, values):
    opset = next((x.version for x in model.opset_import if x.domain == node.domain), "unknown")
    dtypes = [x.dtype.name for x in tensors_in(values[name] for name in node.input if name)]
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
                if position == tested and runtime_takes(node, part, feeds):
                    answer(describe(self.model, node, values))
                    results = self.start(part).run(None, feeds)
                else:
                    results = ReferenceEvaluator(part).run(None, feeds)
                values.update(zip(filter(None, node.output), results))
            return [np.asarray(values[each.name]) for each in graph.output]

    # A trial that fails before the runtime's turn must not leave the last trial's node named.
    answer("")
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
