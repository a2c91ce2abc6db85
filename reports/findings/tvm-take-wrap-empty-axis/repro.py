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
    left = relax.Var("left", relax.TensorType([], "int64"))
    x0 = relax.Var("x0", relax.TupleType([relax.TensorType([], "int64"), relax.TensorType([0], "int64")]))
    x1 = relax.Var("x1", relax.TensorType([0, 0], "int64"))
    f0_loop = bb.add_func(relax.Function.create_empty([left, x0, x1], relax.TupleType([relax.TensorType([], "int64"), relax.TensorType([0], "int64")])), "f0_loop")
    def loop0(bb):
        def then1(bb):
            v0 = bb.emit(x0[0])
            v1 = bb.emit(R.take(x1, v0, axis=0, mode="wrap"))
            v2 = relax.const(np.array(0, "int64"), "int64")
            v3 = bb.emit(relax.Tuple([v2, v1]))
            v4 = bb.emit(f0_loop(R.subtract(left, relax.const(1, "int64")), v3, x1))
            return v4
        v5 = bb.emit(relax.If(R.greater(left, relax.const(0, "int64")), body_of(then1, []), x0))
        return v5
    bb.update_func(f0_loop, relax.Function([left, x0, x1], body_of(loop0, []), relax.TupleType([relax.TensorType([], "int64"), relax.TensorType([0], "int64")])))
    x0 = relax.Var("x0", relax.TensorType([0], "int64"))
    x1 = relax.Var("x1", relax.TensorType([0, 0], "int64"))
    x2 = relax.Var("x2", relax.TensorType([], "int64"))
    with bb.function("main", [x0, x1, x2]):
        with bb.dataflow():
            v0 = bb.emit(relax.Tuple([x2, x0]))
            v1 = bb.emit(f0_loop(relax.const(0, "int64"), v0, x1))
            out = bb.emit_output(v1)
        bb.emit_func_output(out)
    return bb.get()


def build(stage=print):
    stage("BlockBuilder")
    mod, target = make_module(), tvm.target.Target("llvm")
    relax.analysis.well_formed(mod)
    stage("compile")
    ex = tvm.compile(mod, target)
    main = relax.VirtualMachine(ex, tvm.cpu(), memory_cfg="naive")["main"]

    def run(*inputs):
        stage("run")
        mallopt = getattr(__import__("ctypes").CDLL(None), "mallopt", lambda *_: 0)
        mallopt(-6, 0xBC)  # M_PERTURB: glibc fills fresh memory, so unwritten elements show.
        out = main(*map(tvm.runtime.tensor, inputs))
        mallopt(-6, 0)
        return [out[0].numpy(), out[1].numpy()]

    return run


input_sets = [
    [
        np.zeros((0,), "int64"),
        np.zeros((0, 0), "int64"),
        np.array(0, "int64"),
    ],
]
# For each output: its dtype, and the least and greatest values that rounding explains.
expected = [
    [
        ("int64", np.array(0, "int64"),
        np.array(0, "int64")),
        ("int64", np.zeros((0,), "int64"),
        np.zeros((0,), "int64")),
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
