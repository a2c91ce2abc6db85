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
main () => (float[1,2,2,3,2] v6)
   <int64[3] c4 =  {2,3,2}, int64[3] c5 =  {1,2,5}>
{
   v6 = Col2Im <dilations: ints = [3, 3, 1], pads: ints = [0, 1, 2, 0, 1, 2]> (c3, c4, c5)
}
"""


def load_model(arrays):
    model = onnx.parser.parse_model(MODEL)
    for name in ['c3']:
        model.graph.initializer.append(onnx.numpy_helper.from_array(arrays[name], name))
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
    'c3':
        np.array([[[1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0,
            1.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0,
            1.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0,
            1.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0,
            1.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0,
            1.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0,
            1.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0,
            1.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0,
            1.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0,
            1.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0], [1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0,
            1.0]]], "float32"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.array([[[[[1.999999, 1.999999], [-1e-45, -1e-45], [1.999999, 1.999999]],
            [[1.999999, 1.999999], [-1e-45, -1e-45], [1.999999, 1.999999]]], [[[1.999999, 1.999999],
            [-1e-45, -1e-45], [1.999999, 1.999999]], [[1.999999, 1.999999], [-1e-45, -1e-45],
            [1.999999, 1.999999]]]]], "float32"),
        np.array([[[[[2.000001, 2.000001], [1e-45, 1e-45], [2.000001, 2.000001]], [[2.000001,
            2.000001], [1e-45, 1e-45], [2.000001, 2.000001]]], [[[2.000001, 2.000001], [1e-45,
            1e-45], [2.000001, 2.000001]], [[2.000001, 2.000001], [1e-45, 1e-45], [2.000001,
            2.000001]]]]], "float32")),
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
