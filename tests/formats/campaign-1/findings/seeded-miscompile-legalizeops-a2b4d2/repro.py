"""Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import fuzzir_compiler as compiler
from fuzzir_compiler.faults import rules_with

module = compiler.parse_module("""
@R.function
def main(x0: R.Tensor((3,), "float16"), x1: R.Tensor((3,), "float16")):
    v0: R.Tensor((3,), "float16") = R.layer_norm(x0, weight=x1)
    return v0
""")
settings = dict(
    passes=['LegalizeOps'],
    options=compiler.Options(**{'llvm_opt': 0, 'verify_each': True}),
    rules=rules_with(['layernorm-one-pass-variance', 'kernel-scratch-out-of-bounds']),  # Seeded faults.
)
input_sets = [
    [
        np.array([133.0, 130.0, 135.0], "float16").reshape((3,)),
        np.array([0.0, 0.238037109375, 0.0], "float16").reshape((3,)),
    ],
]
# For each output: its dtype, and the least and the greatest right values.
bounds = [
    [
        ("float16", np.array([-0.0, -0.308837890625, -0.0], "float64").reshape((3,)), np.array([0.0, -0.308837890625, 0.0], "float64").reshape((3,))),
    ],
]


def flatten(result):
    return [x for part in result for x in flatten(part)] if isinstance(result, tuple) else [result]


def is_right(actual, dtype, low, high):
    if (actual.dtype, actual.shape) != (dtype, low.shape):
        return False
    inside = (low <= actual) & (actual <= high)
    if low.dtype.kind == "f":
        sign = np.signbit(actual)
        inside &= (sign == np.signbit(low)) | (sign == np.signbit(high))
        inside |= (np.isnan(actual) & np.isnan(low)) | ((low == -inf) & (high == inf))
    return inside.all()


executable = compiler.compile_module(module, **settings)
wrong = False
for inputs, outputs in zip(input_sets, bounds):
    memory = compiler.GuardedMemory()
    placed = [memory.place(x, "input") for x in inputs]
    results = flatten(executable(*placed, memory=memory))
    for number, (actual, (dtype, low, high)) in enumerate(zip(results, outputs, strict=True)):
        if not is_right(actual, dtype, low, high):
            wrong = True
            print(f"output {number} is", actual, "expected from", low, "to", high, sep="\n")
    if any(a.tobytes() != b.tobytes() for a, b in zip(inputs, placed)):
        wrong = True
        print("an input was overwritten")
sys.exit(1 if wrong else 0)
