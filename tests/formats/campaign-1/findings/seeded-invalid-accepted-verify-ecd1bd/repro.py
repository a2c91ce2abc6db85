"""Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import fuzzir_compiler as compiler
from fuzzir_compiler.faults import rules_with

module = compiler.parse_module("""
@T.prim_func
def kernel0(out1: T.Buffer((1, 1, 1, 1), "float32")):
    tmp1 = T.alloc_buffer((1, 1, 1), "float32")
    for i0, i1 in T.grid(1, 1):
        for i2, k3 in T.grid(1, 1):
            with T.block("tmp1", spatial=[i0, i1, i2], reduce=[k3]):
                with T.init():
                    tmp1[i0, i1, i2 + 2] = T.float32(2.0)
                tmp1[i0, i1, i2 + 2] = T.float32(1.0)
        for i2, i3 in T.grid(1, 1):
            with T.block("out0", spatial=[i0, i1, i2, i3]):
                out1[i0, i1, i2, i3] = T.float32(1.0)


@R.function
def main():
    v0 = R.call_tir(kernel0, (), out=R.Tensor((1, 1, 1, 1), "float32"))
    return v0
""")
settings = dict(
    passes=[],
    options=compiler.Options(**{'llvm_opt': 0}),
    rules=rules_with(['layernorm-one-pass-variance', 'kernel-scratch-out-of-bounds']),  # Seeded faults.
)
input_sets = [
    [
    ],
]

try:
    executable = compiler.compile_module(module, **settings)
except compiler.DiagnosticError as error:
    print("refused, as it must be:", error)
    sys.exit(0)
print("expected a diagnostic, but the invalid module compiled", flush=True)
for inputs in input_sets:
    executable(*inputs, memory=compiler.GuardedMemory())
sys.exit(1)
