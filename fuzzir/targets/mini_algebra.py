"""Holds what the mini compiler knows of indices against a list of all their values.

Passes check their own work with the same proofs, so a wrong bound seldom reaches a result.
"""

import zlib
from collections.abc import Iterator, Mapping

import numpy as np

from fuzzir.generate.draw import Draw, SeededDraw
from fuzzir.generate.nests import Nest, draw_nest
from fuzzir.generate.terms import Term, as_index, as_text, draw_term, value_of
from fuzzir_compiler import ir
from fuzzir_compiler.ir import ranges, symbolic
from fuzzir_oracles.outcome import Failure, Kind
from fuzzir_oracles.reference.sizes import index_value

_INDICES, _PAIRS = 8, 3
_SIZES = {"n": np.arange(7).repeat(7), "m": np.tile(np.arange(7), 7)}


def check_algebra(module: ir.Module, stage: str) -> Failure | None:
    """The module only seeds what is drawn."""
    draw = SeededDraw(zlib.crc32(ir.format_module(module).encode()))
    problem = _problem(draw) or _problem(draw)
    return Failure(Kind.WRONG_VALUE, problem, stage) if problem else None


def _problem(draw: Draw) -> str:
    nest = draw_nest(draw)
    loops = tuple((name, as_index(extent)) for name, extent in nest.loops)
    known = ir.Ranges(loops, tuple(map(as_index, nest.guards)))
    for _ in range(_INDICES if nest.points["i"].size else 0):
        term = _draw_index(draw, nest)
        for problem in _wrong_bounds(known, term, nest.points):
            return f"{problem}\n{as_text(term)} in {known}"
    for _ in range(_PAIRS):
        a, b = (draw_term(draw, list(_SIZES), (), draw.integer(0, 2)) for _ in range(2))
        b = draw.choice((b, b, ("+", a, b), ("+", a, 1), ("max", a, 0), ("-", a, ("%", b, 2))))
        for problem in _wrong_sizes(*draw.shuffled((a, b))):
            return f"{problem}\n{as_text(a)} and {as_text(b)}"
    return ""


def _draw_index(draw: Draw, nest: Nest) -> Term:
    if draw.chance(0.65):
        return draw_term(draw, nest.names, nest.divisors, draw.integer(1, 3))
    # Strides as in a row-major offset, which may also run backwards.
    term: Term = draw.integer(-2, 2)
    for name, _ in nest.loops:
        stride: Term = draw.choice((1, 2, -1, -3))
        for factor in draw.some([*nest.sizes, "i"], 0.4) if draw.chance(0.6) else ():
            stride = "*", stride, ("-", factor, draw.choice((0, 0, 2)))
        term = "+", term, ("*", name, stride)
    return term


def _wrong_bounds(known: ir.Ranges, term: Term, points: Mapping[str, ir.Array]) -> Iterator[str]:
    index, values = as_index(term), np.asarray(value_of(term, points))
    low, high = known.interval(index)
    if not low <= values.min() <= values.max() <= high:
        yield "an interval leaves out a value"
    if span := known.span(index):
        if ir.variables(*span) & dict(known.loops).keys() or not all(map(_is_normal, span)):
            yield "a span is no plain size"
        first, last = (index_value(end, points) for end in span)
        if np.any(values < first) or np.any(values > last):
            yield "a span leaves out a value"
    elif np.isfinite((low, high)).all():
        yield "an index has an interval and no span"


def _wrong_sizes(first: Term, second: Term) -> Iterator[str]:
    a, b = as_index(first), as_index(second)
    x, y = value_of(first, _SIZES), value_of(second, _SIZES)
    for name, made, right in (
        ("lesser", ranges.size_min(a, b), np.minimum(x, y)),
        ("greater", ranges.size_max(a, b), np.maximum(x, y)),
    ):
        if np.any(index_value(made, _SIZES) != right):
            yield f"the {name} of two sizes is wrong"
    if ranges.same_size(a, b) and np.any(x != y):
        yield "two sizes that differ are taken for the same"
    if b != 0 and symbolic.divide_exactly(a * b, b) != a:
        yield "a product cannot be divided by its factor"
    if (quotient := symbolic.divide_exactly(a, b)) is not None and quotient * b != a:
        yield "an exact quotient is wrong"
    if (a + b) * (a - b) != a * a - b * b or 6 * a // 3 != 2 * a or a % 1 != 0:
        yield "equal polynomials differ"


def _is_normal(index: ir.Index) -> bool:
    """Equal polynomials must be one object."""
    return symbolic.rewrite_atoms(index, symbolic.from_atom) == index
