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
main (float[1,1,1,1] v1) => (float[?,?,?,?] v42)
   <float c18 =  {0.5}, bool[1,1,1,1] c19 =  {1}, float c29 =  {0.081}, int64 c40 =  {3}>
{
   v42, v43 = Loop (c40, "", v1) <body: graph = body (int64 i2, bool s3, float[?,?,?,?] s4) => (bool v28, float[?,?,?,?] v27, float[?,?,?,?] v39)
      <float c14 =  {0.081}, float c21 =  {0.08}>
{
      v15 = Constant <value: tensor = int8 {0}> ()
      v17 = DequantizeLinear (v15, c14, v15)
      v20 = Where (c19, v17, c18)
      v22 = Constant <value: tensor = int8 {-4}> ()
      v23 = QuantizeLinear (v20, c21, v22)
      v24 = DequantizeLinear (v23, c21)
      v27 = Identity (v24)
      v28 = Identity (s3)
      v31 = QuantizeLinear (v24, c29)
      v32 = DequantizeLinear (v31, c29)
      v36 = Constant <value: tensor = float {0.078}> ()
      v38 = QuantizeLinear (v32, v36)
      v39 = DequantizeLinear (v38, v36)
   }>
}
"""


def load_model(arrays):
    model = onnx.parser.parse_model(MODEL)
    return model


def load_inputs(arrays):
    return {'v1': arrays['v1'].copy()}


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
    'v1':
        np.array([[[[1.0]]]], "float32"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.array([[[[-0.32000095]]]], "float32"),
        np.array([[[[-0.31999946]]]], "float32")),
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
