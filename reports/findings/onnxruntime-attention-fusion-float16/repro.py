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
main (float16[2, 2, 2, 5] x0) => (float16[1, 1, 10, 2] v7, float16[1, 1, 2, 10] v9, float16[1, 1, 10, 2] v11)
<
  float16[2, 3] c0 = {0, 0, 0, 0, 0, 0},  # the bits of 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
  float16 c1 = {0},  # the bits of 0.0
  int64[3] c2 = {2, 2, 10},
  int64[5] c3 = {-1, 10, 3, 1, 2},
  int64[1] c4 = {0},
  int64[1] c5 = {2},
  int64[1] c6 = {0}
>
{
  v0 = Reshape(x0, c2)
  v1 = Transpose <perm = [0, 2, 1]> (v0)
  v2 = MatMul(v1, c0)
  v3 = Reshape(v2, c3)
  v4_0, v4_1, v4_2 = Split <axis = 2, num_outputs = 3> (v3)
  v5 = Transpose <perm = [2, 0, 3, 1, 4]> (v4_0)
  v6 = Squeeze(v5, c4)
  v7 = Mul(v6, c1)
  v8 = Squeeze(v4_1, c5)
  v9 = Transpose <perm = [0, 2, 3, 1]> (v8)
  v10 = Transpose <perm = [2, 0, 3, 1, 4]> (v4_2)
  v11 = Squeeze(v10, c6)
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
        np.array([[[[0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0]], [[0.0, 0.0, 0.0, 0.0,
            0.0], [0.0, 0.0, 0.0, 0.0, 0.0]]], [[[0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0,
            0.0]], [[0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0]]]], "float16"),
    ],
]
# For each output: its dtype, and the least and greatest values that rounding explains.
expected = [
    [
        ("float16", np.array([[[[-0.0, -0.0], [-0.0, -0.0], [-0.0, -0.0], [-0.0, -0.0], [-0.0,
            -0.0], [-0.0, -0.0], [-0.0, -0.0], [-0.0, -0.0], [-0.0, -0.0], [-0.0, -0.0]]]],
            "float16"),
        np.array([[[[0.0, 0.0], [0.0, 0.0], [0.0, 0.0], [0.0, 0.0], [0.0, 0.0], [0.0, 0.0], [0.0,
            0.0], [0.0, 0.0], [0.0, 0.0], [0.0, 0.0]]]], "float16")),
        ("float16", np.array([[[[-0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0], [-0.0,
            -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0, -0.0]]]], "float16"),
        np.array([[[[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0, 0.0,
            0.0, 0.0, 0.0, 0.0, 0.0]]]], "float16")),
        ("float16", np.array([[[[-0.0, -0.0], [-0.0, -0.0], [-0.0, -0.0], [-0.0, -0.0], [-0.0,
            -0.0], [-0.0, -0.0], [-0.0, -0.0], [-0.0, -0.0], [-0.0, -0.0], [-0.0, -0.0]]]],
            "float16"),
        np.array([[[[0.0, 0.0], [0.0, 0.0], [0.0, 0.0], [0.0, 0.0], [0.0, 0.0], [0.0, 0.0], [0.0,
            0.0], [0.0, 0.0], [0.0, 0.0], [0.0, 0.0]]]], "float16")),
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
