"""Signatures of the reductions. `axes=None` reduces every axis."""

from collections.abc import Sequence

from fuzzir_compiler.ir.dtypes import FLOATS, NUMBERS
from fuzzir_compiler.ir.errors import DiagnosticError
from fuzzir_compiler.ir.ops.signature import BOOL, INT, INTS, Operator, normal_axes, normal_axis
from fuzzir_compiler.ir.ranges import Ranges
from fuzzir_compiler.ir.types import TensorType, TupleType

_OVER_AXES = {"axes": INTS.defaulting_to(None), "keepdims": BOOL.defaulting_to(False)}
_OVER_ONE_AXIS = {"axis": INT.defaulting_to(-1), "keepdims": BOOL.defaulting_to(False)}


def _reduce(x: TensorType, *, axes: Sequence[int] | None, keepdims: bool) -> TensorType:
    reduced = normal_axes(axes, x.rank)
    shape = (
        1 if axis in reduced else size
        for axis, size in enumerate(x.shape)
        if keepdims or axis not in reduced
    )
    return TensorType(tuple(shape), x.dtype)


def _position(x: TensorType, *, axis: int, keepdims: bool) -> TensorType:
    shape = _reduce(x, axes=[axis], keepdims=keepdims).shape
    return TensorType(shape, "int64")


def _scan(x: TensorType, *, axis: int) -> TensorType:
    normal_axes([axis], x.rank)
    return x


def _topk(x: TensorType, *, k: int, axis: int, largest: bool) -> TupleType:
    """The values in order, the most extreme first, and their indices."""
    axis = normal_axis(axis, x.rank)
    if k < 1 or not Ranges().proves(x.shape[axis] - k):
        raise DiagnosticError(f"k must be from 1 to the axis's size, {x.shape[axis]}, got {k}")
    shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])
    return TupleType((TensorType(shape, x.dtype), TensorType(shape, "int64")))


OPERATORS = [
    *(
        Operator(name, "reduction", ("x",), dtypes, _reduce, _OVER_AXES, selects=selects)
        for names, dtypes, selects in [
            (("sum", "prod"), NUMBERS, False),
            (("max", "min"), NUMBERS, True),
            (("mean", "variance"), FLOATS, False),
            (("any", "all"), ("bool",), False),
        ]
        for name in names
    ),
    Operator("cumsum", "reduction", ("x",), NUMBERS, _scan, {"axis": INT.defaulting_to(-1)}),
    Operator("argmax", "reduction", ("x",), NUMBERS, _position, _OVER_ONE_AXIS),
    Operator("argmin", "reduction", ("x",), NUMBERS, _position, _OVER_ONE_AXIS),
    Operator(
        "topk",
        "reduction",
        ("x",),
        NUMBERS,
        _topk,
        {"k": INT, "axis": INT.defaulting_to(-1), "largest": BOOL.defaulting_to(True)},
        gives_tuple=True,
        selects=True,
        since_format=2,
    ),
]
