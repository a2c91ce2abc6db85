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
main (float[32] x0, float[32] v15) => (float[?,?,?] v88)
   <int64 c43 =  {32}, int64 c48 =  {-1}, int64 c51 =  {8}, int64 c58 =  {4}, int64[1] c60 =  {0}, bool v20 =  {0}>
{
   v88 = If (v20) <then_branch: graph = body () => (float[?,?,?] v24)
      <int64[3] c1 =  {1,4,8}>
{
      v24 = Reshape (v15, c1)
   }, else_branch: graph = body () => (float[?,?,?] v87)
      <int64[1] c53 =  {0}, int64 c55 =  {0}>
{
      v42 = Shape (x0)
      v44 = Div (v42, c43)
      v49 = Shape (v15)
      v50 = Gather (v49, c48)
      v52 = Div (v50, c51)
      v54 = Unsqueeze (v52, c53)
      v56 = Shape (v15)
      v57 = Gather (v56, c55)
      v59 = Div (v57, c58)
      v61 = Unsqueeze (v59, c60)
      v65 = Concat <axis: int = 0> (v44, v54, v61)
      v66 = Reshape (v15, v65)
      v87 = Identity (v66)
   }>
}
"""


def load_model(arrays):
    model = onnx.parser.parse_model(MODEL)
    return model


def load_inputs(arrays):
    return {'x0': arrays['x0'].copy(), 'v15': arrays['v15'].copy()}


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
    'x0':
        np.array([1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0,
            1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0],
            "float32"),
    'v15':
        np.array([1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0,
            1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0],
            "float32"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.array([[[0.9999995, 0.9999995, 0.9999995, 0.9999995, 0.9999995, 0.9999995,
            0.9999995, 0.9999995], [0.9999995, 0.9999995, 0.9999995, 0.9999995, 0.9999995,
            0.9999995, 0.9999995, 0.9999995], [0.9999995, 0.9999995, 0.9999995, 0.9999995,
            0.9999995, 0.9999995, 0.9999995, 0.9999995], [0.9999995, 0.9999995, 0.9999995,
            0.9999995, 0.9999995, 0.9999995, 0.9999995, 0.9999995]]], "float32"),
        np.array([[[1.0000005, 1.0000005, 1.0000005, 1.0000005, 1.0000005, 1.0000005, 1.0000005,
            1.0000005], [1.0000005, 1.0000005, 1.0000005, 1.0000005, 1.0000005, 1.0000005,
            1.0000005, 1.0000005], [1.0000005, 1.0000005, 1.0000005, 1.0000005, 1.0000005,
            1.0000005, 1.0000005, 1.0000005], [1.0000005, 1.0000005, 1.0000005, 1.0000005,
            1.0000005, 1.0000005, 1.0000005, 1.0000005]]], "float32")),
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
