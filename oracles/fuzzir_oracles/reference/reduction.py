"""The reductions, and the statistics that the norms share with them."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fuzzir_compiler import ir
from fuzzir_compiler.ir import Array
from fuzzir_oracles.bounded import Bounded, Tree, constant, format_of
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.errors import UndefinedError
from fuzzir_oracles.numerics import arithmetic, folds, functions
from fuzzir_oracles.numerics.flushing import after_flushes
from fuzzir_oracles.numerics.rounding import either_zero, forget, settle, widen
from fuzzir_oracles.reference.attributes import FLAG, INTEGER, INTEGERS, Schemas, list_of, word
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


def _ranked(rows: Bounded, ranks: Array) -> Bounded:
    """The values of those ranks, counted from the least. NaN has no agreed place."""
    lo, hi = np.sort(rows.lo)[..., ranks], np.sort(rows.hi)[..., ranks]
    if not rows.is_float:
        return Bounded(lo, hi, rows.dtype)
    is_lost = np.asarray((np.isnan(rows.lo) | rows.unknown).any(-1, keepdims=True))
    return forget(Bounded(*either_zero(lo, hi), rows.dtype), is_lost)


def _places_of(values: Bounded, rows: Bounded) -> Bounded:
    """Any element that may have a rank's value may take that rank."""
    if not (count := rows.shape[-1]):
        return Bounded.exactly(values.lo, "int64")
    check_allocatable((*rows.shape, values.shape[-1]), "an ordering")
    lo, hi = values.lo[..., None], values.hi[..., None]
    may_rank = ~((rows.hi[..., None, :] < lo) | (rows.lo[..., None, :] > hi))
    return Bounded(may_rank.argmax(-1), count - 1 - may_rank[..., ::-1].argmax(-1), "int64")


def _ranks(rows: Bounded, descending: bool) -> Array:
    return np.arange(rows.shape[-1])[:: -1 if descending else 1]


def _topk(contract: Contract, x: Bounded, *, k: int, axis: int, largest: bool) -> Tree:
    rows = Rows(x.shape, [axis]).of(x)
    if not 1 <= k <= rows.shape[-1]:
        raise ValueError(f"cannot take {k} of {rows.shape[-1]} elements")
    values = _ranked(rows, _ranks(rows, largest)[:k])
    put_back = partial(np.moveaxis, source=-1, destination=axis)
    return values.moved(put_back), _places_of(values, rows).moved(put_back)


def _sort(contract: Contract, x: Bounded, *, axis: int, descending: bool) -> Bounded:
    layout = Rows(x.shape, [axis])
    rows = layout.of(x)
    return layout.back(_ranked(rows, _ranks(rows, descending)))


def _argsort(contract: Contract, x: Bounded, *, axis: int, descending: bool) -> Bounded:
    layout = Rows(x.shape, [axis])
    rows = layout.of(x)
    return layout.back(_places_of(_ranked(rows, _ranks(rows, descending)), rows))


def _median(contract: Contract, x: Bounded, *, axis: int, keepdims: bool) -> Bounded:
    def middle(rows: Bounded) -> Bounded:
        if not rows.shape[-1]:
            raise ValueError("an empty axis has no median")
        return _ranked(rows, np.array([(rows.shape[-1] - 1) // 2])).moved(lambda ends: ends[..., 0])

    return _over(middle, contract, x, axes=[axis], keepdims=keepdims)


def _along(
    scan: Callable[[Bounded], Bounded], contract: Contract, x: Bounded, *, axis: int
) -> Bounded:
    rows = Rows(x.shape, [axis])
    return arithmetic.cast(rows.back(scan(rows.of(working(contract, x)))), x.dtype)


def _product(contract: Contract, x: Bounded, **over: Any) -> Bounded:
    return _over(folds.fold_of("multiply", flushes=not contract.subnormals), contract, x, **over)


def _running_product(contract: Contract, x: Bounded, *, axis: int) -> Bounded:
    scan = partial(folds.running_product, flushes=not contract.subnormals)
    return _along(scan, contract, x, axis=axis)


def _log_of_total(contract: Contract, rows: Bounded, *, is_running: bool = False) -> Bounded:
    """log(sum(exp(x))), as it is found once the greatest element is taken off, without overflow.

    A running one rounds its result at each step, and not only at the end.
    """
    fold = np.logaddexp.accumulate if is_running else np.logaddexp.reduce
    lost = (np.logical_or.accumulate if is_running else np.logical_or.reduce)(rows.unknown, -1)
    lo, hi, count = fold(rows.lo, -1), fold(rows.hi, -1), rows.shape[-1]
    size = np.maximum(np.abs(lo), np.abs(hi))
    step = 4 * contract.function_ulps + 2 * np.where(np.isfinite(size), size, 0)
    running = step * np.arange(1, count + 1) if is_running else step * count
    roundings = running if is_running else step * (1 + math.log(max(count, 1))) + count
    error = roundings * format_of(rows.dtype).roundoff + running * format_of("float64").roundoff
    return settle(*either_zero(lo - error, hi + error), rows.dtype, unknown=np.asarray(lost))


def _root(x: Bounded) -> Bounded:
    return widen(arithmetic.by_corners(np.sqrt, arithmetic.absolute(x)), 1)


def _deviation(contract: Contract, rows: Bounded) -> Bounded:
    return _root(after_flushes(contract, moments(rows)[1], 2))


def _euclidean_norm(contract: Contract, rows: Bounded) -> Bounded:
    """An implementation may scale its squares, or let them overflow."""
    squares = widen(arithmetic.square(rows), 1)
    total = folds.total(forget(squares, np.isinf(squares.lo) & np.isfinite(rows.lo)))
    return _root(after_flushes(contract, total, rows.shape[-1]))


def _vector_norm(contract: Contract, x: Bounded, *, order: str, **over: Any) -> Bounded:
    fold = partial(_euclidean_norm, contract) if order == "l2" else folds.total
    return finished(contract, _over(fold, contract, arithmetic.absolute(x), **over), x.dtype)


def _sum_to(contract: Contract, x: Bounded, *, shape: tuple[int, ...]) -> Bounded:
    if np.broadcast_shapes(shape, x.shape) != x.shape:
        raise ValueError(f"{shape} does not broadcast to {x.shape}")
    padded = (1,) * (len(x.shape) - len(shape)) + shape
    axes = [axis for axis, size in enumerate(padded) if size == 1]
    total = _over(folds.total, contract, x, axes=axes, keepdims=False)
    return total.moved(lambda ends: ends.reshape(shape))


def _bucketize(contract: Contract, x: Bounded, boundaries: Bounded, *, right: bool) -> Bounded:
    """NaN has no agreed place."""
    if len(boundaries.shape) != 1:
        raise ValueError("the boundaries must be a vector")
    lo, hi = boundaries.lo, boundaries.hi
    if np.isnan(lo).any() or boundaries.unknown.any() or (hi[:-1] >= lo[1:]).any():
        raise UndefinedError("the boundaries may not rise strictly")
    search = partial(np.searchsorted, side="right" if right else "left")
    is_nan = np.isnan(x.lo) | x.unknown
    least, most = search(hi, x.lo), search(lo, x.hi)
    return Bounded(np.where(is_nan, 0, least), np.where(is_nan, len(lo), most), "int64")


RULES: Mapping[str, Callable[..., Tree]] = {
    "sum": partial(_over, folds.total),
    "prod": _product,
    "max": partial(_over, folds.greatest),
    "min": partial(_over, folds.least),
    "any": partial(_over, folds.greatest),
    "all": partial(_over, folds.least),
    "mean": partial(_over, average),
    "variance": partial(_over, lambda rows: moments(rows)[1]),
    "std": lambda c, x, **over: finished(c, _over(partial(_deviation, c), c, x, **over), x.dtype),
    "log_sum_exp": lambda c, x, **over: finished(
        c, _over(partial(_log_of_total, c), c, x, **over), x.dtype
    ),
    "vector_norm": _vector_norm,
    "sum_to": _sum_to,
    "cumsum": partial(_along, folds.running_total),
    "cumprod": _running_product,
    "cummax": partial(_along, folds.running_greatest),
    "log_cum_sum_exp": lambda c, x, axis: _along(
        partial(_log_of_total, c, is_running=True), c, x, axis=axis
    ),
    "argmax": _argmax,
    "argmin": _argmin,
    "topk": _topk,
    "sort": _sort,
    "argsort": _argsort,
    "median": _median,
    "bucketize": _bucketize,
}

_AXIS, _KEEPDIMS = INTEGER.or_else(-1), FLAG.or_else(False)
_OVER = {"axes": INTEGERS.or_else(None), "keepdims": _KEEPDIMS}
ATTRIBUTES: Schemas = {
    **dict.fromkeys(("sum", "prod", "max", "min", "any", "all"), _OVER),
    **dict.fromkeys(("mean", "variance", "std", "log_sum_exp"), _OVER),
    **{op: {"axis": _AXIS, "keepdims": _KEEPDIMS} for op in ("argmax", "argmin", "median")},
    **{op: {"axis": _AXIS} for op in ("cumsum", "cumprod", "cummax", "log_cum_sum_exp")},
    **{op: {"axis": _AXIS, "descending": FLAG.or_else(False)} for op in ("sort", "argsort")},
    "vector_norm": {"order": word("l1", "l2").or_else("l2"), **_OVER},
    "sum_to": {"shape": list_of(int, ir.Sym)},
    "bucketize": {"right": FLAG.or_else(False)},
    "topk": {"k": INTEGER, "axis": _AXIS, "largest": FLAG.or_else(True)},
}
