"""From ends worked out in float64 to a `Bounded` of some dtype.

Rounding to nearest never reorders two numbers. So where an operation is monotone and correctly
rounded, the rounded results at the ends of its operands' intervals bound all the others.
"""

import functools
import math

import numpy as np
from numpy.typing import ArrayLike

from fuzzir_compiler import ir
from fuzzir_compiler.ir import Array
from fuzzir_oracles.bounded import Bounded, format_of

# NumPy would otherwise make an array of the number for each call, at half the call's cost.
_MINUS_ZERO, _ZERO, _ONE = map(np.array, (-0.0, 0.0, 1.0))


def rounded(values: ArrayLike, dtype: str) -> Array:
    return np.asarray(np.asarray(values, dtype), float)


def surely_finite(a: Array, b: Array) -> bool:
    """A quick test of two arrays of one size, which huge numbers may fail too."""
    return math.isfinite(np.vdot(a, b))


def has_zero(lo: Array, hi: Array) -> bool:
    """Counting is several times as fast as `all` on small arrays."""
    return bool(np.count_nonzero(lo) < lo.size or np.count_nonzero(hi) < hi.size)


def settle(
    lo: ArrayLike, hi: ArrayLike, dtype: str, *sources: Bounded, unknown: ArrayLike = False
) -> Bounded:
    """Round float ends. What may or may not be finite is unknown, as is what came from unknowns."""
    low = rounded(lo, dtype)
    high = low if hi is lo else rounded(hi, dtype)
    masks = [] if unknown is False else [unknown]
    for source in sources:
        if not source.is_known:
            masks.append(source.unknown)
    if high is not low and not surely_finite(low, high):
        exact = (low == high) | (np.isnan(low) & np.isnan(high))
        masks.append(~(exact | (np.isfinite(low) & np.isfinite(high))))
    if masks and np.count_nonzero(lost := functools.reduce(np.logical_or, masks)):
        return Bounded(np.where(lost, -np.inf, low), np.where(lost, np.inf, high), dtype)
    return Bounded(low, high, dtype, is_known=True)


def hull(*candidates: Array) -> tuple[Array, Array]:
    """The least and the greatest. NaN among numbers gives ends that `settle` makes unknown."""
    lo, hi = functools.reduce(np.minimum, candidates), functools.reduce(np.fmax, candidates)
    if lo.dtype.kind == "f" and has_zero(lo, hi):
        signs = [np.copysign(_ONE, candidate) for candidate in candidates]
        lo = np.where(lo, lo, functools.reduce(np.minimum, signs) * _ZERO)
        hi = np.where(hi, hi, functools.reduce(np.maximum, signs) * _ZERO)
    return lo, hi


def either_zero(lo: Array, hi: Array) -> tuple[Array, Array]:
    """Let an end that is zero have either sign."""
    if lo is not hi and not has_zero(lo, hi):
        return lo, hi
    return np.where(lo, lo, _MINUS_ZERO), np.where(hi, hi, _ZERO)


@functools.cache
def _margins(ulps: float, dtype: str) -> tuple[Array, ...]:
    limits = format_of(dtype)
    relative = 2 * ulps * limits.roundoff
    return tuple(map(np.array, (1 + relative, 1 - relative, ulps * limits.smallest)))


def loosened(lo: Array, hi: Array, ulps: float, dtype: str) -> tuple[Array, Array]:
    """Allow a relative error, which never changes a sign. The ends are not rounded."""
    grown, shrunk, absolute = _margins(ulps, dtype)
    low = np.where(np.signbit(lo), lo * grown - absolute, np.maximum(lo * shrunk - absolute, _ZERO))
    high = np.where(
        np.signbit(hi), -np.maximum(hi * -shrunk - absolute, _ZERO), hi * grown + absolute
    )
    return low, high


def widen(x: Bounded, ulps: float) -> Bounded:
    """For a step that implementations may arrange in several ways, such as x / n or x * (1 / n)."""
    return settle(*loosened(x.lo, x.hi, ulps, x.dtype), x.dtype)


def forget(x: Bounded, where: ArrayLike) -> Bounded:
    """Make those elements unknown."""
    if not np.count_nonzero(where):
        return x
    least, greatest = ir.extremes(x.dtype)
    return Bounded(np.where(where, least, x.lo), np.where(where, greatest, x.hi), x.dtype)


def only_finite(x: Bounded) -> Bounded:
    """For formulas whose result at NaN or infinity depends on how they are arranged."""
    return forget(x, ~np.isfinite(x.lo))
