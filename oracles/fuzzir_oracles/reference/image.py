"""Convolution, pooling and resizing. Each gathers the taps of every window, and then folds them."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from fuzzir_compiler import ir
from fuzzir_compiler.ir import Array
from fuzzir_oracles.bounded import Bounded, format_of
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.errors import TooLargeError
from fuzzir_oracles.numerics import arithmetic, folds
from fuzzir_oracles.numerics.rounding import forget, only_finite, settle, widen
from fuzzir_oracles.reference.attributes import FLAG, INTEGER, INTEGERS, Attribute, Schemas, word
from fuzzir_oracles.reference.reduction import finished, working
from fuzzir_oracles.reference.shape import padded, places_in

_MOST_WEIGHTS = 2**22


def window_places(
    shape: Sequence[int],
    window: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int] | None = None,
) -> Array:
    """For (batch, channel, *position, tap), the place in the operand, or -1 in padding."""
    dilation = [1] * len(window) if dilation is None else dilation
    if min(*window, *strides, *dilation, 1) < 1:
        raise ValueError("the window, the strides and the dilation must be positive")
    axes = list(zip(shape[2:], window, strides, padding, dilation, strict=True))
    if (
        math.prod(shape[:2])
        * math.prod((size + 2 * pad) * width for size, width, _, pad, _ in axes)
        > ir.MAX_ELEMENTS
    ):
        raise TooLargeError("the windows have too many elements")
    places = places_in(shape)
    if any(padding):
        places = padded(places, [(0, 0), (0, 0), *((pad, pad) for pad in padding)], -1)
    for axis, (size, width, step, pad, gap) in enumerate(axes, 2):
        starts = np.arange(0, size + 2 * pad - gap * (width - 1), step)
        places = places.take(starts[:, None] + gap * np.arange(width), axis)
        places = places.transpose(*range(axis + 1), *range(axis + 2, places.ndim), axis + 1)
    return places.reshape(*places.shape[: len(shape)], math.prod(window))


def gathered(x: Bounded, places: Array, outside: float = 0) -> Bounded:
    return x.moved(lambda ends: np.concatenate((ends, np.array(outside, ends.dtype)), None)[places])


def convolution_places(
    x: Bounded, weight: Bounded, groups: int, **moves: Sequence[int]
) -> tuple[Array, tuple[int, ...]]:
    """As (batch, group, channel and tap, position), and the shape of the result."""
    places = window_places(x.shape, weight.shape[2:], **moves)
    (batch, channels), (filters, each) = x.shape[:2], weight.shape[:2]
    if groups < 1 or channels != each * groups or filters % groups:
        raise ValueError(f"{x.shape} and {weight.shape} do not make {groups} groups")
    spatial = places.shape[2:-1]
    shape = batch, groups, math.prod(weight.shape[1:]), math.prod(spatial)
    return places.transpose(0, 1, -1, *range(2, places.ndim - 1)).reshape(shape), (
        batch,
        filters,
        *spatial,
    )


def by_group(weight: Bounded, groups: int) -> Bounded:
    shape = groups, weight.shape[0] // groups, math.prod(weight.shape[1:])
    return weight.moved(lambda ends: ends.reshape(shape))


def with_winograd_error(result: Bounded, terms: int, reach: Array) -> Bounded:
    """Winograd mixes a whole tile, so its error goes with the tile's largest value.

    `reach` is that value times the sum of the other operand's sizes. The transforms magnify it
    at most 16 times, and round about 24 times besides the sum over `terms`.
    """
    limits = format_of(result.dtype)
    error = 16 * (terms + 24) * (limits.roundoff * reach + limits.smallest)
    lost = ~(64 * reach < limits.largest)
    return settle(result.lo - error, result.hi + error, result.dtype, result, unknown=lost)


def _convolution(
    rank: int,
    contract: Contract,
    x: Bounded,
    weight: Bounded,
    *,
    groups: int,
    algorithm: str = "direct",
    **moves: Sequence[int],
) -> Bounded:
    _check_rank(x, rank)
    places, shape = convolution_places(x, weight, groups, **moves)
    data, filters = working(contract, x), working(contract, weight)
    if any(moves["padding"]):
        filters = only_finite(filters)  # Padding may be skipped, or multiplied as zeros.
    result = folds.dot(by_group(filters, groups), gathered(data, places)).moved(
        lambda ends: ends.reshape(shape)
    )
    if algorithm == "winograd":
        window = weight.shape[2:], moves["strides"], moves["dilation"], groups
        if window != ((3, 3), (1, 1), (1, 1), 1):
            raise ValueError("winograd needs a plain 3x3 window")
        if 0 in shape[2:]:
            raise ValueError("winograd needs an image that its window fits in")
        # Every tile that an element can be in lies within the 5x5 window around it.
        around = window_places(x.shape, (5, 5), (1, 1), [pad + 1 for pad in moves["padding"]])
        largest, sums = gathered(data, around).magnitude.max(-1), filters.magnitude.sum((2, 3))
        reach = np.einsum("nchw,kc->nkhw", largest, sums)
        result = with_winograd_error(result, x.shape[1], reach + winograd_margin(data, filters))
    return finished(contract, result, x.dtype)


def winograd_margin(*operands: Bounded) -> float:
    """A reach that covers overflow and underflow in the transform of either operand alone."""
    limits = format_of(operands[0].dtype)
    largest = max(x.magnitude.max(initial=0) for x in operands)
    is_safe = all((x.magnitude < limits.largest / 16).all() for x in operands)
    return float(largest * limits.smallest_normal * 16) if is_safe else math.inf


def pool_places(rank: int, x: Bounded, window: Sequence[int], **moves: Sequence[int]) -> Array:
    _check_rank(x, rank)
    if any(2 * pad > width for pad, width in zip(moves["padding"], window, strict=True)):
        raise ValueError("the padding may be at most half the window")
    return window_places(x.shape, window, **moves)


def _max_pool(rank: int, contract: Contract, x: Bounded, **attributes: Sequence[int]) -> Bounded:
    return folds.greatest(gathered(x, pool_places(rank, x, **attributes), ir.extremes(x.dtype)[0]))


def pool_counts(places: Array, dtype: str, *, count_padding: bool) -> Bounded:
    return Bounded.exactly(places.shape[-1] if count_padding else (places >= 0).sum(-1), dtype)


def _avg_pool(
    rank: int, contract: Contract, x: Bounded, *, count_padding: bool, **attributes: Sequence[int]
) -> Bounded:
    places = pool_places(rank, x, **attributes)
    total = folds.total(gathered(working(contract, x), places))
    counts = pool_counts(places, total.dtype, count_padding=count_padding)
    return finished(contract, widen(arithmetic.divide(total, counts), 1), x.dtype)


def _check_rank(x: Bounded, rank: int) -> None:
    if len(x.shape) != rank + 2:
        raise ValueError(f"needs rank {rank + 2}, got {x.shape}")


def nearest_places(shape: Sequence[int], size: Sequence[int]) -> Array:
    if len(shape) != 4 or len(size) != 2 or min(*shape[2:], *size) < 1:
        raise ValueError(f"cannot resize {shape} to {size}")
    rows, columns = (np.arange(new) * old // new for old, new in zip(shape[2:], size, strict=True))
    return places_in(shape)[:, :, rows[:, None], columns]


def blend_matrix(old: int, new: int, dtype: str) -> Bounded:
    """(new, old). The source position is a float, off by a few ulps of `old`."""
    if old * new > _MOST_WEIGHTS:
        raise TooLargeError(f"an axis of {old} is too long to blend into one of {new}")
    position = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
    nearness = 1 - np.abs(position[:, None] - np.arange(old))
    error = 8 * old * format_of(dtype).roundoff
    return settle(np.maximum(nearness - error, 0.0), np.maximum(nearness + error, 0.0), dtype)


def blended(x: Bounded, down: Bounded, across: Bounded, roundings: int = 4) -> Bounded:
    """`down @ x @ across`. A tap of weight 0 may or may not be read, so all must be finite."""
    return folds.dot(
        folds.dot(down, only_finite(x), extra_roundings=roundings), across, extra_roundings=4
    )


def _resize(contract: Contract, x: Bounded, *, size: Sequence[int], method: str) -> Bounded:
    places = nearest_places(x.shape, size)
    if method == "nearest":
        return gathered(x, places)
    wide = working(contract, x)
    # A blend may be worked out as a + w * (b - a), where the difference can overflow.
    wide = forget(wide, wide.magnitude > format_of(wide.dtype).largest / 2)
    down, across = (
        blend_matrix(*sizes, wide.dtype) for sizes in zip(x.shape[2:], size, strict=True)
    )
    return finished(contract, blended(wide, down, across.moved(np.transpose)), x.dtype)


RULES: Mapping[str, Callable[..., Bounded]] = {
    **{f"conv{rank}d": partial(_convolution, rank) for rank in (1, 2)},
    **{f"max_pool{rank}d": partial(_max_pool, rank) for rank in (1, 2)},
    **{f"avg_pool{rank}d": partial(_avg_pool, rank) for rank in (1, 2)},
    "resize2d": _resize,
}


def _moves(rank: int, *steps: str) -> dict[str, Attribute]:
    """The padding, and those attributes that are 1 along each axis unless they are given."""
    ones, zeros = INTEGERS.or_else((1,) * rank), INTEGERS.or_else((0,) * rank)
    return {"padding": zeros, **dict.fromkeys(steps, ones)}


_GROUPS, _COUNTING = {"groups": INTEGER.or_else(1)}, {"count_padding": FLAG.or_else(False)}
_ALGORITHM = {"algorithm": word("direct", "winograd").or_else("direct")}
ATTRIBUTES: Schemas = {
    "conv1d": {**_moves(1, "strides", "dilation"), **_GROUPS},
    "conv2d": {**_moves(2, "strides", "dilation"), **_GROUPS, **_ALGORITHM},
    **{f"max_pool{n}d": {"window": INTEGERS, **_moves(n, "strides", "dilation")} for n in (1, 2)},
    **{f"avg_pool{n}d": {"window": INTEGERS, **_moves(n, "strides"), **_COUNTING} for n in (1, 2)},
    "resize2d": {"size": INTEGERS, "method": word("nearest", "linear").or_else("nearest")},
}
