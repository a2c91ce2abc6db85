"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import iree.compiler
import iree.runtime
from torch_mlir import fx
from torch_mlir.extras.fx_decomp_util import get_decomposition_table
import torch


class Model(torch.nn.Module):
    def forward(self, x0, x1, x2):
        v0 = x0 * x2
        v1 = v0 @ x1
        return (v1,)


FLAGS = [
    "--iree-llvmcpu-target-cpu=generic",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-opt-data-tiling",
    "--mlir-disable-threading",
]


def export(example, stage):
    stage("torch.export")
    program = torch.export.export(Model(), example)
    return program.run_decompositions(get_decomposition_table())


def to_mlir(program, stage):
    stage("torch-mlir")
    return fx.export_and_import(program, output_type="torch", decomposition_table={})


def load(program, stage):
    mlir = str(to_mlir(program, stage))
    stage("iree-compile")
    vmfb = iree.compiler.compile_str(mlir, target_backends=["llvm-cpu"], extra_args=FLAGS)
    return iree.runtime.load_vm_flatbuffer(vmfb, driver="local-sync").main


def build(stage=print):
    example = (torch.zeros((1,), dtype=torch.float32), torch.zeros((1, 2), dtype=torch.float32), torch.zeros((), dtype=torch.float32))
    program = export(example, stage)
    main = load(program, stage)

    def run(*inputs):
        stage("run")
        y0 = main(*inputs)
        return [y0.to_host()]

    return run


input_sets = [
    [
        np.array([0.0], "float32"),
        np.array([[0.0, 0.0]], "float32"),
        np.array(0.0, "float32"),
    ],
]
# For each output: its dtype, and the least and greatest values that rounding explains.
expected = [
    [
        ("float32", np.array([-7.523164e-37, -7.523164e-37], "float32"),
        np.array([7.523164e-37, 7.523164e-37], "float32")),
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
