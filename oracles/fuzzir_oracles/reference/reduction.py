"""The reductions, and the statistics that the norms share with them."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fuzzir_compiler.ir import Array
from fuzzir_oracles.bounded import Bounded, Tree, constant, format_of
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.numerics import arithmetic, folds, functions
from fuzzir_oracles.numerics.rounding import either_zero, forget, settle, widen
from fuzzir_oracles.reference.attributes import FLAG, INTEGER, INTEGERS, Schemas
from fuzzir_oracles.reference.sizes import check_allocatable


def working(contract: Contract, x: Bounded) -> Bounded:
    return arithmetic.cast(x, contract.working_dtype(x.dtype))


def per_row(x: Bounded) -> Bounded:
    """A result for each row, shaped to broadcast against the rows."""
    return x.moved(lambda ends: ends[..., None])


class Rows:
    """Lays a tensor out in rows, each of which runs along `axes`, and puts rows back.

    With `view`, the axes are those of the tensor reshaped to that.
    """

    def __init__(
        self, shape: Sequence[int], axes: Sequence[int], view: Sequence[int] | None = None
    ) -> None:
        self._shape, self._view = shape, shape if view is None else view
        self.axes = normalize_axis_tuple(axes, len(self._view))
        self._order = [*(a for a in range(len(self._view)) if a not in self.axes), *self.axes]

    def of(self, x: Bounded) -> Bounded:
        viewed = x if x.shape == self._view else x.moved(lambda ends: ends.reshape(self._view))
        return folds.rows_of(viewed, self.axes)

    def back(self, rows: Bounded) -> Bounded:
        """A value for each row is repeated along it."""
        sizes = [self._view[axis] for axis in self._order]
        length = math.prod(self._view[axis] for axis in self.axes)
        inverse = [self._order.index(axis) for axis in range(len(sizes))]

        def move(ends: Array) -> Array:
            full = ends if ends.shape[-1] == length else ends.repeat(length, -1)
            return full.reshape(sizes).transpose(inverse).reshape(self._shape)

        return rows.moved(move)


def finished(contract: Contract, result: Bounded, dtype: str) -> Bounded:
    """From the working dtype to the operator's own. A formula does not fix the sign of a zero."""
    result = arithmetic.cast(result, dtype)
    signless = Bounded(*either_zero(result.lo, result.hi), dtype, is_known=result.is_known)
    return functions.formula(contract, signless)


def average(rows: Bounded) -> Bounded:
    count = constant(rows.shape[-1], rows.dtype)
    return widen(arithmetic.divide(folds.total(rows), count), 1)


def moments(rows: Bounded) -> tuple[Bounded, Bounded]:
    """The distances from each row's mean, and the variance, by two passes or by Welford's method.

    E[x^2] - E[x]^2 falls outside these bounds when the mean is large beside the spread.
    """
    limits, count = format_of(rows.dtype), rows.shape[-1]
    size, lo_sum = rows.magnitude, np.add.reduce(rows.lo, -1)
    hi_sum = lo_sum if rows.is_exact else np.add.reduce(rows.hi, -1)
    # A running mean is rounded at each step, even where the sum would have been exact.
    reach = np.add.reduce(size, -1)
    drift = (count + 1) * (limits.roundoff * reach / max(count, 1) + limits.smallest)
    mean = settle(lo_sum / count - drift, hi_sum / count + drift, rows.dtype)
    if rows.dtype == "float64":
        mean = settle(mean.lo - drift, mean.hi + drift, rows.dtype)
    # Implementations that square the values before they centre them overflow early.
    if not float(np.vdot(size, size)) * 8 < limits.largest:
        crowded = ~((size * size).sum(-1) * 4 < limits.largest) & ~np.isnan(rows.lo).any(-1)
        mean = forget(mean, crowded)
    distances = widen(arithmetic.subtract(rows, per_row(mean)), 1)
    return distances, average(widen(arithmetic.square(distances), 1))


def _over(
    fold: Callable[[Bounded], Bounded],
    contract: Contract,
    x: Bounded,
    *,
    axes: Sequence[int] | None,
    keepdims: bool,
) -> Bounded:
    rank = len(x.shape)
    reduced = normalize_axis_tuple(range(rank) if axes is None else axes, rank)
    result = fold(folds.rows_of(working(contract, x), reduced))
    if result.is_float:
        result = arithmetic.cast(result, x.dtype)
    return result.moved(lambda ends: np.expand_dims(ends, reduced)) if keepdims else result


def _argmax(contract: Contract, x: Bounded, *, axis: int, keepdims: bool) -> Bounded:
    return _over(folds.position_of_greatest, contract, x, axes=[axis], keepdims=keepdims)


def _argmin(contract: Contract, x: Bounded, *, axis: int, keepdims: bool) -> Bounded:
    # ~x reverses the order of integers, and unlike -x it never wraps.
    mirrored = arithmetic.negative(x) if x.is_float else Bounded(~x.hi, ~x.lo, x.dtype)
    return _argmax(contract, mirrored, axis=axis, keepdims=keepdims)


def _topk(contract: Contract, x: Bounded, *, k: int, axis: int, largest: bool) -> Tree:
    """Any element that may have a rank's value may take that rank. NaN has no agreed place."""
    rows = Rows(x.shape, [axis]).of(x)
    count = rows.shape[-1]
    if not 1 <= k <= count:
        raise ValueError(f"cannot take {k} of {count} elements")
    check_allocatable((*rows.shape, k), "topk")
    ranks = np.arange(count - 1, count - 1 - k, -1) if largest else np.arange(k)
    lo, hi = np.sort(rows.lo)[..., ranks], np.sort(rows.hi)[..., ranks]
    may_rank = (rows.hi[..., None, :] >= lo[..., None]) & (rows.lo[..., None, :] <= hi[..., None])
    values = Bounded(lo, hi, x.dtype)
    if x.is_float:
        is_lost = np.asarray((np.isnan(rows.lo) | rows.unknown).any(-1, keepdims=True))
        values = forget(Bounded(*either_zero(lo, hi), x.dtype), is_lost)
        may_rank |= is_lost[..., None]
    indices = Bounded(may_rank.argmax(-1), count - 1 - may_rank[..., ::-1].argmax(-1), "int64")
    put_back = partial(np.moveaxis, source=-1, destination=axis)
    return values.moved(put_back), indices.moved(put_back)


def _cumsum(contract: Contract, x: Bounded, *, axis: int) -> Bounded:
    rows = Rows(x.shape, [axis])
    return arithmetic.cast(rows.back(folds.running_total(rows.of(working(contract, x)))), x.dtype)


RULES: Mapping[str, Callable[..., Tree]] = {
    "sum": partial(_over, folds.total),
    "prod": partial(_over, folds.product),
    "max": partial(_over, folds.greatest),
    "min": partial(_over, folds.least),
    "any": partial(_over, folds.greatest),
    "all": partial(_over, folds.least),
    "mean": partial(_over, average),
    "variance": partial(_over, lambda rows: moments(rows)[1]),
    "cumsum": _cumsum,
    "argmax": _argmax,
    "argmin": _argmin,
    "topk": _topk,
}

_AXIS, _KEEPDIMS = INTEGER.or_else(-1), FLAG.or_else(False)
ATTRIBUTES: Schemas = {
    **{
        op: {"axes": INTEGERS.or_else(None), "keepdims": _KEEPDIMS}
        for op in ("sum", "prod", "max", "min", "any", "all", "mean", "variance")
    },
    **{op: {"axis": _AXIS, "keepdims": _KEEPDIMS} for op in ("argmax", "argmin")},
    "cumsum": {"axis": _AXIS},
    "topk": {"k": INTEGER, "axis": _AXIS, "largest": FLAG.or_else(True)},
}
