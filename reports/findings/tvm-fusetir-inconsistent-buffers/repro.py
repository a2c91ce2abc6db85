"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import tvm
from tvm import relax
from tvm.relax import op as R
from tvm.script import tirx as T


@T.prim_func(private=True, s_tir=True)
def kernel0(b0: T.handle, b1: T.handle):
    s0 = T.int64()
    B0 = T.match_buffer(b0, [T.int64(1), T.int64(1), s0], "float64")
    B1 = T.match_buffer(b1, [T.int64(1), T.int64(1), s0], "float64")
    for i0 in range(T.int64(1)):
        for i1 in range(T.int64(1)):
            for i2 in range(s0):
                with T.sblock("block1"):
                    vi0, vi1, vi2 = T.axis.remap("SSS", [i0, i1, i2])
                    B1[vi0, vi1, vi2] = T.float64(1.0)


def make_module():
    bb = relax.BlockBuilder()
    kernel0_gv = bb.add_func(kernel0, "kernel0")
    x0 = relax.Var("x0", relax.TensorType([1, 1, 1], "float64"))
    with bb.function("main", [x0]):
        with bb.dataflow():
            v0 = bb.emit(R.call_tir(kernel0_gv, [x0], relax.TensorType([1, 1, 1], "float64")))
            v1 = bb.emit(R.permute_dims(v0, axes=[0, 1, 2]))
            out = bb.emit_output(v1)
        bb.emit_func_output(out)
    return bb.get()


def build(stage=print):
    stage("BlockBuilder")
    mod, target = make_module(), tvm.target.Target("llvm")
    relax.analysis.well_formed(mod)
    stage("compile")
    ex = tvm.compile(mod, target, relax_pipeline=relax.get_default_pipeline(target))
    main = relax.VirtualMachine(ex, tvm.cpu())["main"]

    def run(*inputs):
        stage("run")
        out = main(*map(tvm.runtime.tensor, inputs))
        return [out.numpy()]

    return run


input_sets = [
    [
        np.array([[[0.0]]], "float64"),
    ],
]
# For each output: its dtype, and the least and greatest values that rounding explains.
expected = [
    [
        ("float64", np.array([[[1.0]]], "float64"),
        np.array([[[1.0]]], "float64")),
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
