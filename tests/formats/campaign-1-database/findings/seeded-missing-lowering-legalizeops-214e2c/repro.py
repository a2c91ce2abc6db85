"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import fuzzir_compiler as compiler
from fuzzir_compiler.faults import rules_with

module = compiler.parse_module("""
@R.function
def main(x0: R.Tensor((1,), "float64")):
    v0: R.Tensor((1,), "float64") = R.layer_norm(x0)
    return v0
""")
settings = dict(
    passes=['LegalizeOps'],
    options=compiler.Options(**{'llvm_opt': 0, 'verify_each': True}),
    rules=rules_with(['layernorm-has-no-lowering']),  # Seeded faults.
)


def flatten(result):
    return [x for part in result for x in flatten(part)] if isinstance(result, tuple) else [result]


def build():
    executable = compiler.compile_module(module, **settings)

    def run(*inputs):
        memory = compiler.GuardedMemory()
        placed = [memory.place(x, "input") for x in inputs]
        results = [np.array(x) for x in flatten(executable(*placed, memory=memory))]
        for x, after in zip(inputs, placed):
            x[...] = after
        return results

    return run


input_sets = [
    [
        np.array([0.0], "float64"),
    ],
]
# For each output: its dtype, and the least and greatest values that rounding explains.
expected = [
    [
        ("float64", np.array([-7.816e-321], "float64"),
        np.array([7.816e-321], "float64")),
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
