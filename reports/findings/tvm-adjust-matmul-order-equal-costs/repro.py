"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import tvm
from tvm import relax
from tvm.relax import op as R
from tvm.script import tirx as T


def make_module():
    bb = relax.BlockBuilder()
    x0 = relax.Var("x0", relax.TensorType([1], "float32"))
    x1 = relax.Var("x1", relax.TensorType([1, 1], "float32"))
    x2 = relax.Var("x2", relax.TensorType([1], "float32"))
    with bb.function("main", [x0, x1, x2]):
        with bb.dataflow():
            v0 = bb.emit(R.matmul(x0, x1))
            v1 = bb.emit(R.matmul(v0, x2))
            out = bb.emit_output(v1)
        bb.emit_func_output(out)
    return bb.get()


def build(stage=print):
    stage("BlockBuilder")
    mod, target = make_module(), tvm.target.Target("llvm")
    relax.analysis.well_formed(mod)
    stage("AdjustMatmulOrder")
    mod = relax.transform.AdjustMatmulOrder()(mod)
    relax.analysis.well_formed(mod)
    stage("compile")
    ex = tvm.compile(mod, target)
    main = relax.VirtualMachine(ex, tvm.cpu())["main"]

    def run(*inputs):
        stage("run")
        out = main(*map(tvm.runtime.tensor, inputs))
        return [out.numpy()]

    return run


input_sets = [
    [
        np.array([0.0], "float32"),
        np.array([[0.0]], "float32"),
        np.array([0.0], "float32"),
    ],
]
# For each output: its dtype, and the least and greatest values that rounding explains.
expected = [
    [
        ("float32", np.array(-0.0, "float32"),
        np.array(0.0, "float32")),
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
