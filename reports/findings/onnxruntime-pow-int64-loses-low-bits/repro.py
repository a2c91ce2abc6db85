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
main (int64 x0) => (int64 v0)
<
  int64 c0 = {4}
>
{
  v0 = Pow(x0, c0)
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
        np.array(-50625, "int64"),
    ],
]
# For each output: its dtype, and the least and greatest values that rounding explains.
expected = [
    [
        ("int64", np.array(6568408355712890625, "int64"),
        np.array(6568408355712890625, "int64")),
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
