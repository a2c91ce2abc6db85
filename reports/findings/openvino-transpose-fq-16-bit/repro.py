"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

# The converter starts telemetry as it is imported, and is not needed.
sys.modules["openvino.tools.ovc"] = None
import openvino as ov
import onnx

MODEL = """
<ir_version: 12, opset_import: ["": 24]>
main (bfloat16[1, 1, 1, 1] x0, bfloat16[1, 1, 1, 1] x1, bfloat16[1] x2, uint8[1] x3, bfloat16[1] x4, uint8[1] x5, bfloat16[1, 1, 1, 1] x6) => (bfloat16[1, 1, 1, 1] v10)
{
  v0 = Cast <to = 1> (x6)
  v1 = Transpose <perm = [0, 2, 1, 3]> (v0)
  v2 = Cast <to = 1> (x0)
  v3 = Transpose <perm = [0, 2, 1, 3]> (v2)
  v4 = Cast <to = 1> (x1)
  v5 = Transpose <perm = [0, 2, 1, 3]> (v4)
  v6 = Attention(v1, v3, v5)
  v7 = Transpose <perm = [0, 2, 1, 3]> (v6)
  v8 = Cast <to = 16> (v7)
  v9 = QuantizeLinear <axis = -1> (v8, x2, x3)
  v10 = DequantizeLinear <axis = -1> (v9, x4, x5)
}
"""


def prepare(core, model, stage):
    config = {
        "EXECUTION_MODE_HINT": "ACCURACY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": 1,
        "ENABLE_CPU_PINNING": False,
    }
    stage("compile_model")
    compiled = core.compile_model(model, "CPU", config)
    request = compiled.create_infer_request()

    def infer(inputs):
        stage("run")
        request.infer(inputs)
        return [request.get_output_tensor(n) for n in range(len(compiled.outputs))]

    return infer


def tensor(x):
    """NumPy has no bfloat16, so its bits travel as uint16."""
    return ov.Tensor(x, x.shape, ov.Type.bf16) if x.dtype == "uint16" else ov.Tensor(x)


def array(y):
    return y.data.view("uint16").copy() if y.element_type == ov.Type.bf16 else y.data.copy()


def build(stage=print):
    core, data = ov.Core(), onnx.parser.parse_model(MODEL).SerializeToString()
    stage("ONNX front end")
    infer = prepare(core, core.read_model(data), stage)

    def run(*inputs):
        outputs = infer([tensor(x) for x in inputs])
        return [array(y) for y in outputs]

    return run


def bfloat16(x):
    """NumPy has no such dtype, so its bits travel as uint16."""
    return np.array(x.view("uint32") >> 16, "uint16")


input_sets = [
    [
        bfloat16(np.array([[[[0.0]]]], "float32")),
        bfloat16(np.array([[[[0.0]]]], "float32")),
        bfloat16(np.array([0.0], "float32")),
        np.array([0], "uint8"),
        bfloat16(np.array([0.0], "float32")),
        np.array([0], "uint8"),
        bfloat16(np.array([[[[0.0]]]], "float32")),
    ],
]
# For each output: its dtype, and the least and greatest values that rounding explains.
expected = [
    [
        ("bfloat16", np.array([[[[-7.523164e-37]]]], "float32"),
        np.array([[[[7.523164e-37]]]], "float32")),
    ],
]

run, failed = build(), False
for inputs, outputs in zip(input_sets, expected):
    given = [x.copy() for x in inputs]
    for number, (actual, (dtype, low, high)) in enumerate(zip(run(*given), outputs, strict=True)):
        found = actual.dtype.name
        if (found, dtype) == ("uint16", "bfloat16"):
            actual, found = np.array(actual.astype("uint32") << 16).view("float32"), "bfloat16"
        right = (found, actual.shape) == (dtype, low.shape)
        if right:
            actual = actual.astype(low.dtype)
            inside = (low <= actual) & (actual <= high)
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
