"""Signatures of the neural-network operators."""

from collections.abc import Sequence

from fuzzir_compiler.ir.dtypes import FLOATS, NUMBERS
from fuzzir_compiler.ir.errors import DiagnosticError
from fuzzir_compiler.ir.ops.signature import (
    FLOAT,
    INT,
    INTS,
    Operator,
    broadcast_shapes,
    normal_axes,
    normal_axis,
)
from fuzzir_compiler.ir.ranges import same_size
from fuzzir_compiler.ir.types import TensorType, same_shape


def _layer_norm(
    x: TensorType,
    *,
    weight: TensorType | None,
    bias: TensorType | None,
    axes: Sequence[int],
    epsilon: float,
) -> TensorType:
    """`weight` and `bias` have the sizes of `axes`, in that order."""
    if not axes or epsilon < 0:
        raise DiagnosticError("needs at least one axis, and an epsilon of at least 0")
    sizes = tuple(x.shape[axis] for axis in normal_axes(axes, x.rank))
    for role, operand in (("weight", weight), ("bias", bias)):
        if operand is not None and not same_shape(operand.shape, sizes):
            raise DiagnosticError(f"{role} must have shape {list(sizes)}, got {operand}")
    return x


def _softmax(x: TensorType, *, axis: int) -> TensorType:
    normal_axis(axis, x.rank)
    return x


def _matmul(x: TensorType, y: TensorType) -> TensorType:
    """As NumPy's: leading axes broadcast, and a vector loses the axis that it was lent."""
    if not x.rank or not y.rank or not same_size(x.shape[-1], y.shape[-min(y.rank, 2)]):
        raise DiagnosticError(f"cannot multiply {x} by {y}")
    columns = y.shape[-1:] if y.rank > 1 else ()
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    return TensorType(batch + x.shape[-2:-1] + columns, x.dtype)


def _attention(
    query: TensorType, key: TensorType, value: TensorType, *, scale: float | None
) -> TensorType:
    """Operands are (batch, sequence, heads, features). `scale=None` is 1 / sqrt(features)."""
    if not query.rank == key.rank == value.rank == 4:
        raise DiagnosticError("operands must have rank 4")
    batch, _, heads, features = query.shape
    keys = (batch, key.shape[1], heads)
    if not same_shape(key.shape + value.shape[:3], (*keys, features, *keys)):
        raise DiagnosticError(f"query {query}, key {key} and value {value} do not fit together")
    return TensorType(query.shape[:3] + value.shape[3:], query.dtype)


OPERATORS = [
    Operator(
        "layer_norm",
        "network",
        ("x",),
        FLOATS,
        _layer_norm,
        {"axes": INTS.defaulting_to((-1,)), "epsilon": FLOAT.defaulting_to(1e-5)},
        optional=("weight", "bias"),
    ),
    Operator("softmax", "network", ("x",), FLOATS, _softmax, {"axis": INT.defaulting_to(-1)}),
    Operator("matmul", "network", ("x", "y"), NUMBERS, _matmul),
    Operator(
        "attention",
        "network",
        ("query", "key", "value"),
        FLOATS,
        _attention,
        {"scale": FLOAT.defaulting_to(None)},
    ),
]
