"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import tvm
from tvm import relax
from tvm.relax import op as R
from tvm.script import tirx as T


def body_of(write, sizes):
    """What `write` emits, as one expression in which those sizes are defined."""
    bb = relax.BlockBuilder()
    with bb.function("body", [relax.Var("sizes", relax.ShapeType(sizes))]):
        bb.emit_func_output(write(bb))
    return bb.get()["body"].body


def make_module():
    bb = relax.BlockBuilder()
    x0 = relax.Var("x0", relax.TensorType([], "bool"))
    x1 = relax.Var("x1", relax.TensorType([1], "int8"))
    x2 = relax.Var("x2", relax.TensorType([1], "int8"))
    x3 = relax.Var("x3", relax.TensorType([1], "int8"))
    x4 = relax.Var("x4", relax.TensorType([1, 1, 1, 1], "int8"))
    with bb.function("main", [x0, x1, x2, x3, x4]):
        def then0(bb):
            v0 = bb.emit(R.outer(x1, x2))
            v1 = bb.emit(R.matmul(v0, x3, out_dtype="int32"))
            return v1
        def otherwise1(bb):
            v2 = bb.emit(R.outer(x1, x2))
            v3 = bb.emit(R.matmul(v2, x3, out_dtype="int32"))
            return v3
        v4 = bb.emit(relax.If(x0, body_of(then0, []), body_of(otherwise1, [])))
        def then2(bb):
            v5 = bb.emit(R.nn.relu(x4))
            v6 = bb.emit(R.tile(v5, repeats=[1, 1, 1, 1]))
            return v6
        def otherwise3(bb):
            v7 = bb.emit(R.nn.relu(x4))
            v8 = bb.emit(R.tile(v7, repeats=[1, 1, 1, 1]))
            return v8
        v9 = bb.emit(relax.If(x0, body_of(then2, []), body_of(otherwise3, [])))
        with bb.dataflow():
            v10 = bb.emit(relax.Tuple([v4, v9]))
            out = bb.emit_output(v10)
        bb.emit_func_output(out)
    return bb.get()


def build(stage=print):
    stage("BlockBuilder")
    mod, target = make_module(), tvm.target.Target("llvm")
    relax.analysis.well_formed(mod)
    stage("compile")
    ex = tvm.compile(mod, target)
    main = relax.VirtualMachine(ex, tvm.cpu())["main"]

    def run(*inputs):
        stage("run")
        out = main(*map(tvm.runtime.tensor, inputs))
        return [out[0].numpy(), out[1].numpy()]

    return run


input_sets = [
    [
        np.array(True, "bool"),
        np.array([0], "int8"),
        np.array([0], "int8"),
        np.array([0], "int8"),
        np.array([[[[0]]]], "int8"),
    ],
]
# For each output: its dtype, and the least and greatest values that rounding explains.
expected = [
    [
        ("int32", np.array([0], "int32"),
        np.array([0], "int32")),
        ("int8", np.array([[[[0]]]], "int8"),
        np.array([[[[0]]]], "int8")),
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
