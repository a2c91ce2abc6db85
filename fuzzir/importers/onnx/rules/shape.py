"""Rules for the operators that only move or make elements."""

import itertools
import math
from collections.abc import Mapping

import numpy as np

from fuzzir.errors import UnsupportedError
from fuzzir.importers.composites import shape as composed
from fuzzir.importers.composites.elementwise import apply, widened
from fuzzir.importers.composites.shape import fixed
from fuzzir.importers.onnx.node import Ints, Node, Rule, check_choice
from fuzzir.importers.onnx.tensors import dtype_of
from fuzzir_compiler import ir
from fuzzir_compiler.ir.ops.signature import broadcast_shapes, normal_axis

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "wrap"}
# Exporters write the end of an axis as the least or greatest int32 or int64.
_FAR = 2**31 - 1


def _shape(n: Node, x: str, *, start: int = 0, end: int | None = None) -> str:
    sizes = n.shape(x)[start:end]
    return n.folder.sizes(sizes, ir.TensorType((len(sizes),), "int64"))


def _reshape(n: Node, x: str, shape: str, *, allowzero: int = 0) -> str:
    sizes = enumerate(n.sizes(shape, "shape"))
    return n.b.reshape(x, [n.shape(x)[a] if s == 0 and not allowzero else s for a, s in sizes])


def _flatten(n: Node, x: str, *, axis: int) -> str:
    axis = axis if axis == n.rank(x) else n.axis(axis, x)
    return n.b.reshape(x, [ir.product(n.shape(x)[:axis]), ir.product(n.shape(x)[axis:])])


def _squeeze(n: Node, x: str, axes: Ints | None = None) -> str:
    if axes is None:
        axes = tuple(axis for axis, size in enumerate(n.shape(x)) if fixed(size) == 1)
    return n.b.op("squeeze", x, axes=n.axes(axes, x))


def _transpose(n: Node, x: str, *, perm: tuple[int, ...] | None = None) -> str:
    return n.b.op("permute_dims", x, axes=n.axes(None, x)[::-1] if perm is None else perm)


def _expand(n: Node, x: str, shape: str) -> str:
    return composed.broadcast(n.b, x, broadcast_shapes(n.shape(x), _result_shape(n, shape)))


def _result_shape(n: Node, shape: str) -> ir.Shape:
    if not all(map(ir.Ranges().proves, sizes := n.sizes(shape, "shape"))):
        raise UnsupportedError(f"the sizes {list(sizes)} may be negative")
    return sizes


def _tile(n: Node, x: str, repeats: str) -> str:
    counts = n.sizes(repeats, "repeats")
    if not ir.variables(*counts):
        return n.b.op("tile", x, repeats=counts)
    for axis, (size, count) in enumerate(zip(n.shape(x), counts, strict=True)):
        if count != 1:
            before, after = n.shape(x)[:axis], n.shape(x)[axis + 1 :]
            x = n.b.op("expand_dims", x, axes=(axis,))
            x = composed.broadcast(n.b, x, [*before, count, size, *after])
            x = n.b.reshape(x, [*before, count * size, *after])
    return x


def _slice(
    n: Node, x: str, starts: str, ends: str, axes: str | None = None, steps: str | None = None
) -> str:
    begins, stops = n.sizes(starts, "starts"), n.sizes(ends, "ends")
    strides = n.ints(steps, "steps") if steps else (1,) * len(begins)
    along = n.axes(axes or tuple(range(len(begins))), x)
    for axis, begin, end, step in zip(along, begins, stops, strides, strict=True):
        size = n.shape(x)[axis]
        reach = size + 1 if isinstance(size, int) else _FAR
        # Unlike Python's, a backward slice that starts before the first element includes it.
        begin, step = _within(begin, 1 - reach, reach), max(-reach, min(step, reach))
        end = _within(end, -reach, reach)
        is_open = end == (reach if step > 0 else -reach)
        x = composed.sliced(n.b, x, axis, begin, None if is_open else end, step)
    return x


def _within(bound: ir.Index, least: int, greatest: int) -> ir.Index:
    return max(least, min(bound, greatest)) if isinstance(bound, int) else bound


def _split(
    n: Node, x: str, split: str | None = None, *, axis: int, num_outputs: int | None = None
) -> list[str]:
    size, count = n.shape(x)[n.axis(axis, x)], n.outputs
    sections: int | tuple[int, ...] = count
    if num_outputs not in (None, count):
        raise UnsupportedError(f"has {count} outputs, and num_outputs={num_outputs}")
    if split:
        *points, total = itertools.accumulate(n.sizes(split, "split"), lambda a, b: a + b)
        if len(points) + 1 != count or total != size:
            raise UnsupportedError(f"its split does not cut size {size} into {count} parts")
        sections = tuple(map(fixed, points))
    elif num_outputs and isinstance(size, int) and size % count:
        sections = tuple(min(-(-size // count) * part, size) for part in range(1, count))
    return n.b.fields(n.b.op("split", x, sections=sections, axis=axis))


def _pad(
    n: Node, x: str, pads: str, value: str | None = None, axes: str | None = None, *, mode: str
) -> str:
    check_choice("mode", mode, *_PAD_MODES)
    along, amounts, widths = n.axes(axes, x), n.ints(pads, "pads"), [0] * 2 * n.rank(x)
    for axis, *ends in zip(along, amounts[: len(along)], amounts[len(along) :], strict=True):
        widths[2 * axis : 2 * axis + 2] = ends
        if isinstance(size := n.shape(x)[axis], int) and size + sum(ends) < 0:
            raise UnsupportedError(f"its pads crop more than size {size}")
    fill = n.number(value, "constant_value") if value and mode == "constant" else 0
    return composed.padded(n.b, x, widths, _PAD_MODES[mode], fill)


def _gather_nd(n: Node, x: str, indices: str, *, batch_dims: int) -> str:
    """One `take`, from the indexed axes made into one."""
    b, shape, (*rows, depth) = n.b, n.shape(x), n.shape(indices)
    batch, end = shape[:batch_dims], batch_dims + fixed(depth)
    if not 0 <= batch_dims < end <= len(shape) or tuple(rows[:batch_dims]) != batch:
        raise UnsupportedError(f"the indices {b.tensor(indices)} do not fit {b.tensor(x)}")
    offsets = composed.arange(b, 0, ir.product(batch))
    offsets = b.reshape(offsets, [*batch] + [1] * (len(rows) - batch_dims))
    for number, size in enumerate(shape[batch_dims:end]):
        column = b.reshape(composed.sliced(b, indices, -1, number, number + 1), rows)
        position = b.op("take", composed.arange(b, 0, size), column)
        offsets = b.op("add", b.op("multiply", offsets, composed.size_tensor(b, size)), position)
    return b.op("take", b.reshape(x, [ir.product(shape[:end]), *shape[end:]]), offsets)


def _triangle(n: Node, x: str, k: str | None = None, *, upper: int) -> str:
    return n.b.op("triu" if upper else "tril", x, diagonal=n.number(k, "k") if k else 0)


def _full(n: Node, shape: str, *, value: ir.Array | None = None) -> str:
    fill = np.float32(0) if value is None else value.reshape(())
    sizes, number = _result_shape(n, shape), fill.item()
    if math.isnan(number):
        return composed.broadcast(n.b, n.b.constant(np.asarray(fill)), sizes)
    return n.b.op("full", shape=sizes, value=number, dtype=fill.dtype.name)


def _range(n: Node, start: str, limit: str, delta: str) -> str:
    b, dtype = n.b, n.dtype(start)
    first, last, step = n.number(start, "start"), n.number(limit, "limit"), n.number(delta, "delta")
    if not n.dtype(limit) == n.dtype(delta) == dtype:
        raise UnsupportedError("operands differ in dtype")
    if not ir.is_float(dtype):
        return composed.arange(b, first, last, fixed(step), dtype)
    start, delta = (widened(b, b.reshape(each, ())) for each in (start, delta))
    # In float64, since a narrower quotient may round down to a whole number and lose an element.
    count = max(math.ceil((last - first) / step), 0)
    steps = b.op("multiply", composed.arange(b, 0, count, 1, n.dtype(start)), delta)
    return b.cast(b.op("add", start, steps), dtype)


def _one_hot(n: Node, indices: str, depth: str, values: str, *, axis: int) -> str:
    b, rank, count = n.b, n.rank(indices) + 1, n.number(depth, "depth")
    count, axis = int(count) if isinstance(count, float) else count, normal_axis(axis, rank)
    wanted = b.op("expand_dims", b.cast(indices, "int64"), axes=(axis,))
    gap = b.op("subtract", composed.positions(b, count, axis, rank), wanted)
    from_end = b.op("equal", gap, composed.size_tensor(b, count))
    off, on = b.fields(b.op("split", b.reshape(values, [2]), sections=2))
    return b.op("where", b.op("logical_or", apply(b, "equal", gap, 0), from_end), on, off)


def _eye(n: Node, x: str, *, k: int, dtype: int | None = None) -> str:
    rows, columns = n.shape(x)
    gap = n.b.op("subtract", composed.arange(n.b, 0, columns), composed.positions(n.b, rows, 0, 2))
    return n.b.cast(apply(n.b, "equal", gap, k), n.dtype(x) if dtype is None else dtype_of(dtype))


def _depth_to_space(n: Node, x: str, *, blocksize: int, mode: str) -> str:
    check_choice("mode", mode, "DCR", "CRD")
    (batch, depth, height, width), block = n.shape(x), [blocksize] * 2
    channels = fixed(depth) // blocksize**2
    parts = [*block, channels] if mode == "DCR" else [channels, *block]
    order = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    x = composed.permuted(n.b, n.b.reshape(x, [batch, *parts, height, width]), order)
    return n.b.reshape(x, [batch, channels, height * blocksize, width * blocksize])


def _space_to_depth(n: Node, x: str, *, blocksize: int, mode: str = "DCR") -> str:
    check_choice("mode", mode, "DCR", "CRD")
    batch, channels, height, width = n.shape(x)
    height, width = fixed(height) // blocksize, fixed(width) // blocksize
    x = n.b.reshape(x, [batch, channels, height, blocksize, width, blocksize])
    x = composed.permuted(n.b, x, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return n.b.reshape(x, [batch, channels * blocksize**2, height, width])


RULES: Mapping[str, Rule] = {
    "Identity": lambda n, x: x,
    "Shape": _shape,
    "Size": lambda n, x: n.folder.sizes((ir.product(n.shape(x)),), ir.TensorType((), "int64")),
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": lambda n, x, axes: n.b.op("expand_dims", x, axes=n.ints(axes, "axes")),
    "Transpose": _transpose,
    "Expand": _expand,
    "Tile": _tile,
    "Slice": _slice,
    "Split": _split,
    "Concat": lambda n, *tensors, axis: n.b.concat(tensors, axis),
    "Pad": _pad,
    "Gather": lambda n, x, indices, *, axis: n.b.op("take", x, indices, axis=axis),
    "GatherElements": lambda n, x, indices, *, axis: composed.gather_along(n.b, x, indices, axis),
    "GatherND": _gather_nd,
    "Trilu": _triangle,
    "ConstantOfShape": _full,
    "Range": _range,
    "OneHot": _one_hot,
    "EyeLike": _eye,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
}
