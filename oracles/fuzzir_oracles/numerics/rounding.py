"""From ends worked out in float64 to a `Bounded` of some dtype.

Rounding to nearest never reorders two numbers. So where an operation is monotone and correctly
rounded, the rounded results at the ends of its operands' intervals bound all the others.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from fuzzir_compiler import ir
from fuzzir_compiler.ir import Array
from fuzzir_oracles.arrays import BOOL, DTYPES, FLOAT64, MINUS_ONE, ONE, ZERO, anywhere, everywhere
from fuzzir_oracles.bounded import Bounded, format_of


def rounded(values: Array, dtype: str) -> Array:
    if dtype == "float64":
        return np.asarray(values, FLOAT64)
    return values.astype(DTYPES[dtype]).astype(FLOAT64)


def surely_finite(a: Array, b: Array) -> bool:
    """A quick test of two arrays of one size, which huge numbers may fail too."""
    return math.isfinite(np.vdot(a, b))


def has_zero(lo: Array, hi: Array) -> bool:
    """NumPy's own tests for zeros are several times as slow on small arrays."""
    return not everywhere(lo.astype(BOOL)) or not (hi is lo or everywhere(hi.astype(BOOL)))


def settle(
    lo: Array, hi: Array, dtype: str, *sources: Bounded, unknown: Array | None = None
) -> Bounded:
    """Round float ends. What may or may not be finite is unknown, as is what came from unknowns."""
    low = rounded(lo, dtype)
    high = low if hi is lo else rounded(hi, dtype)
    masks = [] if unknown is None else [unknown]
    for source in sources:
        if not source.is_known:
            masks.append(source.unknown)
    if high is not low and not surely_finite(low, high):
        exact = (low == high) | (np.isnan(low) & np.isnan(high))
        masks.append(~(exact | (np.isfinite(low) & np.isfinite(high))))
    if masks and anywhere(lost := functools.reduce(np.logical_or, masks)):
        return Bounded(np.where(lost, -np.inf, low), np.where(lost, np.inf, high), dtype)
    return Bounded(low, high, dtype, is_known=True)


def hull(*candidates: Array) -> tuple[Array, Array]:
    """The least and the greatest. NaN among numbers gives ends that `settle` makes unknown."""
    lo, hi = functools.reduce(np.minimum, candidates), functools.reduce(np.fmax, candidates)
    if lo.dtype.kind == "f" and has_zero(lo, hi):
        signs = [np.copysign(ONE, candidate) for candidate in candidates]
        if len({each.tobytes() for each in signs}) > 1:
            lo = np.where(lo, lo, functools.reduce(np.minimum, signs) * ZERO)
            hi = np.where(hi, hi, functools.reduce(np.maximum, signs) * ZERO)
    return lo, hi


def either_zero(lo: Array, hi: Array) -> tuple[Array, Array]:
    """Let an end that is zero have either sign."""
    if lo is not hi and not has_zero(lo, hi):
        return lo, hi
    return (ZERO - lo) * MINUS_ONE, hi + ZERO


class _Margins(NamedTuple):
    relative: Array
    grown: Array
    shrunk: Array
    absolute: Array
    # Further from zero than this, adding `absolute` changes nothing.
    clear: Array


@functools.cache
def _margins(ulps: float, dtype: str) -> _Margins:
    limits = format_of(dtype)
    relative, absolute = 2 * ulps * limits.roundoff, ulps * limits.smallest
    clear = absolute * 2**60 if relative < 0.5 else math.inf
    return _Margins(*map(np.array, (relative, 1 + relative, 1 - relative, absolute, clear)))


def loosened(lo: Array, hi: Array, ulps: float, dtype: str) -> tuple[Array, Array]:
    """Allow a relative error, which never changes a sign. The ends are not rounded."""
    relative, grown, shrunk, absolute, clear = _margins(ulps, dtype)
    if everywhere(lo > clear):
        return lo * shrunk, hi * grown
    if everywhere(np.maximum(lo, -hi) > clear):
        outward = np.copysign(relative, lo)
        return lo * (ONE - outward), hi * (ONE + outward)
    low, high = np.maximum(lo * shrunk - absolute, ZERO), hi * grown + absolute
    if anywhere(negative := np.signbit(lo)):
        low = np.where(negative, lo * grown - absolute, low)
    if anywhere(negative := np.signbit(hi)):
        high = np.where(negative, -np.maximum(hi * -shrunk - absolute, ZERO), high)
    return low, high


def widen(x: Bounded, ulps: float) -> Bounded:
    """For a step that implementations may arrange in several ways, such as x / n or x * (1 / n)."""
    lo, hi = loosened(x.lo, x.hi, ulps, x.dtype)
    return settle(lo, hi, x.dtype)


def forget(x: Bounded, where: Array) -> Bounded:
    """Make those elements unknown."""
    if not anywhere(where):
        return x
    least, greatest = ir.extremes(x.dtype)
    return Bounded(np.where(where, least, x.lo), np.where(where, greatest, x.hi), x.dtype)


def only_finite(x: Bounded) -> Bounded:
    """For formulas whose result at NaN or infinity depends on how they are arranged."""
    return forget(x, ~np.isfinite(x.lo))
