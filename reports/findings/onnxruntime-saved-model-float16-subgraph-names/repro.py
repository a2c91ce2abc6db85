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
main (float16[1,1,1] x8, float16[1,1,1] v4, bool v14) => (float16[1,1,1,1] v89)
   <float16[1,1,1] c9 =  {46686}, float16[1] c21 =  {47473}>
{
   v10 = RNN <hidden_size: int = 1> (v4, x8, c9)
   v89 = If (v14) <then_branch: graph = body () => (float16[?,?,?,?] v28) {
      v25 = Add (c21, v10)
      v28 = Identity (v25)
   }, else_branch: graph = body () => (float16[?,?,?,?] v88) {
      v88 = Identity (v10)
   }>
}
"""


def load_model(arrays):
    model = onnx.parser.parse_model(MODEL)
    return model


def load_inputs(arrays):
    return {'x8': arrays['x8'].copy(), 'v4': arrays['v4'].copy(), 'v14': arrays['v14'].copy()}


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
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = path = f"{folder}/model.onnx"
        ort.InferenceSession(model.SerializeToString(), options, providers)
        stage("saved model")
        options.optimized_model_filepath = ""
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = ort.InferenceSession(path, options, providers)
    stage("run")
    outputs = session.run(None, inputs)
    results = {f"output {number}": plain(y) for number, y in enumerate(outputs)}
    return results | {f"{name} after the call": plain(x) for name, x in inputs.items()}


arrays = {
    'x8':
        np.array([[[1.0]]], "float16"),
    'v4':
        np.array([[[1.0]]], "float16"),
    'v14':
        np.array(True, "bool"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float16', np.array([[[[0.064782426]]]], "float32"),
        np.array([[[[0.10111113]]]], "float32")),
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
