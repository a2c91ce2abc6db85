"""Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import fuzzir_compiler as compiler
from fuzzir_compiler.faults import rules_with

module = compiler.parse_module("""
@T.prim_func
def kernel1(out0: T.Buffer((6, 3, 1), "float64")):
    tmp0 = T.alloc_buffer((3, 4, 2), "float64")
    for i0 in range(6):
        for i1, i2 in T.grid(3, 1):
            with T.block("tmp0", spatial=[i0, i1, i2]):
                tmp0[i0, i1, i2] = T.float64(1.0)
        for i1, i2 in T.grid(3, 1):
            with T.block("out0", spatial=[i0, i1, i2]):
                out0[i0, i1, i2] = T.float64(1.0)


@R.function
def main():
    v0 = R.call_tir(kernel1, (), out=R.Tensor((6, 3, 1), "float64"))
    return v0
""")
settings = dict(
    passes=[],
    options=compiler.Options(**{'llvm_opt': 0, 'verify_each': True}),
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
