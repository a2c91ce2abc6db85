"""Interval arithmetic on an index, so that kernels keep in bounds without the compiler's prover.

A verifier must know at least this much.
"""

import math
from collections.abc import Mapping
from typing import TypeAlias

from fuzzir_compiler import ir
from fuzzir_compiler.ir.symbolic import Atom

# Whole numbers, or infinities.
Interval: TypeAlias = tuple[float, float]


def interval_of(index: ir.Index, extents: Mapping[str, ir.Index]) -> Interval:
    """Every divisor must be above 0 by its own interval. A variable with no extent is a size."""
    if isinstance(index, int):
        return index, index
    terms = []
    for monomial, coefficient in index.terms:
        corners: list[float] = [coefficient]
        for atom in monomial:
            ends = _of_atom(atom, extents)
            corners = [a * b if a and b else 0 for a in corners for b in ends]
        terms.append(corners)
    return sum(map(min, terms)), sum(map(max, terms))


def _of_atom(atom: Atom, extents: Mapping[str, ir.Index]) -> Interval:
    if atom.op == "var":
        extent = interval_of(extents[atom.text], extents)[1] if atom.text in extents else math.inf
        return 0, max(extent, 1) - 1
    left, right = interval_of(atom.left, extents), interval_of(atom.right, extents)
    if atom.op == "floormod":
        return 0, min(right[1] - 1, math.inf if left[0] < 0 else left[1])
    corners = [_at_corner(atom.op, a, b) for a in left for b in right]
    return min(corners), max(corners)


def _at_corner(op: str, a: float, b: float) -> float:
    if op != "floordiv":
        return min(a, b) if op == "min" else max(a, b)
    return a if math.isinf(a) else a // b
