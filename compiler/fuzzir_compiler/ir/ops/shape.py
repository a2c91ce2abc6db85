"""Signatures of the operators that only move elements."""

import itertools
from collections.abc import Sequence

from fuzzir_compiler.ir import symbolic
from fuzzir_compiler.ir.dtypes import DTYPES
from fuzzir_compiler.ir.errors import DiagnosticError
from fuzzir_compiler.ir.ops.signature import (
    ENDS,
    INT,
    INT_OR_INTS,
    INTS,
    SHAPE,
    Operator,
    broadcast_shapes,
    normal_axes,
    normal_axis,
)
from fuzzir_compiler.ir.ranges import Ranges, same_size, size_max, size_min
from fuzzir_compiler.ir.symbolic import Index, Shape
from fuzzir_compiler.ir.types import TensorType, TupleType, same_shape, tensors_in


def slice_start(size: Index, begin: int) -> Index:
    return begin if begin >= 0 else size_max(size + begin, 0)


def split_points(size: Index, sections: int | Sequence[int]) -> list[Index]:
    """Where each part starts, and where the last one ends."""
    if isinstance(sections, int):
        part = symbolic.divide_exactly(size, sections) if 0 < sections <= 1024 else None
        if part is None:
            raise DiagnosticError(f"cannot split size {size} into {sections} equal parts")
        return [part * number for number in range(sections + 1)]
    points = [0, *sections, size]
    if not all(Ranges().proves(end - start) for start, end in itertools.pairwise(points)):
        raise DiagnosticError(f"split points {list(sections)} must ascend within size {size}")
    return points


def _with_size(shape: Shape, axis: int, size: Index) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _reshape(x: TensorType, *, shape: Shape) -> TensorType:
    """One size may be -1, for whatever is left."""
    count = symbolic.product(x.shape)
    if shape.count(-1) == 1:
        rest = symbolic.divide_exactly(count, -symbolic.product(shape))
        shape = shape if rest is None else _with_size(shape, shape.index(-1), rest)
    if not all(map(Ranges().proves, shape)) or not same_size(symbolic.product(shape), count):
        raise DiagnosticError(f"cannot reshape {x} to {list(shape)}")
    return TensorType(shape, x.dtype)


def _flatten(x: TensorType) -> TensorType:
    return TensorType((symbolic.product(x.shape),), x.dtype)


def _squeeze(x: TensorType, *, axes: Sequence[int]) -> TensorType:
    dropped = normal_axes(axes, x.rank)
    if any(x.shape[axis] != 1 for axis in dropped):
        raise DiagnosticError(f"axes {list(axes)} of {x} must have size 1")
    return TensorType(tuple(s for axis, s in enumerate(x.shape) if axis not in dropped), x.dtype)


def _expand_dims(x: TensorType, *, axes: Sequence[int]) -> TensorType:
    rank = x.rank + len(axes)
    added, sizes = normal_axes(axes, rank), iter(x.shape)
    return TensorType(tuple(1 if axis in added else next(sizes) for axis in range(rank)), x.dtype)


def _permute_dims(x: TensorType, *, axes: Sequence[int]) -> TensorType:
    if len(axes) != x.rank:
        raise DiagnosticError(f"axes {list(axes)} are not an order of the axes of {x}")
    return TensorType(tuple(x.shape[axis] for axis in normal_axes(axes, x.rank)), x.dtype)


def _broadcast_to(x: TensorType, *, shape: Shape) -> TensorType:
    if not same_shape(broadcast_shapes(x.shape, shape), shape):
        raise DiagnosticError(f"cannot broadcast {x} to {list(shape)}")
    return TensorType(shape, x.dtype)


def _strided_slice(
    x: TensorType,
    *,
    axes: Sequence[int],
    begin: Sequence[int],
    end: Sequence[int | None],
    strides: Sequence[int],
) -> TensorType:
    """As Python's slices, with positive strides."""
    if not len(axes) == len(begin) == len(end) == len(strides) or min(strides, default=1) < 1:
        raise DiagnosticError("needs a begin, an end and a positive stride for each axis")
    shape = x.shape
    for axis, first, last, step in zip(normal_axes(axes, x.rank), begin, end, strides, strict=True):
        size = shape[axis]
        stop = size if last is None else size + last if last < 0 else size_min(size, last)
        length = size_max(stop - slice_start(size, first), 0)
        shape = _with_size(shape, axis, (length + step - 1) // step)
    return TensorType(shape, x.dtype)


def _split(x: TensorType, *, sections: int | Sequence[int], axis: int) -> TupleType:
    """`sections` is a number of equal parts, or the points at which to cut."""
    axis = normal_axis(axis, x.rank)
    return TupleType(
        tuple(
            TensorType(_with_size(x.shape, axis, end - start), x.dtype)
            for start, end in itertools.pairwise(split_points(x.shape[axis], sections))
        )
    )


def _concat(tensors: TupleType, *, axis: int) -> TensorType:
    first, *rest = tensors_in(tensors)
    axis = normal_axis(axis, first.rank)
    size = first.shape[axis]
    for other in rest:
        if other.rank != first.rank or not same_shape(
            _with_size(other.shape, axis, 0), _with_size(first.shape, axis, 0)
        ):
            raise DiagnosticError(f"cannot join {first} and {other} along axis {axis}")
        size += other.shape[axis]
    return TensorType(_with_size(first.shape, axis, size), first.dtype)


_AXIS = INT.defaulting_to(0)
_SLICE = {"axes": INTS, "begin": INTS, "end": ENDS, "strides": INTS}

OPERATORS = [
    Operator("reshape", "shape", ("x",), DTYPES, _reshape, {"shape": SHAPE}),
    Operator("flatten", "shape", ("x",), DTYPES, _flatten),
    Operator("squeeze", "shape", ("x",), DTYPES, _squeeze, {"axes": INTS}),
    Operator("expand_dims", "shape", ("x",), DTYPES, _expand_dims, {"axes": INTS}),
    Operator("permute_dims", "shape", ("x",), DTYPES, _permute_dims, {"axes": INTS}),
    Operator("broadcast_to", "shape", ("x",), DTYPES, _broadcast_to, {"shape": SHAPE}),
    Operator("strided_slice", "shape", ("x",), DTYPES, _strided_slice, _SLICE),
    Operator("split", "shape", ("x",), DTYPES, _split, {"sections": INT_OR_INTS, "axis": _AXIS}),
    Operator("concat", "shape", ("tensors",), DTYPES, _concat, {"axis": _AXIS}),
]
