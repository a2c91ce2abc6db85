"""Symbolic integers, for tensor sizes and kernel indices alike.

A `Sym` is a polynomial in normal form, so `n + n == 2 * n`. Its atoms are variables and the four
operations that are not polynomial: floordiv, floormod, min and max. A constant is a plain `int`.
Nothing here knows a variable's range; see `ranges.py` for that.
"""

from __future__ import annotations

import functools
import math
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from fuzzir_compiler.ir.errors import DiagnosticError

_MAX_PRODUCT = 2**14


class Atom(NamedTuple):
    """A variable (`op == "var"`) or an operation. Atoms sort by their text."""

    text: str
    op: str
    left: Index = 0
    right: Index = 0


Monomial: TypeAlias = tuple[Atom, ...]
Term: TypeAlias = tuple[Monomial, int]

# Every `Sym` in use, so that an equal one is never made.
_ALIVE: weakref.WeakValueDictionary[tuple[Term, ...], Sym] = weakref.WeakValueDictionary()
_ALIVE_LOCK = threading.RLock()
# Kernels have the same few loop variables and sizes, so the same arithmetic comes up again.
_remembered = functools.lru_cache(maxsize=16384, typed=True)


class Sym:
    """An immutable polynomial that is not constant. Make one with `var` and arithmetic.

    Equal polynomials are one object, so comparing and hashing them costs no more than a pointer.
    """

    __slots__ = ("__weakref__", "_text", "atom", "name", "terms", "variables")

    terms: tuple[Term, ...]
    variables: frozenset[str]
    # `atom` is set if the whole polynomial is one atom, and `name` if that is a variable.
    atom: Atom | None
    name: str | None
    _text: str

    def __new__(cls, terms: tuple[Term, ...]) -> Sym:
        if (known := _ALIVE.get(terms)) is not None:
            return known
        self = super().__new__(cls)
        self.terms, self._text = terms, ""
        names: set[str] = set()
        for monomial, _ in terms:
            for atom in monomial:
                if atom.op == "var":
                    names.add(atom.text)
                else:
                    names |= variables(atom.left, atom.right)
        self.variables = frozenset(names)
        monomial, coefficient = terms[0]
        self.atom = monomial[0] if len(terms) == len(monomial) == coefficient == 1 else None
        self.name = self.atom.text if self.atom and self.atom.op == "var" else None
        with _ALIVE_LOCK:
            return _ALIVE.setdefault(terms, self)

    def __reduce__(self) -> tuple[type[Sym], tuple[tuple[Term, ...]]]:
        return Sym, (self.terms,)

    def __repr__(self) -> str:
        if not self._text:
            self._text = _format_terms(self.terms)
        return self._text

    def evaluate(self, values: Mapping[str, Index]) -> int:
        result = substitute(self, values)
        if not isinstance(result, int):
            raise ValueError(f"{self} has no value at {dict(values)}")
        return result

    def __add__(self, other: Index) -> Index:
        return _sum(self, other)

    __radd__ = __add__

    def __neg__(self) -> Index:
        return _product(self, -1)

    def __sub__(self, other: Index) -> Index:
        return _sum(self, -other)

    def __rsub__(self, other: Index) -> Index:
        return -self + other

    def __mul__(self, other: Index) -> Index:
        return _product(self, other)

    __rmul__ = __mul__

    def __floordiv__(self, other: Index) -> Index:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Index) -> Index:
        return floordiv(other, self)

    def __mod__(self, other: Index) -> Index:
        return floormod(self, other)

    def __rmod__(self, other: Index) -> Index:
        return floormod(other, self)


Index: TypeAlias = int | Sym
Shape: TypeAlias = tuple[Index, ...]


@_remembered
def _sum(a: Sym, b: Index) -> Index:
    return from_terms(a.terms + terms_of(b)) if b != 0 else a


@_remembered
def _product(a: Sym, b: Index) -> Index:
    if isinstance(b, int):
        return Sym(tuple([(m, c * b) for m, c in a.terms])) if b else 0
    if len(a.terms) * len(b.terms) > _MAX_PRODUCT:
        raise DiagnosticError(f"a product of sizes expands past {_MAX_PRODUCT} terms")
    return from_terms((tuple(sorted(m + n)), c * d) for m, c in a.terms for n, d in b.terms)


@_remembered
def var(name: str) -> Sym:
    return from_atom(Atom(name, "var"))


@_remembered
def from_atom(atom: Atom) -> Sym:
    return Sym((((atom,), 1),))


def from_terms(terms: Iterable[Term]) -> Index:
    summed: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        summed[monomial] = summed.get(monomial, 0) + coefficient
    kept = sorted([term for term in summed.items() if term[1]])
    if not kept:
        return 0
    if len(kept) == 1 and not kept[0][0]:
        return kept[0][1]
    return Sym(tuple(kept))


def terms_of(index: Index) -> tuple[Term, ...]:
    if isinstance(index, Sym):
        return index.terms
    return (((), index),) if index else ()


def variables(*indices: Index) -> frozenset[str]:
    found: frozenset[str] = frozenset()
    for index in indices:
        if isinstance(index, Sym):
            found = found | index.variables if found else index.variables
    return found


@_remembered
def fits_in_64_bits(index: Index) -> bool:
    """Whether every number that is written in it does. A term's sign is written apart."""
    if isinstance(index, int):
        return -(2**63) <= index < 2**63
    return all(
        abs(coefficient) < 2**63
        and all(a.op == "var" or all(map(fits_in_64_bits, (a.left, a.right))) for a in monomial)
        for monomial, coefficient in index.terms
    )


def as_atom(index: Index) -> Atom | None:
    """The atom, if `index` is one atom and nothing more."""
    return index.atom if isinstance(index, Sym) else None


def as_variable(index: Index) -> str | None:
    return index.name if isinstance(index, Sym) else None


def atoms(index: Index) -> Iterator[Atom]:
    """Every atom, nested ones too, outer before inner."""
    for monomial, _ in terms_of(index):
        for atom in monomial:
            yield atom
            yield from atoms(atom.left)
            yield from atoms(atom.right)


def product(factors: Iterable[Index]) -> Index:
    result: Index = 1
    for factor in factors:
        result = factor if result == 1 else result * factor
    return result


@_remembered
def floordiv(a: Index, b: Index) -> Index:
    if isinstance(b, int) and b:
        if isinstance(a, int):
            return a // b
        common = math.gcd(b, *(coefficient for _, coefficient in a.terms))
        if common > 1:
            a, b = from_terms((m, c // common) for m, c in a.terms), b // common
        if b == 1:
            return a
    return from_atom(Atom(f"{_grouped(a)} // {_grouped(b)}", "floordiv", a, b))


@_remembered
def floormod(a: Index, b: Index) -> Index:
    if isinstance(a, int) and isinstance(b, int) and b:
        return a % b
    if b == 1:
        return 0
    return from_atom(Atom(f"{_grouped(a)} % {_grouped(b)}", "floormod", a, b))


def minimum(a: Index, b: Index) -> Index:
    if isinstance(gap := a - b, int):
        return a if gap <= 0 else b
    return from_atom(Atom(f"min({a}, {b})", "min", a, b))


def maximum(a: Index, b: Index) -> Index:
    if isinstance(gap := a - b, int):
        return a if gap >= 0 else b
    return from_atom(Atom(f"max({a}, {b})", "max", a, b))


OPERATIONS: Mapping[str, Callable[[Index, Index], Index]] = {
    "floordiv": floordiv,
    "floormod": floormod,
    "min": minimum,
    "max": maximum,
}


def rewrite_atoms(index: Index, rewrite: Callable[[Atom], Index]) -> Index:
    """Replace each outermost atom; `rewrite` decides whether to look inside it."""
    if isinstance(index, int):
        return index
    if index.atom is not None:
        return rewrite(index.atom)
    terms: list[Term] = []
    for monomial, coefficient in index.terms:
        # Scaled as terms, since each `Sym` on the way would have to be interned.
        for each, factor in terms_of(product(map(rewrite, monomial))):
            terms.append((each, factor * coefficient))
    return from_terms(terms)


def substitute(index: Index, values: Mapping[str, Index]) -> Index:
    """Replace variables, all at once."""
    if isinstance(index, int) or index.variables.isdisjoint(values):
        return index
    if index.name is not None:
        return values[index.name]
    return _substituted(index, tuple([(n, values[n]) for n in index.variables if n in values]))


@_remembered
def _substituted(index: Sym, pairs: tuple[tuple[str, Index], ...]) -> Index:
    values = dict(pairs)

    def rewrite(atom: Atom) -> Index:
        if atom.op == "var":
            return values[atom.text] if atom.text in values else from_atom(atom)
        return OPERATIONS[atom.op](substitute(atom.left, values), substitute(atom.right, values))

    return rewrite_atoms(index, rewrite)


def substitute_all(indices: Iterable[Index], values: Mapping[str, Index]) -> Shape:
    return tuple([substitute(index, values) for index in indices])


@_remembered
def divide_exactly(dividend: Index, divisor: Index) -> Index | None:
    """The polynomial quotient, or None if there is a remainder."""
    if divisor == 0:
        return None
    lead, lead_coefficient = max(terms_of(divisor), key=_degree_order)
    quotient: Index = 0
    while dividend != 0:
        monomial, coefficient = max(terms_of(dividend), key=_degree_order)
        rest = list(monomial)
        for atom in lead:
            if atom not in rest:
                return None
            rest.remove(atom)
        if coefficient % lead_coefficient:
            return None
        step = from_terms([(tuple(rest), coefficient // lead_coefficient)])
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


def flat_index(indices: Shape, shape: Shape) -> Index:
    """The row-major offset of an element."""
    offset: Index = 0
    for index, size in zip(indices, shape, strict=True):
        offset = offset * size + index
    return offset


def _degree_order(term: Term) -> tuple[int, Monomial]:
    return len(term[0]), term[0]


def _grouped(index: Index) -> str:
    atom = as_atom(index)
    bare = index >= 0 if isinstance(index, int) else atom is not None and not _is_infix(atom)
    return str(index) if bare else f"({index})"


def _is_infix(atom: Atom) -> bool:
    return atom.op in ("floordiv", "floormod")


def _format_terms(terms: tuple[Term, ...]) -> str:
    text = ""
    for monomial, coefficient in sorted(terms, key=lambda term: (term[1] < 0, not term[0])):
        scaled = abs(coefficient) != 1 or not monomial
        alone = len(monomial) == 1 and not scaled and (bool(text) or coefficient > 0)
        factors = [str(abs(coefficient))] if scaled else []
        factors += [f"({a.text})" if _is_infix(a) and not alone else a.text for a in monomial]
        if text:
            text += " - " if coefficient < 0 else " + "
        elif coefficient < 0:
            text = "-"
        text += " * ".join(factors)
    return text
