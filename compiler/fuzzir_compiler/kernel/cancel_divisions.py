"""Rewrites an index so that a row-major offset taken apart and put together again cancels."""

import functools

from fuzzir_compiler.ir import Index, Ranges, symbolic


def cancel_divisions(index: Index, ranges: Ranges) -> Index:
    """An equal index without floormod, in which chained floordivs are one and idle ones are gone.

    With `x % d` as `x - d * (x // d)`, the digits of `x` in any mixed radix sum back to `x`.
    Every divisor must be positive, as the verifier ensures.
    """
    return symbolic.rewrite_atoms(index, functools.partial(_cancelled, ranges))


def _quotient(dividend: Index, divisor: Index, ranges: Ranges) -> Index:
    inner = symbolic.as_atom(dividend)
    if inner is not None and inner.op == "floordiv":
        dividend, divisor = inner.left, inner.right * divisor
    return 0 if ranges.proves_within(dividend, divisor) else symbolic.floordiv(dividend, divisor)


def _cancelled(ranges: Ranges, atom: symbolic.Atom) -> Index:
    original, extents = symbolic.from_atom(atom), dict(ranges.loops)
    if original.variables.isdisjoint(extents):
        return original
    if atom.op == "var":
        return 0 if extents[atom.text] == 1 else original
    left, right = cancel_divisions(atom.left, ranges), cancel_divisions(atom.right, ranges)
    if atom.op == "floordiv":
        return _quotient(left, right, ranges)
    if atom.op == "floormod":
        return left - right * _quotient(left, right, ranges)
    return symbolic.OPERATIONS[atom.op](left, right)
