"""Random indices, and the points at which to enumerate them."""

import itertools

from hypothesis import strategies as st

from fuzzir_compiler import ir
from fuzzir_compiler.ir import symbolic

i, j, n = map(ir.var, "ijn")

# Each expression comes with a plain function that gives its value.
LEAVES = st.integers(-6, 6).map(lambda c: (c, lambda v: c)) | st.sampled_from("ijn").map(
    lambda name: (ir.var(name), lambda v: v[name])
)


def _grow(children):
    def binary(build, compute):
        return st.tuples(children, children).map(
            lambda ab: (build(ab[0][0], ab[1][0]), lambda v: compute(ab[0][1](v), ab[1][1](v)))
        )

    def by_constant(op):
        return st.tuples(children, st.integers(1, 8)).map(
            lambda ac: (op(ac[0][0], ac[1]), lambda v: op(ac[0][1](v), ac[1]))
        )

    plain = (lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b)
    return st.one_of(
        *(binary(op, op) for op in plain),
        *map(by_constant, (lambda a, c: a // c, lambda a, c: a % c, lambda a, c: a * c)),
        binary(symbolic.minimum, min),
        binary(symbolic.maximum, max),
    )


INDICES = st.recursive(LEAVES, _grow, max_leaves=7)
RANGES = ir.Ranges((("i", n), ("j", 4)))
POINTS = [
    {"n": size, "i": a, "j": b}
    for size in range(7)
    for a, b in itertools.product(range(size), range(4))
]
