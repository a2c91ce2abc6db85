"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import os
import sys

import numpy as np
from numpy import inf, nan

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnx
import onnxruntime as ort

MODEL = """
<ir_version: 10, opset_import: ["": 21]>
main () => (float[0, 3] v8, float[0, 3] v9)
<
  float[12, 0] c0 = {},
  float[0, 0] c1 = {},
  float[0, 3] c2 = {},
  float[12, 3] c3 = {0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0},
  int64[1] c4 = {0},
  int64[12] c5 = {0, 1, 2, 9, 10, 11, 3, 4, 5, 6, 7, 8},
  int64[12] c6 = {0, 1, 2, 9, 10, 11, 3, 4, 5, 6, 7, 8}
>
{
  v0 = Unsqueeze(c1, c4)
  v1 = Unsqueeze(c2, c4)
  v2 = Unsqueeze(c2, c4)
  v3 = Gather(c0, c5)
  v4 = Unsqueeze(v3, c4)
  v5 = Gather(c3, c6)
  v6 = Unsqueeze(v5, c4)
  v7_0, v7_1, v7_2 = LSTM <hidden_size = 3> (v0, v4, v6, , , v1, v2)
  v8 = Squeeze(v7_1, c4)
  v9 = Squeeze(v7_2, c4)
}
"""


def build(stage=print):
    model = onnx.parser.parse_model(MODEL)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    stage("session")
    providers = ["CPUExecutionProvider"]
    session = ort.InferenceSession(model.SerializeToString(), options, providers)

    def run(*inputs):
        stage("run")
        inputs = {x.name: array for x, array in zip(model.graph.input, inputs)}
        return session.run(None, inputs)

    return run


input_sets = [
    [
    ],
]
# For each output: its dtype, and the least and greatest values that rounding explains.
expected = [
    [
        ("float32", np.zeros((0, 3), "float32"),
        np.zeros((0, 3), "float32")),
        ("float32", np.zeros((0, 3), "float32"),
        np.zeros((0, 3), "float32")),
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
            if low.dtype.kind == "f":
                sign = np.signbit(actual)
                inside &= (sign == np.signbit(low)) | (sign == np.signbit(high))
            inside |= (np.isnan(actual) & np.isnan(low)) | ((low == -inf) & (high == inf))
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
