"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

# The converter starts telemetry as it is imported, and is not needed.
sys.modules["openvino.tools.ovc"] = None
import openvino as ov
import onnx

MODEL = """
<
   ir_version: 10,
   opset_import: ["" : 21]
>
main (float[1,1] x0) => (float v1) {
   v1 = Einsum <equation: string = "kk"> (x0)
}
"""


def load_model(arrays):
    model = onnx.parser.parse_model(MODEL)
    return model


def load_inputs(arrays):
    return {'x0': arrays['x0'].copy()}


def plain(value):
    value = np.asarray(value)
    return value.dtype.name, value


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


def run(arrays, stage=print):
    core, data = ov.Core(), load_model(arrays).SerializeToString()
    given = load_inputs(arrays)
    stage("ONNX front end")
    model = core.read_model(data)
    places = kept_inputs(model, given)
    inputs = [ov.Tensor(x, shared_memory=True) for n, x in enumerate(given.values()) if n in places]
    outputs = prepare(core, model, stage)(inputs)
    results = {f"output {number}": plain(y.data.copy()) for number, y in enumerate(outputs)}
    return results | {f"{name} after the call": plain(x) for name, x in given.items()}


arrays = {
    'x0':
        np.array([[1.0]], "float32"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.array(0.9999995, "float32"),
        np.array(1.0000005, "float32")),
}

results, failed = run(arrays), False
for label, (dtype, low, high) in expected.items():
    if label not in results and not (label.startswith("output ") and label[7:].isdigit()):
        continue  # This compiler gives only the outputs.
    found, actual = results.get(label, ("missing", low))
    right = (found, actual.shape) == (dtype, low.shape)
    if right:
        actual = actual.astype(low.dtype)
        inside = (low <= actual) & (actual <= high)
        inside |= (np.isnan(actual) & np.isnan(low)) | ((low == -inf) & (high == inf))
        right = inside.all()
    failed |= not right
    print(label, "is", "right" if right else "WRONG")
    print(f"actual, {found}{list(actual.shape)}:", actual)
    print(f"expected, {dtype}{list(low.shape)}:", low)
    if low.tobytes() != high.tobytes():
        print("   up to:", high)
sys.exit(int(failed))
