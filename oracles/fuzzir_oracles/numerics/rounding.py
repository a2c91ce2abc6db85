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


def rounded(values: ArrayLike, dtype: str) -> Array:
    return np.asarray(values, dtype).astype(np.float64, copy=False)


def has_zero(lo: Array, hi: Array) -> bool:
    """Counting is several times as fast as `all` on small arrays."""
    return bool(np.count_nonzero(lo) < lo.size or np.count_nonzero(hi) < hi.size)


def settle(
    lo: ArrayLike, hi: ArrayLike, dtype: str, *sources: Bounded, unknown: ArrayLike = False
) -> Bounded:
    """Round float ends. What may or may not be finite is unknown, as is what came from unknowns."""
    low = rounded(lo, dtype)
    high = low if hi is lo else rounded(hi, dtype)
    masks = [source.unknown for source in sources if not source.is_known]
    if high is not low and not math.isfinite(np.add.reduce(high - low, None)):
        exact = (low == high) | (np.isnan(low) & np.isnan(high))
        masks.append(~(exact | (np.isfinite(low) & np.isfinite(high))))
    if masks or unknown is not False:
        lost = functools.reduce(np.logical_or, masks, np.asarray(unknown))
        if np.count_nonzero(lost):
            return Bounded(np.where(lost, -np.inf, low), np.where(lost, np.inf, high), dtype)
    return Bounded(low, high, dtype, is_known=True)


def hull(*candidates: Array) -> tuple[Array, Array]:
    """The least and the greatest. NaN among numbers gives ends that `settle` makes unknown."""
    lo, hi = functools.reduce(np.minimum, candidates), functools.reduce(np.fmax, candidates)
    if lo.dtype.kind == "f" and has_zero(lo, hi):
        signs = [np.signbit(candidate) for candidate in candidates]
        lo = np.where(lo == 0, np.where(functools.reduce(np.logical_or, signs), -0.0, 0.0), lo)
        hi = np.where(hi == 0, np.where(functools.reduce(np.logical_and, signs), -0.0, 0.0), hi)
    return lo, hi


def either_zero(lo: Array, hi: Array) -> tuple[Array, Array]:
    """Let an end that is zero have either sign."""
    if lo is not hi and not has_zero(lo, hi):
        return lo, hi
    return np.where(lo == 0, -0.0, lo), np.where(hi == 0, 0.0, hi)


def loosened(lo: Array, hi: Array, ulps: float, dtype: str) -> tuple[Array, Array]:
    """Allow a relative error, which never changes a sign. The ends are not rounded."""
    limits = format_of(dtype)
    relative, absolute = 2 * ulps * limits.roundoff, ulps * limits.smallest

    grown, shrunk = 1 + relative, 1 - relative
    low = np.where(np.signbit(lo), lo * grown - absolute, np.maximum(lo * shrunk - absolute, 0.0))
    high = np.where(
        np.signbit(hi), -np.maximum(hi * -shrunk - absolute, 0.0), hi * grown + absolute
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
