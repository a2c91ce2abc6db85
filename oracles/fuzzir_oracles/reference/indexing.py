"""The gathers and scatters. Each finds the row-major places that its indices name, and then reads
or updates those.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fuzzir_compiler import ir
from fuzzir_compiler.ir import Array
from fuzzir_oracles.bounded import Bounded
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.errors import UndefinedError
from fuzzir_oracles.numerics import arithmetic, folds
from fuzzir_oracles.numerics.rounding import forget, hull, settle
from fuzzir_oracles.reference import reduction
from fuzzir_oracles.reference.attributes import DTYPE, FLAG, INTEGER, INTEGERS, Schemas, word
from fuzzir_oracles.reference.shape import concatenate, places_in
from fuzzir_oracles.reference.sizes import check_allocatable


class _Places(NamedTuple):
    """Both have the shape of what is read or written."""

    at: Array
    # Where an index is not one number, so that `at` is only one of the places that it may name.
    is_doubtful: Array


def check_range(indices: Bounded, size: int) -> None:
    if ((indices.lo < 0) | (indices.hi >= size)).any():
        raise UndefinedError(f"an index may be out of range for size {size}")


def _counting(shape: Sequence[int]) -> list[Bounded]:
    """For each axis, every element's position along it."""
    return [Bounded.exactly(each) for each in np.indices(shape, sparse=True)]


def _places(shape: tuple[int, ...], indices: Sequence[Bounded]) -> _Places:
    """The indices broadcast together, and are for the leading axes. The other axes stay whole."""
    if len(indices) > len(shape):
        raise ValueError(f"{shape} has fewer than {len(indices)} axes")
    common, rest = np.broadcast_shapes(*(each.shape for each in indices)), shape[len(indices) :]
    check_allocatable(common + rest, "an index")
    at, is_doubtful = np.zeros(common, np.int64), np.zeros(common, bool)
    for each, size in zip(indices, shape, strict=False):
        check_range(each, size)
        at, is_doubtful = at * size + each.lo, is_doubtful | (each.lo != each.hi)
    column = common + (1,) * len(rest)
    at = np.reshape(at, column) * math.prod(rest) + places_in(rest)
    return _Places(np.asarray(at), np.broadcast_to(np.reshape(is_doubtful, column), at.shape))


def _along_axis(x: Bounded, indices: Bounded, axis: int) -> _Places:
    axis = normalize_axis_index(axis, len(x.shape))
    pairs = enumerate(zip(indices.shape, x.shape, strict=True))
    if any(count > size for each, (count, size) in pairs if each != axis):
        raise ValueError(f"the indices {indices.shape} pass {x.shape}")
    positions = _counting(indices.shape)
    return _places(x.shape, [*positions[:axis], indices, *positions[axis + 1 :]])


def _by_points(x: Bounded, indices: Bounded, batch_dims: int = 0) -> _Places:
    *rows, depth = indices.shape
    if not 0 <= batch_dims <= len(rows) or depth < 1:
        raise ValueError(f"the indices {indices.shape} hold no points")
    if indices.shape[:batch_dims] != x.shape[:batch_dims]:
        raise ValueError(f"{indices.shape} and {x.shape} differ in their batches")
    columns = [Bounded(indices.lo[..., n], indices.hi[..., n], "int64") for n in range(depth)]
    return _places(x.shape, _counting(rows)[:batch_dims] + columns)


def _by_tensors(
    x: Bounded, first: Bounded, *, second: Bounded | None, third: Bounded | None
) -> _Places:
    if third is not None and second is None:
        raise ValueError("a third index needs a second")
    return _places(x.shape, [each for each in (first, second, third) if each is not None])


def _read(x: Bounded, places: _Places) -> Bounded:
    return forget(x.moved(lambda ends: ends.ravel()[places.at]), places.is_doubtful)


def gather_elements(contract: Contract, x: Bounded, indices: Bounded, *, axis: int) -> Bounded:
    return _read(x, _along_axis(x, indices, axis))


def _any_of(rows: Bounded) -> Bounded:
    lo, hi = hull(*np.moveaxis(rows.lo, -1, 0), *np.moveaxis(rows.hi, -1, 0))
    return settle(lo, hi, rows.dtype) if rows.is_float else Bounded(lo, hi, rows.dtype)


def _written(
    contract: Contract, x: Bounded, places: _Places, updates: Bounded, reduction: str
) -> Bounded:
    """Updates of one place meet in any order, and are combined in the tensor's own dtype."""
    if updates.shape != places.at.shape:
        raise ValueError(f"needs updates of shape {places.at.shape}, got {updates.shape}")
    if reduction != "none" and x.dtype == "bool":
        raise ValueError("updates of bool cannot be combined")
    if places.is_doubtful.any():
        return forget(x, np.ones(x.shape, bool))
    order = np.argsort(places.at, None, kind="stable")
    targets, starts, counts = np.unique(
        places.at.ravel()[order], return_index=True, return_counts=True
    )
    lo, hi = x.lo.flatten(), x.hi.flatten()
    # The places that get as many updates are folded together, as rows.
    for count in np.unique(counts):
        at, picks = targets[counts == count], order[starts[counts == count, None] + range(count)]
        rows = Bounded(updates.lo.ravel()[picks], updates.hi.ravel()[picks], x.dtype)
        if reduction == "none":
            folded = _any_of(rows)
        else:
            own = Bounded(lo[at, None], hi[at, None], x.dtype)
            fold = folds.fold_of(reduction, flushes=not contract.subnormals)
            folded = fold(concatenate([own, rows], -1))
        lo[at], hi[at] = folded.lo, folded.hi
    return Bounded(lo.reshape(x.shape), hi.reshape(x.shape), x.dtype)


def _scatter_elements(
    contract: Contract, x: Bounded, indices: Bounded, updates: Bounded, *, axis: int, reduction: str
) -> Bounded:
    return _written(contract, x, _along_axis(x, indices, axis), updates, reduction)


def _scatter_nd(
    contract: Contract, x: Bounded, indices: Bounded, updates: Bounded, *, reduction: str
) -> Bounded:
    return _written(contract, x, _by_points(x, indices), updates, reduction)


def _index_put(
    contract: Contract,
    x: Bounded,
    updates: Bounded,
    first: Bounded,
    *,
    accumulate: bool,
    **others: Bounded | None,
) -> Bounded:
    places = _by_tensors(x, first, **others)
    stretched = updates.moved(lambda ends: np.broadcast_to(ends, places.at.shape))
    return _written(contract, x, places, stretched, "add" if accumulate else "none")


def _slice_scatter(
    contract: Contract,
    x: Bounded,
    updates: Bounded,
    *,
    axis: int,
    begin: int,
    end: int,
    stride: int,
) -> Bounded:
    axis = normalize_axis_index(axis, len(x.shape))
    if stride < 1 or not 0 <= begin <= end <= x.shape[axis]:
        raise ValueError(f"{begin}:{end}:{stride} is no slice of size {x.shape[axis]}")
    at = places_in(x.shape).take(np.arange(begin, end, stride), axis)
    return _written(contract, x, _Places(at, np.zeros(at.shape, bool)), updates, "none")


def _dynamic_slice(
    contract: Contract, x: Bounded, starts: Bounded, *, sizes: Sequence[int]
) -> Bounded:
    room = [size - count for size, count in zip(x.shape, sizes, strict=True)]
    if not room or min(*room, *sizes) < 0 or starts.shape != (len(room),):
        raise ValueError(f"a block of {sizes} does not fit in {x.shape}")
    if ((starts.lo < 0) | (starts.hi > room)).any():
        raise UndefinedError(f"a block of {sizes} may pass the end of {x.shape}")
    block = tuple(map(slice, starts.lo, starts.lo + sizes))
    taken = x.moved(lambda ends: ends[block])
    return forget(taken, np.full(taken.shape, (starts.lo != starts.hi).any()))


def _reverse_sequence(
    contract: Contract, x: Bounded, lengths: Bounded, *, batch_first: bool
) -> Bounded:
    first, second, *_ = x.shape
    count, steps = (first, second) if batch_first else (second, first)
    if lengths.shape != (count,):
        raise ValueError(f"needs {count} lengths, got {lengths.shape}")
    check_range(lengths, steps + 1)
    times = np.arange(steps)[:, None]
    sources = lengths.moved(lambda ends: np.where(times < ends, ends - 1 - times, times))
    # A source does not rise with the length, so between two lengths it may be any step.
    is_doubtful = lengths.lo != lengths.hi
    sources = Bounded(
        np.where(is_doubtful, 0, sources.lo), np.where(is_doubtful, steps - 1, sources.hi), "int64"
    )
    batch = Bounded.exactly(np.arange(count)[None, :])
    if batch_first:
        return _read(x, _places(x.shape, [each.moved(np.transpose) for each in (batch, sources)]))
    return _read(x, _places(x.shape, [sources, batch]))


def _one_hot(contract: Contract, indices: Bounded, *, depth: int, axis: int, dtype: str) -> Bounded:
    axis = normalize_axis_index(axis, len(indices.shape) + 1)
    if depth < 1 or dtype not in ir.NUMBERS:
        raise ValueError(f"cannot make {depth} classes of {dtype}")
    check_allocatable((*indices.shape, depth), "one_hot")
    check_range(indices, depth)
    is_hot = arithmetic.equal(reduction.per_row(indices), Bounded.exactly(np.arange(depth)))
    return arithmetic.cast(is_hot, dtype).moved(lambda ends: np.moveaxis(ends, -1, axis))


def _embedding_bag(contract: Contract, x: Bounded, indices: Bounded, **named: str) -> Bounded:
    if len(x.shape) != 2 or len(indices.shape) != 2 or not indices.shape[1]:
        raise ValueError(f"cannot make bags of {indices.shape} from {x.shape}")
    fold, bags = reduction.RULES[named["reduction"]], _read(x, _places(x.shape, [indices]))
    result = fold(contract, bags, axes=[1], keepdims=False)
    assert isinstance(result, Bounded)
    return reduction.finished(contract, result, x.dtype)


RULES: Mapping[str, Callable[..., Bounded]] = {
    "gather_elements": gather_elements,
    "gather_nd": lambda c, x, indices, batch_dims: _read(x, _by_points(x, indices, batch_dims)),
    "index_tensor": lambda c, x, first, **others: _read(x, _by_tensors(x, first, **others)),
    "scatter_elements": _scatter_elements,
    "scatter_nd": _scatter_nd,
    "index_put": _index_put,
    "slice_scatter": _slice_scatter,
    "dynamic_slice": _dynamic_slice,
    "reverse_sequence": _reverse_sequence,
    "one_hot": _one_hot,
    "embedding_bag": _embedding_bag,
}

_AXIS = {"axis": INTEGER.or_else(0)}
_REDUCTION = {"reduction": word("none", "add", "multiply", "maximum", "minimum").or_else("none")}
ATTRIBUTES: Schemas = {
    "gather_elements": _AXIS,
    "gather_nd": {"batch_dims": INTEGER.or_else(0)},
    "scatter_elements": _AXIS | _REDUCTION,
    "scatter_nd": _REDUCTION,
    "index_put": {"accumulate": FLAG.or_else(False)},
    "slice_scatter": {**_AXIS, "begin": INTEGER, "end": INTEGER, "stride": INTEGER.or_else(1)},
    "dynamic_slice": {"sizes": INTEGERS},
    "reverse_sequence": {"batch_first": FLAG.or_else(False)},
    "one_hot": {"depth": INTEGER, "axis": INTEGER.or_else(-1), "dtype": DTYPE},
    "embedding_bag": {"reduction": word("sum", "mean", "max").or_else("sum")},
}
