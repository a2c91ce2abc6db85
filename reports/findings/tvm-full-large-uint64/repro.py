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
    x0 = relax.Var("x0", relax.TensorType([], "uint64"))
    with bb.function("main", [x0]):
        with bb.dataflow():
            v0 = bb.emit(R.full_like(x0, relax.const(18446744073709551615, "uint64")))
            out = bb.emit_output(v0)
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
        np.array(0, "uint64"),
    ],
]
# For each output: its dtype, and the least and greatest values that rounding explains.
expected = [
    [
        ("uint64", np.array(18446744073709551615, "uint64"),
        np.array(18446744073709551615, "uint64")),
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
