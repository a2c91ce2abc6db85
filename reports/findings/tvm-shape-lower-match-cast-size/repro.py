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
    n0 = T.Var("n0", "int64")
    n1 = T.Var("n1", "int64")
    n2 = T.Var("n2", "int64")
    x0 = relax.Var("x0", relax.TensorType([n0], "uint16"))
    with bb.function("main", [x0]):
        with bb.dataflow():
            _ = bb.match_cast(relax.ShapeExpr([n0, 2 * n0]), relax.ShapeType([n1, n2]))
            v0 = bb.emit(R.full([3, (n2 + 2) // 3], relax.const(63, "uint16")))
            v1 = bb.match_cast(v0, relax.TensorType([3, (2 * n0 + 2) // 3], "uint16"))
            out = bb.emit_output(v1)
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
        return [out.numpy()]

    return run


input_sets = [
    [
        np.array([0], "uint16"),
    ],
]
# For each output: its dtype, and the least and greatest values that rounding explains.
expected = [
    [
        ("uint16", np.array([[63], [63], [63]], "uint16"),
        np.array([[63], [63], [63]], "uint16")),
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
