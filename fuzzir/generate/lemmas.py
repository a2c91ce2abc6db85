"""Inequalities that the verifier must be able to prove, each as a divisor that must be positive.

It is asked about many. The kernel holds one that it cannot prove, or else any few.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fuzzir.generate.draw import Draw
from fuzzir.generate.graph import Graph
from fuzzir.generate.intervals import interval_of
from fuzzir.generate.terms import Term, as_index, draw_term
from fuzzir_compiler import ir
from fuzzir_compiler.ir import Index
from fuzzir_compiler.ir.symbolic import maximum, minimum

_RANDOM, _KEPT = 40, 3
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
Lemma = Callable[[Parts], Sequence[Index]]
LEMMAS: Sequence[Lemma] = (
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
EXTENTS: Sequence[tuple[Index, Index]] = (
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


@functools.cache
def all_parts(extents: tuple[Index, Index]) -> list[Parts]:
    """Few enough that a test can ask about each."""
    loops = (I, extents[0]), (J, extents[1])
    return [
        Parts(x, x_size, y, y_size, signed, divisor, c)
        for (x, x_size), (y, y_size) in (loops, loops[::-1])
        for signed in (x - 2, 3 - x, x - y, N - x, 2 * x - y - 1)
        for divisor in (3, y_size, y + 1, M + 1)
        for c in (2, 4)
    ]


def add_lemma_kernel(graph: Graph) -> None:
    draw = graph.draw
    loops = tuple(zip("ij", extents := draw.choice(EXTENTS), strict=True))
    parts = all_parts(extents)
    asked = [lemma(draw.choice(parts)) for lemma in LEMMAS]
    asked = draw.shuffled([*asked, *_by_intervals(draw, loops)])
    unproved = [each for each in asked if not _is_proved(loops, *each)]
    out = ir.Buffer("out", (), "int64")
    total: ir.Expr = out[()]
    for claim, *facts in unproved[:1] or asked[:_KEPT]:
        term: ir.Expr = ir.IndexValue(1000 // (claim + 1))
        for fact in facts:
            holds = ir.prim("greater_equal", ir.IndexValue(fact), ir.IndexValue(0))
            term = ir.Select(holds, term, ir.literal(0, out.dtype))
        total += term
    start, step = (ir.Store(out.name, (), each) for each in (ir.literal(0, out.dtype), total))
    body = ir.loop_nest(loops, ir.Block(out.name, (), ("i", "j"), (start,), (step,)))
    kernel = ir.Kernel("lemmas", (out,), (), body, ("n", "m"))
    graph.add_kernel_call(kernel, (), out.type, (draw.integer(1, 3), draw.integer(1, 3)))


def _by_intervals(draw: Draw, loops: ir.Loops) -> Iterator[Sequence[Index]]:
    """Random indices, each moved until interval arithmetic only just shows it to be at least 0."""
    divisors: list[Term] = [("+", name, 1) for name in "ijn"]
    for _ in range(_RANDOM):
        index = as_index(draw_term(draw, "iijjn", divisors, draw.integer(1, 4)))
        low, high = interval_of(index, dict(loops))
        if math.isfinite(low):
            yield [index - int(low)]
        if math.isfinite(high):
            yield [int(high) - index]


def _is_proved(loops: ir.Loops, claim: Index, *facts: Index) -> bool:
    try:
        return ir.Ranges(loops, facts).proves(claim)
    except Exception:  # The compiler will show it.
        return False
