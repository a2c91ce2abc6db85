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
main () => (float[32,2] v16)
   <float[2,2] v13 =  {1,1,1,1}>
{
   v16 = DequantizeLinear <axis: int = 0, block_size: int = 16> (v15, v13)
}
"""


def load_model(arrays):
    model = onnx.parser.parse_model(MODEL)
    for name in ['v15']:
        model.graph.initializer.append(onnx.numpy_helper.from_array(arrays[name], name))
    return model


def load_inputs(arrays):
    return {}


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


import ml_dtypes

arrays = {
    'v15':
        np.array([[1, 15], [12, 5], [14, 4], [12, 7], [13, 2], [13, 11], [13, 15], [14, 10], [5, 5],
            [8, 2], [11, 14], [8, 6], [9, 11], [1, 13], [7, 8], [3, 15], [11, 9], [9, 6], [5, 15],
            [4, 3], [5, 13], [1, 8], [3, 11], [5, 6], [0, 2], [0, 3], [6, 9], [12, 15], [6, 1], [13,
            3], [5, 8], [15, 5]], "int64").astype(ml_dtypes.uint4),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.array([[0.9999995, 14.999992], [11.999994, 4.9999976], [13.999993, 3.999998],
            [11.999994, 6.9999967], [12.999994, 1.999999], [12.999994, 10.999994], [12.999994,
            14.999992], [13.999993, 9.999995], [4.9999976, 4.9999976], [7.999996, 1.999999],
            [10.999994, 13.999993], [7.999996, 5.999997], [8.999996, 10.999994], [0.9999995,
            12.999994], [6.9999967, 7.999996], [2.9999986, 14.999992], [10.999994, 8.999996],
            [8.999996, 5.999997], [4.9999976, 14.999992], [3.999998, 2.9999986], [4.9999976,
            12.999994], [0.9999995, 7.999996], [2.9999986, 10.999994], [4.9999976, 5.999997],
            [-1e-45, 1.999999], [-1e-45, 2.9999986], [5.999997, 8.999996], [11.999994, 14.999992],
            [5.999997, 0.9999995], [12.999994, 2.9999986], [4.9999976, 7.999996], [14.999992,
            4.9999976]], "float32"),
        np.array([[1.0000005, 15.000008], [12.000006, 5.0000024], [14.000007, 4.000002], [12.000006,
            7.0000033], [13.000006, 2.000001], [13.000006, 11.000006], [13.000006, 15.000008],
            [14.000007, 10.000005], [5.0000024, 5.0000024], [8.000004, 2.000001], [11.000006,
            14.000007], [8.000004, 6.000003], [9.000004, 11.000006], [1.0000005, 13.000006],
            [7.0000033, 8.000004], [3.0000014, 15.000008], [11.000006, 9.000004], [9.000004,
            6.000003], [5.0000024, 15.000008], [4.000002, 3.0000014], [5.0000024, 13.000006],
            [1.0000005, 8.000004], [3.0000014, 11.000006], [5.0000024, 6.000003], [1e-45, 2.000001],
            [1e-45, 3.0000014], [6.000003, 9.000004], [12.000006, 15.000008], [6.000003, 1.0000005],
            [13.000006, 3.0000014], [5.0000024, 8.000004], [15.000008, 5.0000024]], "float32")),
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
