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
main () => (float16[2, 2, 2] v1)
<
  float16[2, 2, 2] c0 = {0, 0, 0, 16896, 0, 0, 0, 18176},  # the bits of 0.0, 0.0, 0.0, 3.0, 0.0, 0.0, 0.0, 7.0
  float16[2, 2, 2] c1 = {0, 0, 0, 0, 0, 0, 0, 0}  # the bits of 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
>
{
  v0 = Mod <fmod = 1> (c0, c0)
  v1 = Einsum <equation = "abc,dba->cbd"> (v0, c1)
}
"""


def kept_inputs(model, names):
    """Older releases leave out the inputs that nothing reads."""
    kept = set().union(*(port.names for port in model.inputs))
    return [n for n, name in enumerate(names) if name in kept or len(model.inputs) == len(names)]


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


def build(stage=print):
    core, proto = ov.Core(), onnx.parser.parse_model(MODEL)
    stage("ONNX front end")
    model = core.read_model(proto.SerializeToString())
    places = kept_inputs(model, [x.name for x in proto.graph.input])
    infer = prepare(core, model, stage)

    def run(*inputs):
        outputs = infer([ov.Tensor(x, shared_memory=True) for n, x in enumerate(inputs) if n in places])
        return [y.data.copy() for y in outputs]

    return run


input_sets = [
    [
    ],
]
# For each output: its dtype, and the least and greatest values that rounding explains.
expected = [
    [
        ("float16", np.array([[[nan, nan], [nan, nan]], [[nan, nan], [-1e-07, -1e-07]]], "float16"),
        np.array([[[nan, nan], [nan, nan]], [[nan, nan], [1e-07, 1e-07]]], "float16")),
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
