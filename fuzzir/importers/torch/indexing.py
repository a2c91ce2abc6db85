"""Slices and gathers, and the writes that assignment to a slice turns into."""

import contextlib
from collections.abc import Mapping, Sequence

from fuzzir.errors import UnsupportedError
from fuzzir.importers.composites.shape import (
    arange,
    fixed,
    gather_along,
    permuted,
    sliced,
)
from fuzzir.importers.torch.call import Call, Rule
from fuzzir_compiler import ir
from fuzzir_compiler.ir.ops.signature import normal_axis
from fuzzir_compiler.ir.ranges import same_size, size_max


def _slice(
    c: Call, x: str, dim: int, start: ir.Index | None, end: ir.Index | None, step: ir.Index
) -> str:
    """Only torch knows that `table[:n]` has n rows, so its length goes before the IR's."""
    start, step, length = start or 0, fixed(step), size_max(c.result_shape()[dim], 0)
    is_plain = isinstance(start, int) and isinstance(end, int | None)
    with contextlib.suppress(UnsupportedError):
        part = sliced(c.builder, x, dim, start, end, step)
        if same_size(c.shape(part)[dim], length) or (is_plain and isinstance(length, ir.Sym)):
            return part
    # `take` counts a negative position from the end, as the slice does.
    first = c.op("maximum", c.as_(start, "int64"), c.as_(-c.shape(x)[dim], "int64"))
    steps = arange(c.builder, 0, length * step, step)
    return c.op("take", x, steps if start == 0 else c.op("add", steps, first), axis=dim)


def _select(c: Call, x: str, dim: int, index: ir.Index) -> str:
    if isinstance(index, ir.Sym) or isinstance(c.shape(x)[dim], ir.Sym):
        return c.op("take", x, c.as_(index, "int64"), axis=dim)
    return c.op("squeeze", sliced(c.builder, x, dim, index, index + 1 or None), axes=(dim,))


def _index_select(c: Call, x: str, dim: int, index: str) -> str:
    return c.op("take", x, index if c.rank(index) else c.builder.reshape(index, [1]), axis=dim)


def _embedding(
    c: Call, table: str, indices: str, padding_idx: int, scale_grad_by_freq: bool, sparse: bool
) -> str:
    """The settings bear only on the gradient."""
    return c.op("take", table, indices)


def _index(c: Call, x: str, indices: Sequence[str | None]) -> str:
    """As NumPy's: the new axes replace the indexed ones if those are neighbours, or else lead."""
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    if any(c.dtype_of(each) in ("bool", "uint8") for each in given.values()):
        raise UnsupportedError("indexing by a mask gives a size that depends on the data")
    shape, axes = c.shape(x), list(given)
    if len(axes) == 1:
        return c.op("take", x, given[axes[0]], axis=axes[0])
    others = [axis for axis in range(len(shape)) if axis not in given]
    place = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    x = permuted(c.builder, x, [*others[:place], *axes, *others[place:]])
    sizes = [shape[axis] for axis in others]
    sizes.insert(place, ir.product(shape[axis] for axis in axes))
    offsets = ""
    for axis, index in given.items():
        # Through a table, which settles negative positions.
        position = c.op("take", arange(c.builder, 0, shape[axis]), index)
        if offsets:
            position = c.op("add", c.op("multiply", offsets, c.as_(shape[axis], "int64")), position)
        offsets = position
    return c.op("take", c.builder.reshape(x, sizes), offsets, axis=place)


def _diagonal(c: Call, x: str, offset: int, dim1: int, dim2: int) -> str:
    pair, length = [dim1 % c.rank(x), dim2 % c.rank(x)], c.result_shape()[-1]
    others = [axis for axis in range(c.rank(x)) if axis not in pair]
    starts = (max(-fixed(offset), 0), max(offset, 0))
    indices = [arange(c.builder, start, start + length) for start in starts]
    return _index(c, permuted(c.builder, x, others + pair), [*[None] * len(others), *indices])


def _unfold(c: Call, x: str, dimension: int, size: int, step: int) -> str:
    """The position within a window becomes the last axis."""
    axis = normal_axis(dimension, c.rank(x))
    starts = arange(c.builder, 0, c.result_shape()[axis] * step, fixed(step))
    indices = c.op("add", c.op("expand_dims", starts, axes=(1,)), arange(c.builder, 0, size))
    order = [*range(axis + 1), *range(axis + 2, c.rank(x) + 1), axis + 1]
    return permuted(c.builder, c.op("take", x, indices, axis=axis), order)


def _slice_scatter(
    c: Call, x: str, src: str, dim: int, start: int | None, end: int | None, step: int
) -> str:
    if c.shape(src) == c.shape(x):
        return c.as_(src)
    size = fixed(c.shape(x)[dim])
    written = range(size)[fixed(start or 0) : None if end is None else fixed(end) : fixed(step)]
    if not written:
        return x
    if step == 1:
        before = [sliced(c.builder, x, dim, 0, written.start)] if written.start else []
        after = [sliced(c.builder, x, dim, written.stop, None)] if written.stop < size else []
        return c.builder.concat([*before, c.as_(src), *after], dim)
    order = [size + written.index(each) if each in written else each for each in range(size)]
    both = c.builder.concat([x, c.as_(src)], dim)
    return c.op("take", both, c.positions(order), axis=dim)


def _select_scatter(c: Call, x: str, src: str, dim: int, index: int) -> str:
    row = c.op("expand_dims", src, axes=(dim,))
    return _slice_scatter(c, x, row, dim, index, index + 1 or None, 1)


def _index_put(c: Call, x: str, indices: Sequence[str | None], values: str) -> str:
    mask, *rest = indices
    is_masked = mask is not None and not rest and c.dtype_of(mask) == "bool"
    if mask is None or not is_masked or ir.product(c.shape(values)) != 1:
        raise UnsupportedError("only one value can be written, and only under one mask")
    mask = c.builder.reshape(mask, [*c.shape(mask), *[1] * (c.rank(x) - c.rank(mask))])
    return c.op("where", mask, c.as_(c.builder.reshape(values, [])), x)


RULES: Mapping[str, Rule] = {
    "slice": _slice,
    "select": _select,
    "index_select": _index_select,
    "embedding": _embedding,
    "gather": lambda c, x, dim, index: gather_along(c.builder, x, index, dim),
    **dict.fromkeys(("index", "_unsafe_index"), _index),
    "diagonal": _diagonal,
    "unfold": _unfold,
    "slice_scatter": _slice_scatter,
    "select_scatter": _select_scatter,
    "index_put": _index_put,
}
