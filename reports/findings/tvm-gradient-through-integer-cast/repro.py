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


def make_module(stage=print):
    bb = relax.BlockBuilder()
    x0 = relax.Var("x0", relax.TensorType([], "float64"))
    seed = relax.Var("seed", relax.TensorType([], "float64"))
    def loss0(bb):
        with bb.dataflow():
            v0 = bb.emit(R.astype(x0, "int32"))
            v1 = bb.emit(R.astype(v0, "float64"))
            v2 = bb.emit(R.sum(R.multiply(v1, seed)))
            out = bb.emit_output(v2)
        return out
    mod = tvm.IRModule({"loss": relax.Function([x0, seed], body_of(loss0, []))})
    stage("Gradient")
    mod = relax.transform.Gradient("loss", [x0])(mod)
    relax.analysis.well_formed(mod)
    stage("BlockBuilder")
    f0_adjoint = bb.add_func(mod["loss_adjoint"].without_attr("global_symbol"), "f0_adjoint")
    x0 = relax.Var("x0", relax.TensorType([], "float64"))
    x1 = relax.Var("x1", relax.TensorType([], "float64"))
    with bb.function("main", [x0, x1]):
        v0 = bb.emit(f0_adjoint(x0, x1)[1])
        out = v0
        bb.emit_func_output(out)
    return bb.get()


def build(stage=print):
    stage("BlockBuilder")
    mod, target = make_module(stage), tvm.target.Target("llvm")
    relax.analysis.well_formed(mod)
    stage("compile")
    ex = tvm.compile(mod, target)
    main = relax.VirtualMachine(ex, tvm.cpu())["main"]

    def run(*inputs):
        stage("run")
        out = main(*map(tvm.runtime.tensor, inputs))
        return [out[0].numpy()]

    return run


input_sets = [
    [
        np.array(0.0, "float64"),
        np.array(1.0, "float64"),
    ],
]
# For each output: its dtype, and the least and greatest values that rounding explains.
expected = [
    [
        ("float64", np.array(-0.0, "float64"),
        np.array(0.0, "float64")),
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
