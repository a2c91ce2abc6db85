"""Reductions over the last axis, with bounds that hold in any order and any grouping.

A sum of k terms is off by at most (k - 1) * u * sum(|terms|), for every k, where u is the roundoff
(Jeannerod and Rump, 2013). Adding zero is exact, so k counts the other terms.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fuzzir_compiler import ir
from fuzzir_compiler.ir import Array
from fuzzir_oracles.arrays import anywhere, everywhere, spread
from fuzzir_oracles.bounded import Bounded, format_of
from fuzzir_oracles.errors import TooLargeError, UndefinedError
from fuzzir_oracles.numerics import arithmetic
from fuzzir_oracles.numerics.rounding import (
    either_zero,
    forget,
    has_zero,
    settle,
    surely_finite,
    widen,
)

_OWN_ROUNDOFF = format_of("float64").roundoff


def rows_of(x: Bounded, axes: Sequence[int]) -> Bounded:
    """Move those axes last, and merge them into one."""
    if len(axes) == 1 and axes[0] == len(x.shape) - 1:
        return x
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    shape = (*(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in axes))
    return x.moved(lambda ends: ends.transpose([*kept, *axes]).reshape(shape))


def _whole(x: Bounded) -> Array:
    if x.is_exact:
        return np.asarray(x.lo == np.rint(x.lo))
    points = np.asarray(x.lo == x.hi)
    return points & (x.lo == np.rint(x.lo)) if anywhere(points) else points


def _fold_integers(
    step: Callable[[Bounded, Bounded], Bounded], ufunc: np.ufunc, x: Bounded
) -> Bounded:
    """Wrapping arithmetic gives one result in every order."""
    if x.is_exact or everywhere(x.lo == x.hi):
        return Bounded.exactly(ufunc.reduce(x.lo, axis=-1), x.dtype)
    result = Bounded.exactly(ufunc.identity, x.dtype)
    for k in range(x.shape[-1]):
        result = step(result, Bounded(x.lo[..., k], x.hi[..., k], x.dtype))
    return result


def total(x: Bounded) -> Bounded:
    if not x.is_float:
        return _fold_integers(arithmetic.add, np.add, x)
    if x.shape[-1] == 1:
        return settle(*either_zero(x.lo[..., 0], x.hi[..., 0]), x.dtype)
    return _sum_by(lambda terms: np.add.reduce(terms, -1), x, x.shape[-1])


def _sum_by(add_up: Callable[[Array], Array], x: Bounded, count: int = 0) -> Bounded:
    """`add_up` says which terms make each sum, and `count` how many, if all have as many."""
    limits = format_of(x.dtype)
    is_finite = surely_finite(x.lo, x.hi)
    lo_size = np.abs(x.lo)
    hi_size = lo_size if x.is_exact else np.abs(x.hi)
    size = lo_size if x.is_exact else np.maximum(lo_size, hi_size)
    size = size if is_finite else np.where(np.isfinite(x.lo), size, 0.0)
    reach = add_up(size)
    is_full = count and np.count_nonzero(size) == size.size
    roundings: Any = count - 1 if is_full else np.maximum(add_up(size != 0) - 1, 0)
    relative = roundings * (limits.roundoff + 2 * _OWN_ROUNDOFF)
    if anywhere(whole := _whole(x)):
        relative = np.where((add_up(~whole) == 0) & (reach < 1 / limits.roundoff), 0.0, relative)
    # A rounded sum rises with each term, so the ends can be summed apart.
    plain_lo = add_up(x.lo)
    if x.is_exact:
        plain_hi = plain_lo
        below = above = relative * reach
    else:
        plain_hi = add_up(x.hi)
        below, above = relative * add_up(lo_size), relative * add_up(hi_size)
    lo, hi = plain_lo - below, plain_hi + above
    overflows = reach * (1 + relative) > limits.largest
    if is_finite and not anywhere(overflows):
        return settle(*either_zero(lo, hi), x.dtype)
    lo = np.where(np.isfinite(plain_lo), lo, plain_lo)
    hi = np.where(np.isfinite(plain_hi), hi, plain_hi)
    lost = overflows & (roundings > 0)
    if not (x.is_known or is_finite):
        lost |= add_up(x.unknown) > 0
    return settle(*either_zero(lo, hi), x.dtype, unknown=lost)


def running_total(x: Bounded) -> Bounded:
    """The sum of each prefix."""
    if not x.is_float:
        return forget(Bounded.exactly(x.lo.cumsum(-1), x.dtype), (x.lo != x.hi).cumsum(-1) > 0)
    return _sum_by(lambda terms: terms.cumsum(-1), x)


def scattered_total(x: Bounded, places: Array, shape: tuple[int, ...]) -> Bounded:
    """Add up floats by their row-major places in a tensor of that shape. Place -1 is nowhere."""
    common, count = np.broadcast(x.lo, places).shape, math.prod(shape)
    bins = spread(places, common).ravel() + 1

    def add_up(terms: Array) -> Array:
        sums = np.bincount(bins, spread(terms, common).ravel(), count + 1)
        return np.asarray(sums[1:], np.float64).reshape(shape)

    return _sum_by(add_up, x)


def product(x: Bounded, *, flushes: bool = False) -> Bounded:
    if not x.is_float:
        return _fold_integers(arithmetic.multiply, np.multiply, x)
    return _product_by(lambda ufunc, terms: ufunc.reduce(terms, -1), x, x.shape[-1], flushes)


def running_product(x: Bounded, *, flushes: bool = False) -> Bounded:
    """The product of each prefix."""
    if not x.is_float:
        return forget(Bounded.exactly(x.lo.cumprod(-1), x.dtype), (x.lo != x.hi).cumsum(-1) > 0)
    counts = np.arange(1, x.shape[-1] + 1)
    return _product_by(lambda ufunc, terms: ufunc.accumulate(terms, -1), x, counts, flushes)


def _product_by(
    fold: Callable[[np.ufunc, Array], Array], x: Bounded, count: int | Array, flushes: bool
) -> Bounded:
    """`fold` says which factors make each product, and `count` how many they are."""
    limits = format_of(x.dtype)
    size, centre = x.magnitude, fold(np.multiply, x.centre)
    relative = np.expm1(count * (limits.roundoff + 4 * _OWN_ROUNDOFF))
    # No partial product is larger than this, and it can magnify an underflow by no more.
    reach = fold(np.multiply, np.maximum(size, 1.0)) * (1 + relative)
    largest = fold(np.multiply, size)
    underflow = limits.smallest_normal if flushes else limits.smallest
    radius = largest * (1 + relative) - np.abs(centre) + count * underflow * reach
    is_whole = fold(np.logical_and, _whole(x))
    exact = (is_whole & (reach < 1 / limits.roundoff)) | fold(np.logical_or, size == 0)
    radius = np.where(exact, 0.0, radius)
    lost = ~(reach < limits.largest) & ~fold(np.logical_or, np.isnan(x.lo))
    return settle(*either_zero(centre - radius, centre + radius), x.dtype, unknown=lost)


def _extreme(ufunc: np.ufunc, initial: float, x: Bounded) -> Bounded:
    lo = ufunc.reduce(x.lo, axis=-1, initial=initial)
    hi = lo if x.is_exact else ufunc.reduce(x.hi, axis=-1, initial=initial)
    if not x.is_float:
        return Bounded(lo, hi, x.dtype)
    if has_zero(lo, hi):
        lo, hi = either_zero(lo, hi)
    return settle(lo, hi, x.dtype, unknown=None if x.is_known else np.asarray(x.unknown.any(-1)))


def greatest(x: Bounded) -> Bounded:
    return _extreme(np.maximum, ir.extremes(x.dtype)[0], x)


def least(x: Bounded) -> Bounded:
    return _extreme(np.minimum, ir.extremes(x.dtype)[1], x)


def running_greatest(x: Bounded) -> Bounded:
    lo, hi = np.maximum.accumulate(x.lo, -1), np.maximum.accumulate(x.hi, -1)
    if not x.is_float:
        return Bounded(lo, hi, x.dtype)
    return settle(*either_zero(lo, hi), x.dtype, unknown=np.logical_or.accumulate(x.unknown, -1))


# By the scalar operation that each repeats.
FOLDS: Mapping[str, Callable[[Bounded], Bounded]] = {
    "add": total,
    "multiply": product,
    "maximum": greatest,
    "minimum": least,
    "logical_or": greatest,
    "logical_and": least,
}


def fold_of(op: str, *, flushes: bool) -> Callable[[Bounded], Bounded]:
    """Only a product magnifies a partial result that is flushed."""
    return functools.partial(product, flushes=flushes) if op == "multiply" else FOLDS[op]


def position_of_greatest(x: Bounded) -> Bounded:
    """The first of equal values wins, and NaN beats every number."""
    count = x.shape[-1]
    if count == 0:
        raise UndefinedError("an empty axis has no greatest or least element")
    if x.is_exact:
        return Bounded.exactly(x.lo.argmax(-1), "int64")
    best_so_far = np.maximum.accumulate(x.lo, axis=-1)
    may_win = x.hi >= best_so_far[..., -1:]
    may_win[..., 1:] &= x.hi[..., 1:] > best_so_far[..., :-1]
    lo, hi = may_win.argmax(-1), count - 1 - may_win[..., ::-1].argmax(-1)
    if x.is_float:
        nans, lost = np.isnan(x.lo), x.unknown.any(-1)
        lo = np.where(lost, 0, np.where(nans.any(-1), nans.argmax(-1), lo))
        hi = np.where(lost, count - 1, np.where(nans.any(-1), nans.argmax(-1), hi))
    return Bounded(lo, hi, "int64")


def dot(x: Bounded, y: Bounded, *, extra_roundings: int = 0) -> Bounded:
    """`x @ y` on the last two axes, with or without fused multiply-add."""
    if not x.is_float:
        if x.is_exact and y.is_exact:
            return Bounded.exactly(x.lo @ y.lo, x.dtype)
        return _dot_by_terms(x, y, 0)
    if not (everywhere(np.isfinite(x.lo)) and everywhere(np.isfinite(y.lo))):
        return _dot_by_terms(x, y, extra_roundings)
    limits, count = format_of(x.dtype), x.shape[-1]
    x_size, y_size = x.magnitude, y.magnitude
    reach = x_size @ y_size
    centre = x.centre @ y.centre
    relative = (count + extra_roundings) * limits.roundoff + 2 * (count + 2) * _OWN_ROUNDOFF
    radius = relative * reach + count * limits.smallest
    if not (x.is_exact and y.is_exact):
        radius = radius + (x.radius @ y_size + x_size @ y.radius) * (1 + relative)
    if not extra_roundings and anywhere(x_whole := _whole(x)):
        whole = x_whole.all(-1, keepdims=True) & _whole(y).all(-2, keepdims=True)
        radius = np.where(whole & (reach < 1 / limits.roundoff), 0.0, radius)
    lost = ~(reach * (1 + relative) <= limits.largest)
    return settle(*either_zero(centre - radius, centre + radius), x.dtype, unknown=lost)


def _dot_by_terms(x: Bounded, y: Bounded, extra_roundings: int) -> Bounded:
    left = x.moved(lambda ends: ends[..., :, None, :])
    right = y.moved(lambda ends: ends.swapaxes(-1, -2)[..., None, :, :])
    if math.prod(np.broadcast_shapes(left.shape, right.shape)) > ir.MAX_ELEMENTS:
        raise TooLargeError("too many products to bound one by one")
    terms = arithmetic.multiply(left, right)
    if x.is_float:
        # A fused multiply-add does not round its product, nor overflow in it.
        overflowed = np.isinf(terms.lo) & np.isfinite(left.lo) & np.isfinite(right.lo)
        terms = widen(forget(terms, overflowed), 1 + extra_roundings)
    return total(terms)
