"""The neural-network operators. A shape that does not fit raises `ValueError`, as in NumPy."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fuzzir_oracles.bounded import Bounded, format_of
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.numerics import arithmetic, folds, functions
from fuzzir_oracles.numerics.rounding import either_zero, forget, only_finite, widen
from fuzzir_oracles.reference.reduction import moments, per_row, working


def _along_rows(
    contract: Contract, x: Bounded, axes: Sequence[int], change: Callable[[Bounded], Bounded]
) -> Bounded:
    """Change the rows that those axes make up, in the working dtype, and put them back."""
    rank = len(x.shape)
    inner = normalize_axis_tuple(axes, rank)
    order = [*(axis for axis in range(rank) if axis not in inner), *inner]
    shape = [x.shape[axis] for axis in order]
    rows = arithmetic.cast(change(folds.rows_of(working(contract, x), inner)), x.dtype)
    rows = functions.formula(contract, Bounded(*either_zero(rows.lo, rows.hi), x.dtype))
    return rows.moved(lambda ends: ends.reshape(shape).transpose(np.argsort(order)))


def _layer_norm(
    contract: Contract,
    x: Bounded,
    *,
    weight: Bounded | None,
    bias: Bounded | None,
    axes: Sequence[int],
    epsilon: float,
) -> Bounded:
    sizes = tuple(x.shape[axis] for axis in normalize_axis_tuple(axes, len(x.shape)))
    if not axes or epsilon < 0 or any(p is not None and p.shape != sizes for p in (weight, bias)):
        raise ValueError(f"weight and bias must have the shape {sizes}, of at least one axis")

    def normalize(rows: Bounded) -> Bounded:
        distances, variance = moments(rows)
        padded = widen(arithmetic.add(variance, Bounded.exactly(epsilon, rows.dtype)), 1)
        scale = functions.rsqrt(contract, padded)
        result = widen(arithmetic.multiply(distances, per_row(scale)), 1)
        if weight is not None:
            factor = working(contract, weight).moved(np.ravel)
            result = widen(arithmetic.multiply(result, factor), 1)
            # The weight may meet the scale first, and overflow or underflow there.
            joint, limits = per_row(scale).magnitude * factor.magnitude, format_of(rows.dtype)
            unsafe = (joint > limits.largest) | ((joint > 0) & (joint < limits.smallest_normal))
            result = forget(result, unsafe)
        if bias is not None:
            result = widen(arithmetic.add(result, working(contract, bias).moved(np.ravel)), 1)
        return result

    return _along_rows(contract, x, axes, normalize)


def _probabilities(contract: Contract, rows: Bounded) -> Bounded:
    shifted = widen(arithmetic.subtract(rows, per_row(folds.greatest(rows))), 1)
    # Whatever the peak turns out to be, no element exceeds it.
    shifted = Bounded(
        shifted.lo, np.where(shifted.unknown, np.inf, np.minimum(shifted.hi, 0.0)), rows.dtype
    )
    powers = functions.exp(contract, shifted)
    # Vector code flushes a subnormal power to zero.
    flushed = (powers.lo >= 0) & (powers.lo < 2 * format_of(rows.dtype).smallest_normal)
    powers = Bounded(np.where(flushed, 0.0, powers.lo), powers.hi, rows.dtype)
    return widen(arithmetic.divide(powers, per_row(folds.total(powers))), 2)


def _softmax(contract: Contract, x: Bounded, *, axis: int) -> Bounded:
    return _along_rows(contract, x, [axis], lambda rows: _probabilities(contract, rows))


def _matmul(contract: Contract, x: Bounded, y: Bounded) -> Bounded:
    if not x.shape or not y.shape or x.shape[-1] != y.shape[-min(len(y.shape), 2)]:
        raise ValueError(f"cannot multiply {x.shape} by {y.shape}")
    left, right, lent = working(contract, x), working(contract, y), []
    if len(x.shape) == 1:
        left = left.moved(lambda ends: ends[None, :])
        lent.append(-2)
    if len(y.shape) == 1:
        right = per_row(right)
        lent.append(-1)
    result = arithmetic.cast(folds.dot(left, right), x.dtype)
    return result.moved(lambda ends: ends.squeeze(tuple(lent)))


def _attention(
    contract: Contract, query: Bounded, key: Bounded, value: Bounded, *, scale: float | None
) -> Bounded:
    batch, _, heads, features = query.shape
    keys = (batch, key.shape[1] if len(key.shape) == 4 else -1, heads)
    if key.shape != (*keys, features) or value.shape[:-1] != keys:
        raise ValueError(f"{query.shape}, {key.shape} and {value.shape} do not fit together")

    def arranged(x: Bounded, *order: int) -> Bounded:
        return only_finite(working(contract, x)).moved(lambda ends: ends.transpose(order))

    # The scale may be applied to the operands, before their products are rounded.
    dots = folds.dot(arranged(query, 0, 2, 1, 3), arranged(key, 0, 2, 3, 1), extra_roundings=6)
    factor = np.float64(features) ** -0.5 if scale is None else scale
    scores = arithmetic.multiply(dots, Bounded.exactly(factor, dots.dtype))
    weights = _probabilities(contract, only_finite(widen(scores, 2)))
    values = arranged(value, 0, 2, 1, 3)
    mixed = folds.dot(weights, values, extra_roundings=4)
    # A one-pass implementation sums the values before it divides by the total weight.
    crowded = values.magnitude.sum(-2, keepdims=True) * 2 > format_of(values.dtype).largest
    result = arithmetic.cast(forget(mixed, crowded), query.dtype)
    return result.moved(lambda ends: ends.transpose(0, 2, 1, 3))


RULES: Mapping[str, Callable[..., Bounded]] = {
    "layer_norm": _layer_norm,
    "softmax": _softmax,
    "matmul": _matmul,
    "attention": _attention,
}
