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
main (float[n0,1] x0) => (float[?,1] v26, int64[2] v28)
   <float v13 =  {3}, float v15 =  {0.044715}, float v18 =  {0.7978846}, float v21 =  {0.5}, float v23 =  {1}>
{
   v14 = Pow (x0, v13)
   v16 = Mul (v14, v15)
   v17 = Add (x0, v16)
   v19 = Mul (v17, v18)
   v20 = Tanh (v19)
   v22 = Mul (x0, v21)
   v24 = Add (v20, v23)
   v25 = Mul (v22, v24)
   v26 = Neg (v25)
   v28 = Shape (v22)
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
    'x0':
        np.array([[1.0]], "float32"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.array([[-0.84119487]], "float32"),
        np.array([[-0.8411887]], "float32")),
    'output 1':
        ('int64', np.array([1, 1], "int64"),
        np.array([1, 1], "int64")),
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
