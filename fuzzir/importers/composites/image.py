"""Convolution and pooling of any rank and padding. Operands are (batch, channels, *spatial)."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fuzzir.errors import UnsupportedError
from fuzzir.importers.builder import ModelBuilder
from fuzzir.importers.composites.elementwise import widened
from fuzzir.importers.composites.shape import fixed, padded, sliced, swapped
from fuzzir_compiler import ir

# Where the IR has no operator, each place in a window takes operators of its own.
_MOST_TAPS = 256


@dataclass(frozen=True)
class Window:
    """Each field has an entry for each spatial axis. `before` and `after` are the padding."""

    sizes: Sequence[int]
    strides: Sequence[int]
    before: Sequence[int]
    after: Sequence[int]
    dilation: Sequence[int]

    def __post_init__(self) -> None:
        lengths = set(map(len, (self.sizes, self.strides, self.before, self.after, self.dilation)))
        if len(lengths) > 1 or min((*self.sizes, *self.strides, *self.dilation), default=0) < 1:
            raise UnsupportedError("needs a positive window, stride and dilation for each axis")

    @property
    def rank(self) -> int:
        return len(self.sizes)

    @property
    def spans(self) -> list[int]:
        return [gap * (size - 1) + 1 for size, gap in zip(self.sizes, self.dilation, strict=True)]

    @property
    def widths(self) -> list[int]:
        """As `pad` takes them."""
        return [0] * 4 + [n for ends in zip(self.before, self.after, strict=True) for n in ends]

    def over(self, x: ir.TensorType) -> ir.Shape:
        if x.rank != self.rank + 2:
            raise UnsupportedError(f"a window of rank {self.rank} does not fit {x}")
        return x.shape[2:]


def convolution(
    b: ModelBuilder, x: str, weight: str, bias: str | None, window: Window, groups: int = 1
) -> str:
    """`weight` is (filters, channels // groups, *window). Negative padding crops."""
    if window.over(b.tensor(weight)) != tuple(window.sizes):
        raise UnsupportedError(f"the window {list(window.sizes)} is not that of {b.tensor(weight)}")
    window.over(b.tensor(x))
    if window.rank > 2 or list(window.before) != list(window.after) or min(window.before) < 0:
        x, window = padded(b, x, window.widths), _unpadded(window)
    if window.rank > 2:
        result = _by_planes(b, x, weight, window, groups)
    else:
        moves = {**_moves(window), "dilation": tuple(window.dilation)}
        result = b.op(f"conv{window.rank}d", x, weight, groups=groups, **moves)
    if bias is None:
        return result
    return b.op("add", result, b.reshape(bias, [b.tensor(result).shape[1]] + [1] * window.rank))


def _by_planes(b: ModelBuilder, x: str, weight: str, window: Window, groups: int) -> str:
    """A sum over the window's first axis, whose positions join the batch."""
    zeros = [0] * (window.rank - 1)
    inner = Window(window.sizes[1:], window.strides[1:], zeros, zeros, window.dilation[1:])
    terms = []
    for tap, planes in enumerate(_taps(b, widened(b, x), window, 0)):
        batch, channels, count, *rest = b.tensor(planes).shape
        planes = b.reshape(swapped(b, planes, 1, 2), [batch * count, channels, *rest])
        filters = b.op("squeeze", sliced(b, widened(b, weight), 2, tap, tap + 1), axes=(2,))
        terms.append(convolution(b, planes, filters, None, inner, groups))
    total = functools.reduce(functools.partial(b.op, "add"), terms)
    total = swapped(b, b.reshape(total, [batch, count, *b.tensor(total).shape[1:]]), 1, 2)
    return b.cast(total, b.tensor(x).dtype)


def transposed_convolution(
    b: ModelBuilder, x: str, weight: str, bias: str | None, window: Window, groups: int = 1
) -> str:
    """`weight` is (channels, filters // groups, *window).

    The padding is cropped from the result, so output padding is taken off `window.after`.
    """
    sizes, taps = window.over(b.tensor(x)), window.over(b.tensor(weight))
    for axis, (size, step) in enumerate(zip(sizes, window.strides, strict=True), 2):
        if step > 1:
            shape, widths = b.tensor(x).shape, [0] * 2 * (window.rank + 3)
            widths[2 * axis + 3] = step - 1
            x = padded(b, b.op("expand_dims", x, axes=(axis + 1,)), widths)
            x = b.reshape(x, [*shape[:axis], size * step, *shape[axis + 1 :]])
    channels, each = b.tensor(weight).shape[:2]
    within = channels // max(groups, 1)
    if groups != 1:
        weight = b.reshape(weight, [groups, within, each, *taps])
    weight = swapped(b, weight, -window.rank - 2, -window.rank - 1)
    weight = b.reshape(weight, [groups * each, within, *taps])
    weight = b.op("flip", weight, axes=tuple(range(2, 2 + window.rank)))
    axes = list(zip(window.spans, window.strides, window.before, window.after, strict=True))
    before = [span - 1 - crop for span, _, crop, _ in axes]
    after = [span - step - crop for span, step, _, crop in axes]
    window = replace(window, strides=[1] * window.rank, before=before, after=after)
    return convolution(b, x, weight, bias, window, groups)


def max_pool(b: ModelBuilder, x: str, window: Window, *, ceil: bool = False) -> str:
    window = _reaching(b.tensor(x), window, ceil)
    if not _is_plain(window):
        least = ir.extremes(b.tensor(x).dtype)[0]
        x, window = padded(b, x, window.widths, value=least), _unpadded(window)
    if window.rank > 2:
        return _folded(b, "maximum", x, window)
    taps = {"window": tuple(window.sizes), "dilation": tuple(window.dilation)}
    return b.op(f"max_pool{window.rank}d", x, **taps, **_moves(window))


def average_pool(
    b: ModelBuilder, x: str, window: Window, *, ceil: bool = False, count_padding: bool = False
) -> str:
    """What a last window overhangs in `ceil` mode is never counted."""
    whole, op = _reaching(b.tensor(x), window, ceil), f"avg_pool{window.rank}d"
    is_dense = set(window.dilation) == {1}
    if is_dense and _is_plain(window) and list(whole.after) == list(window.after):
        taps = tuple(window.sizes)
        return b.op(op, x, window=taps, count_padding=count_padding, **_moves(window))

    def pooled(tensor: str, padding: Window) -> str:
        tensor = padded(b, tensor, padding.widths)
        if is_dense and window.rank <= 2:
            return b.op(op, tensor, window=tuple(window.sizes), strides=tuple(window.strides))
        return _folded(b, "add", tensor, window)

    wide, sizes, rest = widened(b, x), window.over(b.tensor(x)), whole
    if count_padding:
        sizes = tuple(sum(axis) for axis in zip(sizes, window.before, window.after, strict=True))
        overhang = [far - near for far, near in zip(whole.after, window.after, strict=True)]
        rest = replace(_unpadded(window), after=overhang)
    counted = b.op("full", shape=(1, 1, *sizes), value=1, dtype=b.tensor(wide).dtype)
    return b.cast(b.op("divide", pooled(wide, whole), pooled(counted, rest)), b.tensor(x).dtype)


def adaptive_pool(b: ModelBuilder, x: str, sizes: Sequence[int], op: str) -> str:
    """Pools the last axes to `sizes`, by `op`: "mean" or "max". All ones is global pooling."""
    rank, shape = b.tensor(x).rank, b.tensor(x).shape
    axes = tuple(range(rank - len(sizes), rank))
    if min(sizes, default=0) < 1 or len(sizes) > rank:
        raise UnsupportedError(f"cannot pool {b.tensor(x)} to {list(sizes)}")
    if set(sizes) == {1}:
        return b.op(op, x, axes=axes, keepdims=True)
    pairs = [(fixed(shape[axis]), new) for axis, new in zip(axes, sizes, strict=True)]
    if axes[0] == 2 and not any(old % new for old, new in pairs):
        steps, zeros = [old // new for old, new in pairs], [0] * len(sizes)
        window = Window(steps, steps, zeros, zeros, [1] * len(sizes))
        return max_pool(b, x, window) if op == "max" else average_pool(b, x, window)
    result = widened(b, x)
    for axis, (old, new) in zip(axes, pairs, strict=True):
        bins = [
            sliced(b, result, axis, i * old // new, -(-(i + 1) * old // new)) for i in range(new)
        ]
        result = b.concat([b.op(op, each, axes=(axis,), keepdims=True) for each in bins], axis)
    return b.cast(result, b.tensor(x).dtype)


def _moves(window: Window) -> dict[str, tuple[int, ...]]:
    return {"strides": tuple(window.strides), "padding": tuple(window.before)}


def _unpadded(window: Window) -> Window:
    return replace(window, before=[0] * window.rank, after=[0] * window.rank)


def _is_plain(window: Window) -> bool:
    """Whether the IR's pools take this padding."""
    axes = zip(window.before, window.after, window.sizes, strict=True)
    return window.rank <= 2 and all(0 <= start == end <= size // 2 for start, end, size in axes)


def _reaching(x: ir.TensorType, window: Window, ceil: bool) -> Window:
    """With the padding that `ceil` adds for a last window, unless that would start in padding."""
    sizes, after = window.over(x), list(window.after)
    for axis, (step, span) in enumerate(zip(window.strides, window.spans, strict=True)):
        if ceil and step > 1:
            end = fixed(sizes[axis]) + window.before[axis]
            start = -((span - end - after[axis]) // step) * step
            start -= step * (start >= end)
            after[axis] = min(after[axis], start + span + step - 1 - end)
            after[axis] = max(after[axis], start + span - end)
    return replace(window, after=after)


def _taps(b: ModelBuilder, x: str, window: Window, axis: int) -> Iterator[str]:
    """For each place in the window along a spatial axis, what it reads at every position."""
    if window.sizes[axis] > _MOST_TAPS:
        raise UnsupportedError(f"such a window may be at most {_MOST_TAPS} wide")
    span = window.spans[axis]
    for offset in range(0, span, window.dilation[axis]):
        yield sliced(b, x, axis + 2, offset, offset + 1 - span or None, window.strides[axis])


def _folded(b: ModelBuilder, op: str, x: str, window: Window) -> str:
    for axis in range(window.rank):
        x = functools.reduce(functools.partial(b.op, op), _taps(b, x, window, axis))
    return x
