"""Proofs about symbolic integers, for every size at once.

To prove `claim >= 0`, take its innermost atom, put in the bound that makes the claim smallest, and
go on with what is left. Bounds come from loop extents, from the conditions in force, and from what
floordiv and floormod mean. The method is sound and not complete: False means "not shown".
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import field
from typing import TypeAlias

from fuzzir_compiler.ir import symbolic
from fuzzir_compiler.ir.node import frozen
from fuzzir_compiler.ir.symbolic import Atom, Index, Sym

# Work allowed for one claim, and how many min or max atoms may be split into their two cases.
_STEPS = 600
_SPLITS = 5
# A chain of bounds that is longer than this is going round in circles.
_DEPTH = 24

# Either end is an int, or an infinity.
Interval: TypeAlias = tuple[float, float]


@frozen
class Ranges:
    """What is known at one point of a kernel.

    Each loop variable is in `[0, extent)`, each fact is at least 0, and every other variable is
    a size and so at least 0.
    """

    loops: tuple[tuple[str, Index], ...] = ()
    facts: tuple[Index, ...] = ()
    _variables: dict[str, Interval] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def given(self, *facts: Index) -> Ranges:
        return Ranges(self.loops, self.facts + facts)

    def proves(self, claim: Index) -> bool:
        """Whether `claim >= 0` holds wherever this point is reached."""
        return self.interval(claim)[0] >= 0 or _proves(self, claim)

    def proves_within(self, index: Index, size: Index) -> bool:
        if (symbolic.as_variable(index), size) in self.loops:
            return True
        low, high = self.interval(index)
        return (low >= 0 or _proves(self, index)) and (
            (isinstance(size, int) and high < size) or self.proves(size - 1 - index)
        )

    def interval(self, index: Index) -> Interval:
        """Numeric bounds from the loop extents alone."""
        if isinstance(index, int):
            return index, index
        if index.atom is not None:
            return self._atom_interval(index.atom)
        low: float = 0
        high: float = 0
        try:
            for monomial, coefficient in index.terms:
                term: Interval = (coefficient, coefficient)
                for atom in monomial:
                    term = _multiply(term, self._atom_interval(atom))
                low, high = low + term[0], high + term[1]
        except OverflowError:  # An infinity has met an integer that no float can hold.
            return -math.inf, math.inf
        return low, high

    def variable_interval(self, name: str) -> Interval:
        """Worked out once, since an extent may name outer loops, and theirs again."""
        if name not in self._variables:
            self._variables[name] = self.expand(name)
        return self._variables[name]

    def expand(self, name: str) -> Interval:
        """The interval of a variable, from those of the variables in its extent."""
        for variable, extent in self.loops:
            if variable == name:
                return 0, max(self.interval(extent)[1] - 1, 0)
        return 0, math.inf

    def span(self, index: Index) -> tuple[Index, Index] | None:
        """Bounds in terms of sizes alone, or None if none is found."""
        low, high = self._extreme(index, upper=False), self._extreme(index, upper=True)
        if low is not None and high is not None:
            return low, high
        least, most = self.interval(index)
        return None if is_infinite(least) or is_infinite(most) else (int(least), int(most))

    def _extreme(self, index: Index, *, upper: bool) -> Index | None:
        for variable, extent in reversed(self.loops):
            slope, rest = _factor_out(index, Atom(variable, "var"))
            if variable in symbolic.variables(slope, rest):
                return None
            rising = self.interval(slope)[0] >= 0
            if not rising and self.interval(slope)[1] > 0:
                return None
            index = rest + slope * (extent - 1) if rising == upper else rest
        return index

    def _atom_interval(self, atom: Atom) -> Interval:
        if atom.op == "var":
            return self.variable_interval(atom.text)
        (a, b), (c, d) = self.interval(atom.left), self.interval(atom.right)
        if atom.op == "min":
            return min(a, c), min(b, d)
        if atom.op == "max":
            return max(a, c), max(b, d)
        if c < 1:
            return -math.inf, math.inf
        if atom.op == "floormod":
            return 0, min(d - 1, b) if a >= 0 else d - 1
        return min(_floor(a, c), _floor(a, d)), max(_floor(b, c), _floor(b, d))


def size_min(a: Index, b: Index) -> Index:
    """`min` of two sizes, without the `min` where the order is known."""
    return a if Ranges().proves(b - a) else b if Ranges().proves(a - b) else symbolic.minimum(a, b)


def size_max(a: Index, b: Index) -> Index:
    return a if Ranges().proves(a - b) else b if Ranges().proves(b - a) else symbolic.maximum(a, b)


def same_size(a: Index, b: Index) -> bool:
    if a == b:
        return True
    gap = a - b
    return isinstance(gap, Sym) and Ranges().proves(gap) and Ranges().proves(-gap)


def is_infinite(end: float) -> bool:
    """`math.isinf` raises on an integer that no float can hold."""
    return abs(end) == math.inf


def _multiply(a: Interval, b: Interval) -> Interval:
    if b[0] >= 0 and a[0] == a[1] != 0:  # A coefficient, as nearly always.
        return (a[0] * b[0], a[0] * b[1]) if a[0] > 0 else (a[0] * b[1], a[0] * b[0])
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _floor(a: float, b: float) -> float:
    if is_infinite(a):
        return a
    return -(a < 0) if is_infinite(b) else a // b


@functools.lru_cache(maxsize=16384)
def _factor_out(index: Index, atom: Atom) -> tuple[Index, Index]:
    """`(slope, rest)` with `index == slope * atom + rest`."""
    slope, rest = [], []
    for monomial, coefficient in symbolic.terms_of(index):
        if atom in monomial:
            at = monomial.index(atom)
            slope.append((monomial[:at] + monomial[at + 1 :], coefficient))
        else:
            rest.append((monomial, coefficient))
    return symbolic.from_terms(slope), symbolic.from_terms(rest)


def _replace(index: Index, old: Atom, new: Index) -> Index:
    def rewrite(atom: Atom) -> Index:
        if atom == old:
            return new
        if atom.op == "var":
            return symbolic.from_atom(atom)
        left, right = _replace(atom.left, old, new), _replace(atom.right, old, new)
        return symbolic.OPERATIONS[atom.op](left, right)

    return symbolic.rewrite_atoms(index, rewrite)


@functools.lru_cache(maxsize=8192)
def _proves(ranges: Ranges, claim: Index, splits: int = _SPLITS) -> bool:
    if _Proof(ranges).holds(claim) or _Proof(ranges).is_unreachable():
        return True
    mentioned = symbolic.variables(claim)
    involved = [claim, *(e for v, e in ranges.loops if v in mentioned), *ranges.facts]
    choices = [a for index in involved for a in symbolic.atoms(index) if a.op in ("min", "max")]
    if not choices or not splits:
        return False
    atom = max(choices, key=lambda choice: len(choice.text))
    sign = 1 if atom.op == "max" else -1
    for chosen, other in ((atom.left, atom.right), (atom.right, atom.left)):
        case = Ranges(
            tuple((name, _replace(extent, atom, chosen)) for name, extent in ranges.loops),
            (*(_replace(fact, atom, chosen) for fact in ranges.facts), (chosen - other) * sign),
        )
        if not _proves(case, _replace(claim, atom, chosen), splits - 1):
            return False
    return True


class _Proof:
    """One search, with its budget."""

    def __init__(self, ranges: Ranges) -> None:
        self._ranges = ranges
        self._depths = {name: depth for depth, (name, _) in enumerate(ranges.loops, 1)}
        self._extents = dict(ranges.loops)
        self._facts = (*ranges.facts, *(extent - 1 for _, extent in ranges.loops))
        self._steps = _STEPS
        self._depth = 0
        self._known: dict[Index, bool] = {}

    def is_unreachable(self) -> bool:
        return any(self.holds(-fact - 1) for fact in self._facts)

    def holds(self, claim: Index) -> bool:
        if isinstance(claim, int):
            return claim >= 0
        if claim not in self._known:
            self._known[claim] = False  # A claim may not rest on itself.
            self._steps -= 1
            self._depth += 1
            self._known[claim] = (
                self._steps > 0
                and self._depth < _DEPTH
                and (
                    self._ranges.interval(claim)[0] >= 0
                    or claim in self._facts
                    or self._eliminate(claim)
                    or self._is_factor_of_trip_count(claim + 1)
                )
            )
            self._depth -= 1
        return self._known[claim]

    def _is_factor_of_trip_count(self, size: Index) -> bool:
        """The loops run, so no factor of the product of their extents is 0."""
        if not self._depths.keys().isdisjoint(symbolic.variables(size)):
            return False
        trips = symbolic.product(self._extents.values())
        return symbolic.divide_exactly(trips, size) is not None and self.holds(size)

    def _innermost(self, index: Sym) -> Atom:
        def order(atom: Atom) -> tuple[int, bool, int, str]:
            names = symbolic.variables(atom.left, atom.right) if atom.op != "var" else {atom.text}
            depth = max((self._depths.get(name, 0) for name in names), default=0)
            return depth, atom.op != "var", len(atom.text), atom.text

        return max((atom for monomial, _ in index.terms for atom in monomial), key=order)

    def _eliminate(self, claim: Sym) -> bool:
        atom = self._innermost(claim)
        slope, rest = _factor_out(claim, atom)

        def holds_at(*, upper: bool) -> bool:
            # For integers and scale >= 1, x >= 0 exactly when scale * x + scale - 1 >= 0.
            if any(
                self.holds(slope * bound + scale * rest + scale - 1)
                for scale, bound in self._bounds(atom, upper=upper)
            ):
                return True
            return atom.op in ("min", "max") and all(
                self.holds(slope * side + rest) for side in (atom.left, atom.right)
            )

        if self.holds(slope):
            return holds_at(upper=False)
        if self.holds(-slope):
            return holds_at(upper=True)
        return holds_at(upper=False) and holds_at(upper=True)

    def _bounds(self, atom: Atom, *, upper: bool) -> Iterator[tuple[Index, Index]]:
        """Pairs `(scale, bound)`: `scale * atom` is at most, or at least, `bound`."""
        for fact in self._facts:
            if isinstance(fact, Sym) and self._innermost(fact) == atom:
                slope, rest = _factor_out(fact, atom)
                if isinstance(slope, int) and (slope < 0) == upper:
                    yield abs(slope), rest if upper else -rest
        left, right = atom.left, atom.right
        if atom.op == "var":
            if upper and atom.text in self._extents:
                yield 1, self._extents[atom.text] - 1
        elif atom.op in ("min", "max"):
            if upper == (atom.op == "min"):
                yield from ((1, left), (1, right))
        elif self.holds(right - 1):
            if atom.op == "floordiv":
                yield right, left if upper else left - right + 1
                if not upper and self.holds(left):
                    yield 1, 0
            else:
                yield 1, right - 1 if upper else 0
                if upper and self.holds(left):
                    yield 1, left
        end = self._ranges.interval(symbolic.from_atom(atom))[upper]
        if not is_infinite(end):
            yield 1, int(end)
