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
main (bool x102, float[1,1] v101) => (float[?,?] v318)
   <int64 c104 =  {1}, int64 c106 =  {1}, float c269 =  {0.031}>
{
   v318 = If (x102) <then_branch: graph = body () => (float[?,?] v314) {
      v107 = Equal (c104, c106)
      v278 = If (v107) <then_branch: graph = body () => (float[?,?] v274) {
         v271 = QuantizeLinear (v101, c269)
         v272 = DequantizeLinear (v271, c269)
         v273 = QuantizeLinear (v272, c269)
         v274 = DequantizeLinear (v273, c269)
      }, else_branch: graph = body () => (float[?,?] v277) {
         v277 = Identity (v101)
      }>
      v284 = Shape (v278)
      v294 = Reshape (v278, v284)
      v314 = Identity (v294)
   }, else_branch: graph = body () => (float[?,?] v317) {
      v317 = Identity (v101)
   }>
}
"""


def load_model(arrays):
    model = onnx.parser.parse_model(MODEL)
    return model


def load_inputs(arrays):
    return {'x102': arrays['x102'].copy(), 'v101': arrays['v101'].copy()}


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
    'x102':
        np.array(True, "bool"),
    'v101':
        np.array([[1.0]], "float32"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.array([[0.99199784]], "float32"),
        np.array([[0.9920021]], "float32")),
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
