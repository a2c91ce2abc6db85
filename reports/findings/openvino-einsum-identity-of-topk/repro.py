"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

# The converter starts telemetry as it is imported, and is not needed.
sys.modules["openvino.tools.ovc"] = None
import openvino as ov
import onnx

MODEL = """
<ir_version: 12, opset_import: ["": 24]>
main (int64[1] x0) => (int64[1] v1)
{
  v0 = ArgMin <axis = -1, keepdims = 1> (x0)
  v1 = Einsum <equation = "a->a"> (v0)
}
"""


def kept_inputs(model, names):
    """Older releases leave out the inputs that nothing reads."""
    kept = set().union(*(port.names for port in model.inputs))
    return [n for n, name in enumerate(names) if name in kept or len(model.inputs) == len(names)]


def prepare(core, model, stage):
    config = {
        "EXECUTION_MODE_HINT": "ACCURACY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": 1,
        "ENABLE_CPU_PINNING": False,
    }
    stage("compile_model")
    compiled = core.compile_model(model, "CPU", config)
    request = compiled.create_infer_request()

    def infer(inputs):
        stage("run")
        request.infer(inputs)
        return [request.get_output_tensor(n) for n in range(len(compiled.outputs))]

    return infer


def build(stage=print):
    core, proto = ov.Core(), onnx.parser.parse_model(MODEL)
    stage("ONNX front end")
    model = core.read_model(proto.SerializeToString())
    places = kept_inputs(model, [x.name for x in proto.graph.input])
    infer = prepare(core, model, stage)

    def run(*inputs):
        outputs = infer([ov.Tensor(x, shared_memory=True) for n, x in enumerate(inputs) if n in places])
        return [y.data.copy() for y in outputs]

    return run


input_sets = [
    [
        np.array([0], "int64"),
    ],
]
# For each output: its dtype, and the least and greatest values that rounding explains.
expected = [
    [
        ("int64", np.array([0], "int64"),
        np.array([0], "int64")),
    ],
]

run, failed = build(), False
for inputs, outputs in zip(input_sets, expected):
    given = [x.copy() for x in inputs]
    for number, (actual, (dtype, low, high)) in enumerate(zip(run(*given), outputs, strict=True)):
        found = actual.dtype.name
        right = (found, actual.shape) == (dtype, low.shape)
        if right:
            actual = actual.astype(low.dtype)
            inside = (low <= actual) & (actual <= high)
            right = inside.all()
        failed |= not right
        print(f"output {number} is", "right" if right else "WRONG")
        print(f"actual, {found}{list(actual.shape)}:", actual)
        print(f"expected, {dtype}{list(low.shape)}:", low)
        if low.tobytes() != high.tobytes():
            print("   up to:", high)
    if any(a.tobytes() != b.tobytes() for a, b in zip(inputs, given)):
        failed = True
        print("an input was overwritten")
sys.exit(int(failed))
