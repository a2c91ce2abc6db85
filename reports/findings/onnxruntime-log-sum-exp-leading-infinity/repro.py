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
main (float[1] x0, float x1) => (float[1] v4)
<
  int64[1] c0 = {-1},
  int64[1] c1 = {1}
>
{
  v0 = Unsqueeze(x0, c0)
  v1 = Expand(x1, c1)
  v2 = Unsqueeze(v1, c0)
  v3 = Concat <axis = -1> (v0, v2)
  v4 = ReduceLogSumExp <keepdims = 0> (v3, c0)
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
        np.array([-inf], "float32"),
        np.array(-228203.0, "float32"),
    ],
]
# For each output: its dtype, and the least and greatest values that rounding explains.
expected = [
    [
        ("float32", np.array([-228203.03], "float32"),
        np.array([-228202.97], "float32")),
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
