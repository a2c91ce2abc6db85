"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import jax
import jax.numpy as jnp
from jax import lax

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")


def main(x0):
    v0 = jnp.exp(x0)
    return v0 - x0


def build(stage=print):
    def compile_for(main, *types):
        stage("trace")
        jitted = jax.jit(main)
        lowered = jitted.lower(*(jax.ShapeDtypeStruct(*each) for each in types))
        stage("compile")
        return lowered.compile()

    compiled = compile_for(main, ((), 'float32'))

    def run(*inputs):
        stage("run")
        outputs = compiled(*inputs)
        return [np.asarray(y) for y in jax.tree.leaves(outputs)]

    return run


input_sets = [
    [
        np.array(inf, "float32"),
    ],
]
# For each output: its dtype, and the least and greatest values that rounding explains.
expected = [
    [
        ("float32", np.array(nan, "float32"),
        np.array(nan, "float32")),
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
