"""Lowering of the operators that only move elements, by a map from output to input index."""

import functools
from collections.abc import Sequence

from fuzzir_compiler import ir
from fuzzir_compiler.context import Rules
from fuzzir_compiler.ir import Buffer, Expr, Index, Shape, TensorType
from fuzzir_compiler.ir.ops.shape import slice_start, split_points
from fuzzir_compiler.ir.ops.signature import normal_axes
from fuzzir_compiler.ir.symbolic import flat_index, maximum, minimum
from fuzzir_compiler.legalize.te import Dag, as_number, broadcast_index, compare, with_index


def _reshape(dag: Dag, out: TensorType, x: Buffer, **_: object) -> Buffer:
    def element(i: Shape) -> Expr:
        if 0 in x.shape:
            return ir.literal(0, x.dtype)  # Never runs, and so need not divide by the 0.
        flat = flat_index(i, out.shape)
        return x[[flat // ir.product(x.shape[a + 1 :]) % size for a, size in enumerate(x.shape)]]

    return dag.compute("reshaped", out.shape, element)


def _squeeze(dag: Dag, out: TensorType, x: Buffer, *, axes: Sequence[int]) -> Buffer:
    dropped = normal_axes(axes, len(x.shape))

    def element(i: Shape) -> Expr:
        rest = iter(i)
        return x[[0 if axis in dropped else next(rest) for axis in range(len(x.shape))]]

    return dag.compute("squeezed", out.shape, element)


def _expand_dims(dag: Dag, out: TensorType, x: Buffer, *, axes: Sequence[int]) -> Buffer:
    kept = [axis for axis in range(out.rank) if axis not in normal_axes(axes, out.rank)]
    return dag.compute("expanded", out.shape, lambda i: x[[i[axis] for axis in kept]])


def _permute_dims(dag: Dag, out: TensorType, x: Buffer, *, axes: Sequence[int]) -> Buffer:
    order = normal_axes(axes, out.rank)
    inverse = [order.index(axis) for axis in range(out.rank)]
    return dag.compute("permuted", out.shape, lambda i: x[[i[axis] for axis in inverse]])


def _broadcast_to(dag: Dag, out: TensorType, x: Buffer, **_: object) -> Buffer:
    return dag.compute("broadcast", out.shape, lambda i: x[broadcast_index(x.shape, i)])


def _strided_slice(
    dag: Dag,
    out: TensorType,
    x: Buffer,
    *,
    axes: Sequence[int],
    begin: Sequence[int],
    end: Sequence[int | None],
    strides: Sequence[int],
) -> Buffer:
    def element(i: Shape) -> Expr:
        indices = list(i)
        for axis, first, step in zip(normal_axes(axes, out.rank), begin, strides, strict=True):
            indices[axis] = slice_start(x.shape[axis], first, step) + step * i[axis]
        return dag.read(x, indices)

    return dag.compute("sliced", out.shape, element)


def _shifted(x: Buffer, axis: int, offset: Index, i: Shape) -> Expr:
    return x[with_index(i, axis, i[axis] + offset)]


def _split(
    dag: Dag, out: ir.TupleType, x: Buffer, *, sections: int | Sequence[int], axis: int
) -> list[Buffer]:
    starts = split_points(x.shape[axis], sections)[:-1]
    return [
        dag.compute("part", part.shape, functools.partial(_shifted, x, axis, start))
        for part, start in zip(ir.tensors_in(out), starts, strict=True)
    ]


def _chosen(parts: Sequence[Buffer], axis: int, start: Index, i: Shape) -> Expr:
    """A binary search, so that many parts make a shallow expression."""
    if len(parts) == 1:
        return _shifted(parts[0], axis, -start, i)
    left, right = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    middle = start + sum(part.shape[axis] for part in left)
    in_left = compare("less", i[axis], middle)
    return ir.Select(in_left, _chosen(left, axis, start, i), _chosen(right, axis, middle, i))


def _concat(dag: Dag, out: TensorType, tensors: Sequence[Buffer], *, axis: int) -> Buffer:
    return dag.compute("joined", out.shape, functools.partial(_chosen, tensors, axis, 0))


def _pad(
    dag: Dag, out: TensorType, x: Buffer, *, widths: Sequence[int], mode: str, value: float
) -> Buffer:
    def source(axis: int, index: Index) -> Index:
        index, last = index - widths[2 * axis], x.shape[axis] - 1
        if mode == "constant" or not any(widths[2 * axis : 2 * axis + 2]):
            return index
        if mode == "replicate":
            return minimum(maximum(index, 0), last)
        return minimum(maximum(index, -index), 2 * last - index)

    return dag.compute(
        "padded", out.shape, lambda i: dag.read(x, [source(*at) for at in enumerate(i)], value)
    )


def _take(dag: Dag, out: TensorType, x: Buffer, indices: Buffer, *, axis: int) -> Buffer:
    """An index out of range is undefined, and here reads the nearest element."""
    axis %= x.rank
    size, end, zero = x.shape[axis], axis + indices.rank, ir.literal(0, x.dtype)

    def element(i: Shape) -> Expr:
        if size == 0:
            return zero
        given = ir.cast(indices[i[axis:end]], "int64")
        wanted = ir.Select(ir.prim("less", given, 0), given + ir.IndexValue(size), given)
        found = x.look_up([*i[:axis], wanted, *i[end:]])
        if ir.Ranges().proves(size - 1):
            return found
        return ir.Select(compare("less", 0, size), found, zero)

    return dag.compute("taken", out.shape, element)


def _tile(dag: Dag, out: TensorType, x: Buffer, *, repeats: Sequence[int]) -> Buffer:
    def element(i: Shape) -> Expr:
        axes = zip(i, x.shape, repeats, strict=True)
        return x[
            [index if count == 1 or size == 0 else index % size for index, size, count in axes]
        ]

    return dag.compute("tiled", out.shape, element)


def _flip(dag: Dag, out: TensorType, x: Buffer, *, axes: Sequence[int]) -> Buffer:
    flipped = normal_axes(axes, x.rank)

    def element(i: Shape) -> Expr:
        return x[[x.shape[a] - 1 - i[a] if a in flipped else i[a] for a in range(x.rank)]]

    return dag.compute("flipped", out.shape, element)


def _triangle(side: str, dag: Dag, out: TensorType, x: Buffer, *, diagonal: int) -> Buffer:
    def element(i: Shape) -> Expr:
        return ir.Select(compare(side, i[-1] - i[-2], diagonal), x[i], ir.literal(0, x.dtype))

    return dag.compute("triangle", out.shape, element)


def _full(dag: Dag, out: TensorType, *, value: float, **_: object) -> Buffer:
    return dag.compute("full", out.shape, lambda i: ir.literal(value, out.dtype))


def _arange(dag: Dag, out: TensorType, *, start: int, step: int, **_: object) -> Buffer:
    return dag.compute("arange", out.shape, lambda i: as_number(start + step * i[0], out.dtype))


RULES: Rules = {
    "reshape": _reshape,
    "flatten": _reshape,
    "squeeze": _squeeze,
    "expand_dims": _expand_dims,
    "permute_dims": _permute_dims,
    "broadcast_to": _broadcast_to,
    "strided_slice": _strided_slice,
    "split": _split,
    "concat": _concat,
    "pad": _pad,
    "take": _take,
    "tile": _tile,
    "flip": _flip,
    "tril": functools.partial(_triangle, "less_equal"),
    "triu": functools.partial(_triangle, "greater_equal"),
    "full": _full,
    "arange": _arange,
}
