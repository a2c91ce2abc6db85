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
   ir_version: 8,
   opset_import: ["" : 17]
>
main (float[1,2,2] x10) => (float[1,2,2] v23)
   <float v15 =  {4}, float v18 =  {1e-05}, float[2] v11 =  {1,1}, float[2] v12 =  {1,1}>
{
   v13 = ReduceMean <axes: ints = [-1]> (x10)
   v14 = Sub (x10, v13)
   v16 = Pow (v14, v15)
   v17 = ReduceMean <axes: ints = [-1]> (v16)
   v19 = Add (v17, v18)
   v20 = Sqrt (v19)
   v21 = Div (v14, v20)
   v22 = Mul (v21, v11)
   v23 = Add (v22, v12)
}
"""


def load_model(arrays):
    model = onnx.parser.parse_model(MODEL)
    return model


def load_inputs(arrays):
    return {'x10': arrays['x10'].copy()}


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
    'x10':
        np.array([[[1.0, 1.0], [-3.0, 1.0]]], "float32"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.array([[[0.99996233, 0.99996233], [0.49999824, 1.4999964]]], "float32"),
        np.array([[[1.0000377, 1.0000377], [0.50000215, 1.500004]]], "float32")),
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
