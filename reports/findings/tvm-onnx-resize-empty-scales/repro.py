"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx
import onnx

MODEL = """
<
   ir_version: 10,
   opset_import: ["" : 21]
>
main (float[1,1,1] x5) => (float[1,2,3] v9)
   <float[0] v8 =  {}, int64[3] v6 =  {1,2,3}>
{
   v9 = Resize (x5, "", v8, v6)
}
"""


def load_model(arrays):
    model = onnx.parser.parse_model(MODEL)
    return model


def load_inputs(arrays):
    return {'x5': arrays['x5'].copy()}


def plain(value):
    value = np.asarray(value)
    return value.dtype.name, value


def flat(value):
    """A shape, such as ONNX's Shape gives, is no tensor to TVM."""
    if isinstance(value, tvm.runtime.Tensor):
        return [value.numpy()]
    if isinstance(value, int | float):
        return [value]
    if type(value).__name__.startswith("Shape"):
        return [np.array(list(value), "int64")]
    return [leaf for part in value for leaf in flat(part)]


def run(arrays, stage=print):
    stage("from_onnx")
    mod, inputs = from_onnx(load_model(arrays)), list(load_inputs(arrays).values())
    inputs = [tvm.runtime.tensor(x) for x in inputs]
    target = tvm.target.Target("llvm")
    stage("compile")
    ex = tvm.compile(mod, target)
    main = relax.VirtualMachine(ex, tvm.cpu())["main"]
    stage("run")
    outputs = flat(main(*inputs))
    # A scalar may come back as a Python number, which has no dtype.
    for number, dtype in enumerate(['float32'][: len(outputs)]):
        if isinstance(outputs[number], int | float):
            outputs[number] = np.array(outputs[number], dtype)
    return {f"output {number}": plain(y) for number, y in enumerate(outputs)}


arrays = {
    'x5':
        np.array([[[1.0]]], "float32"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.array([[[0.9999995, 0.9999995, 0.9999995], [0.9999995, 0.9999995,
            0.9999995]]], "float32"),
        np.array([[[1.0000005, 1.0000005, 1.0000005], [1.0000005, 1.0000005, 1.0000005]]],
            "float32")),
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
