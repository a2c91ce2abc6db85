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
main (float[1, 3, 1] x0) => (float[1, 1, 1, 3] v8, float[1, 1, 1, 3] v17)
<
  float[3, 9] c0 = {0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0},
  float c1 = {0.0},
  float[3, 3] c2 = {0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0},
  float[3] c3 = {0.0, 0.0, 0.0},
  int64[3] c4 = {1, 3, 1},
  int64[5] c5 = {1, 1, 3, 1, 3},
  int64[1] c6 = {0},
  int64[1] c7 = {2},
  int64[1] c8 = {0}
>
{
  v0 = Reshape(x0, c4)
  v1 = Transpose <perm = [0, 2, 1]> (v0)
  v2 = MatMul(v1, c0)
  v3 = Reshape(v2, c5)
  v4_0, v4_1, v4_2 = Split <axis = 2, num_outputs = 3> (v3)
  v5 = Transpose <perm = [2, 0, 3, 1, 4]> (v4_0)
  v6 = Squeeze(v5, c6)
  v7 = Mul(v6, c1)
  v8 = Squeeze(v4_1, c7)
  v9 = Transpose <perm = [0, 2, 3, 1]> (v8)
  v10 = MatMul(v7, v9)
  v11 = Softmax <axis = -1> (v10)
  v12 = Transpose <perm = [2, 0, 3, 1, 4]> (v4_2)
  v13 = Squeeze(v12, c8)
  v14 = MatMul(v11, v13)
  v15 = Transpose <perm = [0, 2, 1, 3]> (v14)
  v16 = MatMul(v15, c2)
  v17 = Add(c3, v16)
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
        np.array([[[0.0], [0.0], [0.0]]], "float32"),
    ],
]
# For each output: its dtype, and the least and greatest values that rounding explains.
expected = [
    [
        ("float32", np.array([[[[-4e-45, -4e-45, -4e-45]]]], "float32"),
        np.array([[[[4e-45, 4e-45, 4e-45]]]], "float32")),
        ("float32", np.array([[[[-4e-45, -4e-45, -4e-45]]]], "float32"),
        np.array([[[[4e-45, 4e-45, 4e-45]]]], "float32")),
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
