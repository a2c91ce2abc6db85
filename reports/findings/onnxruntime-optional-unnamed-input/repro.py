"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import os
import sys

import numpy as np
from numpy import inf, nan

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort
import onnx

MODEL = """
<
   ir_version: 10,
   opset_import: ["" : 21]
>
main () => (bool v6) {
   v5 = Optional <type: type_proto = double[8,64]> ("")
   v6 = OptionalHasElement (v5)
}
"""


def load_model(arrays):
    model = onnx.parser.parse_model(MODEL)
    return model


def load_inputs(arrays):
    return {}


def plain(value):
    value = np.asarray(value)
    return value.dtype.name, value


def run(arrays, stage=print):
    model, inputs = load_model(arrays), load_inputs(arrays)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    stage("session")
    providers = ["CPUExecutionProvider"]
    session = ort.InferenceSession(model.SerializeToString(), options, providers)
    stage("run")
    outputs = session.run(None, inputs)
    results = {f"output {number}": plain(y) for number, y in enumerate(outputs)}
    return results | {f"{name} after the call": plain(x) for name, x in inputs.items()}


arrays = {
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('bool', np.array(0, "int64"),
        np.array(0, "int64")),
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
