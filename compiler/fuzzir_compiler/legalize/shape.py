"""Lowering of the operators that only move elements: each is a map from output to input index."""

import functools
from collections.abc import Sequence

from fuzzir_compiler import ir
from fuzzir_compiler.context import Rules
from fuzzir_compiler.ir import Buffer, Expr, Index, Shape, TensorType
from fuzzir_compiler.ir.ops.shape import slice_start, split_points
from fuzzir_compiler.ir.ops.signature import normal_axes
from fuzzir_compiler.ir.symbolic import flat_index
from fuzzir_compiler.legalize.te import Dag, broadcast_index


def _reshape(dag: Dag, out: TensorType, x: Buffer, **_: object) -> Buffer:
    def element(i: Shape) -> Expr:
        if 0 in x.shape:
            return x[(0,) * len(x.shape)]  # Never runs, and so need not divide by the 0.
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
            indices[axis] = slice_start(x.shape[axis], first) + step * i[axis]
        return x[indices]

    return dag.compute("sliced", out.shape, element)


def _shifted(x: Buffer, axis: int, offset: Index, i: Shape) -> Expr:
    indices = list(i)
    indices[axis] += offset
    return x[indices]


def _split(
    dag: Dag, out: ir.TupleType, x: Buffer, *, sections: int | Sequence[int], axis: int
) -> list[Buffer]:
    starts = split_points(x.shape[axis], sections)[:-1]
    return [
        dag.compute("part", part.shape, functools.partial(_shifted, x, axis, start))
        for part, start in zip(ir.tensors_in(out), starts, strict=True)
    ]


def _concat(dag: Dag, out: TensorType, tensors: Sequence[Buffer], *, axis: int) -> Buffer:
    def choose(parts: Sequence[Buffer], start: Index, i: Shape) -> Expr:
        """A binary search, so that many parts make a shallow expression."""
        if len(parts) == 1:
            return _shifted(parts[0], axis, -start, i)
        left, right = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        middle = start + sum(part.shape[axis] for part in left)
        in_left = ir.prim("less", ir.IndexValue(i[axis]), ir.IndexValue(middle))
        return ir.Select(in_left, choose(left, start, i), choose(right, middle, i))

    return dag.compute("joined", out.shape, functools.partial(choose, tensors, 0))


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
}
