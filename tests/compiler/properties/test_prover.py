"""The prover claims nothing false, and proves what kernels need."""

import itertools
import math
from typing import NamedTuple

from hypothesis import given, settings
from hypothesis import strategies as st

from fuzzir.generate.intervals import interval_of
from fuzzir_compiler import ir
from fuzzir_compiler.ir import Index, ranges
from fuzzir_compiler.ir.symbolic import maximum, minimum
from indices import INDICES, POINTS, RANGES

I, J, N, M = map(ir.var, "ijnm")  # noqa: E741


class Parts(NamedTuple):
    """What a lemma is about, in a nest of `i` and `j`."""

    # Each is at least 0, and below its size.
    x: Index
    x_size: Index
    y: Index
    y_size: Index
    # Of any sign.
    signed: Index
    # Above 0, and the second a number above 1.
    divisor: Index
    c: int


# What is at least 0, and then the facts on which that rests.
LEMMAS = (
    # Products, also where a factor may have either sign.
    lambda p: [(p.x_size - 1 - p.x) * p.y],
    lambda p: [(p.x_size - 1 - p.x) * (p.y_size - 1 - p.y)],
    lambda p: [p.x_size * p.y_size - 1 - p.x * p.y],
    lambda p: [p.x * (p.y - p.c) + p.c * (p.x_size - 1)],
    lambda p: [p.x * (p.c - p.y) + p.x_size * p.y_size],
    lambda p: [(p.x_size - 1 - p.x) * p.x],
    lambda p: [(p.x_size - 1 - p.x) * p.y * N * M],
    lambda p: [(p.x_size + p.c) * p.x_size - (p.x + p.c) * (p.x // p.c)],
    lambda p: [(p.x - p.c) * (p.y // p.c) + p.y],
    lambda p: [p.y_size * (p.x_size + p.c) - (p.x + p.c) * (p.y % p.divisor)],
    lambda p: [(p.y // p.c) * (p.x_size - 1 - p.x) + p.x * (p.x // p.c)],
    # Quotients and remainders.
    lambda p: [p.signed - p.signed // p.c * p.c],
    lambda p: [p.signed // p.c * p.c + p.c - 1 - p.signed],
    lambda p: [p.signed - p.signed // p.divisor * p.divisor],
    lambda p: [p.signed // p.divisor * p.divisor + p.divisor - 1 - p.signed],
    lambda p: [p.signed % p.divisor],
    lambda p: [p.divisor - 1 - p.signed % p.divisor],
    lambda p: [p.x - p.x % p.divisor],
    lambda p: [p.x - p.x // p.divisor],
    lambda p: [(p.x_size - 1 - p.x) // p.divisor],
    lambda p: [(p.x_size - 1 - p.x) // p.c],
    lambda p: [(p.x_size - 1) // p.c - p.x // p.c],
    lambda p: [(p.x - p.c) // p.c + 1],
    lambda p: [(p.x - 1) // p.divisor + 1],
    lambda p: [-1 - (-1 - p.x) // p.divisor],
    lambda p: [(p.x + p.c) // p.c - 1],
    lambda p: [p.x_size - 1 - (p.x * p.c + p.y % p.c) // p.c],
    # The least and the greatest.
    lambda p: [maximum(p.signed, p.y) - p.signed],
    lambda p: [maximum(p.y, p.signed) - p.signed],
    lambda p: [p.signed - minimum(p.signed, p.y)],
    lambda p: [p.signed - minimum(p.y, p.signed)],
    lambda p: [minimum(p.x_size - 1 - p.x, p.y)],
    lambda p: [p.x_size + p.y_size - 2 - maximum(p.x, p.y)],
    lambda p: [maximum(p.signed, p.y) - minimum(p.signed, p.y)],
    lambda p: [minimum(p.x, p.y) + maximum(p.x, p.y) - p.x - p.y],
    lambda p: [p.x + p.y - minimum(p.x, p.y) - maximum(p.x, p.y)],
    lambda p: [maximum(p.signed, 0) + maximum(-p.signed, 0) - p.signed],
    lambda p: [minimum(p.x_size, p.c) - minimum(p.x, p.c)],
    lambda p: [maximum(p.x_size - p.c, 0) - maximum(p.x - p.c, 0)],
    lambda p: [2 * maximum(N * M, N * N) - N * M - N * N],
    lambda p: [N * M + M * M - 2 * minimum(N * M, M * M)],
    # Under conditions.
    lambda p: [p.signed, p.signed],
    lambda p: [p.signed // p.divisor, p.signed],
    lambda p: [p.signed - p.signed % p.divisor, p.signed],
    lambda p: [p.x - 1, p.c * p.x - 1],
    lambda p: [1 - p.x, 2 * p.c - 1 - p.c * p.x],
    lambda p: [J - p.c, J - I, I - p.c],
    lambda p: [N - 1 - J, I - J, N - 1 - I],
    lambda p: [M - 1 - J, M - 1 - p.c * I - J],
    lambda p: [(p.x - p.c) * p.y, p.x - p.c],
    # A loop that runs has steps, and what never runs owes nothing.
    lambda p: [p.x_size - 1],
    lambda p: [p.x_size * p.y_size - 1],
    lambda p: [-1 - M, p.x - p.x_size],
    lambda p: [-1 - M, -1 - p.x],
    lambda p: [-1 - M, p.x - p.c, p.c - 1 - p.x],
)
EXTENTS = (
    (5, 3),
    (1, 7),
    (4, 2),
    (N, 4),
    (6, M),
    (N, M),
    (N + 1, N),
    (2 * N, M + 2),
    (N * M, 2),
)


class Fit(NamedTuple):
    """The index is in `[0, size)` wherever the loops run."""

    at: Index
    size: Index


# From two that fit and a number above 1, another that does.
# These may also stand inside another.
INNER = (
    lambda a, b, c: Fit(a.size - 1 - a.at, a.size),
    lambda a, b, c: Fit(a.at * b.size + b.at, a.size * b.size),
    lambda a, b, c: Fit(a.at + b.at + 1, a.size + b.size),
    lambda a, b, c: Fit(a.at - b.at + b.size, a.size + b.size),
    lambda a, b, c: Fit(a.at * c + b.at % c, a.size * c),
    lambda a, b, c: Fit(a.at // c * c, a.size),
    lambda a, b, c: Fit(a.at // b.size, a.size),
    lambda a, b, c: Fit((a.at - c) % c, c),
    lambda a, b, c: Fit(a.at % c, a.size),
    lambda a, b, c: Fit((a.at - c) % b.size, b.size),
    lambda a, b, c: Fit(a.at % b.size, a.size),
    lambda a, b, c: Fit(minimum(a.at + c, a.size - 1), a.size),
    lambda a, b, c: Fit(maximum(a.at - c, 0), a.size),
    lambda a, b, c: Fit(minimum(a.at, b.at), b.size),
    lambda a, b, c: Fit(maximum(a.at, b.at), maximum(a.size, b.size)),
)
IDIOMS = (
    *INNER,
    lambda a, b, c: Fit(a.at // c, (a.size + c - 1) // c),
    lambda a, b, c: Fit((a.at * b.size + b.at) // b.size, a.size),
)


@st.composite
def loops_and_parts(draw):
    loops = tuple(zip("ij", draw(st.sampled_from(EXTENTS)), strict=True))
    (x, x_size), (y, y_size) = draw(st.permutations([(ir.var(n), size) for n, size in loops]))
    signed = draw(st.sampled_from([x - 2, 3 - x, x - y, N - x, 2 * x - y - 1]))
    divisor = draw(st.sampled_from([3, y_size, y + 1, M + 1]))
    return loops, Parts(x, x_size, y, y_size, signed, divisor, draw(st.sampled_from([2, 4])))


@given(loops_and_parts())
def test_it_proves_every_lemma(drawn):
    loops, parts = drawn
    for lemma in LEMMAS:
        claim, *facts = lemma(parts)
        assert ir.Ranges(loops, tuple(facts)).proves(claim), claim


@given(st.sampled_from([(3, 5), (N, 2), (N, M)]), st.sampled_from(INNER), st.integers(2, 4))
def test_it_follows_an_access_that_just_fits_and_no_further(sizes, inner, number):
    known = ir.Ranges(tuple(zip("ij", sizes, strict=True)))
    a, b = Fit(I, sizes[0]), Fit(J, sizes[1])
    for outer, first in itertools.product(IDIOMS, (a, inner(a, b, 3))):
        at, size = outer(first, b, number)
        assert known.proves_within(at, size), (at, size)
        assert not known.proves_within(at + size, size), (at, size)


@settings(max_examples=200)
@given(INDICES)
def test_it_knows_what_the_generators_intervals_do(pair):
    index, value = pair
    low, high = interval_of(index, dict(RANGES.loops))
    assert all(low <= value(point) <= high for point in POINTS)
    assert math.isinf(low) or RANGES.proves(index - int(low))
    assert math.isinf(high) or RANGES.proves(int(high) - index)


@settings(max_examples=200)
@given(INDICES)
def test_a_span_is_in_sizes_alone_and_holds_every_value(pair):
    index, value = pair
    if span := RANGES.span(index):
        assert ir.variables(*span) <= {"n"}
        for point in POINTS[::3]:
            first, last = ir.substitute_all(span, point)
            assert first <= value(point) <= last
    else:
        assert not all(map(math.isfinite, RANGES.interval(index)))


@given(INDICES, INDICES)
def test_sizes_compare_as_their_values_do(first, second):
    (a, value_of_a), (b, value_of_b) = first, second
    extremes = ranges.size_min(a, b), ranges.size_max(a, b)
    for point in POINTS[::7]:
        x, y = value_of_a(point), value_of_b(point)
        assert ir.substitute_all(extremes, point) == (min(x, y), max(x, y))
        assert x == y or not ranges.same_size(a, b)
