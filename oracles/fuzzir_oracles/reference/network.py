"""The neural-network operators. A shape that does not fit raises `ValueError`, as in NumPy."""

from collections.abc import Callable, Mapping

import numpy as np

from fuzzir_compiler.ir import Array
from fuzzir_oracles.arrays import ZERO
from fuzzir_oracles.bounded import Bounded, format_of
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.numerics import arithmetic, folds, functions
from fuzzir_oracles.numerics.flushing import after_flushes
from fuzzir_oracles.numerics.rounding import forget, only_finite, settle, widen
from fuzzir_oracles.reference import norms
from fuzzir_oracles.reference.attributes import FINITE, INTEGER, INTEGERS, Schemas
from fuzzir_oracles.reference.reduction import Rows, finished, per_row, working


def _shifted(rows: Bounded) -> Bounded:
    shifted = widen(arithmetic.subtract(rows, per_row(folds.greatest(rows))), 1)
    # Whatever the peak turns out to be, no element exceeds it.
    hi = np.where(shifted.unknown, np.inf, np.minimum(shifted.hi, ZERO))
    return Bounded(shifted.lo, hi, rows.dtype, is_known=shifted.is_known)


def _powers(contract: Contract, shifted: Bounded) -> Bounded:
    return functions.flushable(contract, functions.exp(contract, shifted))


def _beside_infinity(rows: Bounded) -> Array:
    """The lesser elements of a row whose peak is +inf.

    Their share is 0 by the definition, exp(x) / sum(exp(x)), and NaN once the peak is subtracted.
    """
    peak = rows.lo.max(-1, keepdims=True, initial=-np.inf)
    return np.asarray((peak == np.inf) & (rows.lo < peak))


def probabilities(contract: Contract, rows: Bounded) -> Bounded:
    powers = _powers(contract, _shifted(rows))
    shares = widen(arithmetic.divide(powers, per_row(folds.total(powers))), 2)
    return forget(shares, _beside_infinity(rows))


def _softmax(contract: Contract, x: Bounded, *, axis: int) -> Bounded:
    rows = Rows(x.shape, [axis])
    return finished(
        contract, rows.back(probabilities(contract, rows.of(working(contract, x)))), x.dtype
    )


def _log_softmax(contract: Contract, x: Bounded, *, axis: int) -> Bounded:
    rows = Rows(x.shape, [axis])
    scores = rows.of(working(contract, x))
    shifted = _shifted(scores)
    total = folds.total(_powers(contract, shifted))
    result = arithmetic.subtract(shifted, per_row(functions.monotone(np.log, contract, total)))
    result = forget(widen(result, 1), _beside_infinity(scores))
    return finished(contract, rows.back(result), x.dtype)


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
    return result.moved(lambda ends: ends.squeeze(tuple(lent))) if lent else result


def heads_first(x: Bounded) -> Bounded:
    """Between (batch, sequence, heads, features) and (batch, heads, sequence, features)."""
    return x.moved(lambda ends: ends.transpose(0, 2, 1, 3))


def transposed(x: Bounded) -> Bounded:
    return x.moved(lambda ends: ends.swapaxes(-1, -2))


def attention_scale(query: Bounded, scale: float | None) -> Bounded:
    return Bounded.exactly(
        np.float64(query.shape[-1]) ** -0.5 if scale is None else scale, query.dtype
    )


def attention_weights(
    contract: Contract, query: Bounded, key: Bounded, mask: Bounded | None, scale: float | None
) -> Bounded:
    """From operands with the heads first. Implementations differ on a query that sees no key."""
    # The scale may be applied to the operands, before their products are rounded. ONNX defines
    # it so, and then a large operand overflows though its product with the other would not.
    factor, largest = attention_scale(query, scale), format_of(query.dtype).largest
    query, key = (forget(x, x.magnitude * factor.magnitude > largest) for x in (query, key))
    dots = folds.dot(query, transposed(key), extra_roundings=6)
    scores = only_finite(widen(arithmetic.multiply(dots, factor), 2))
    if mask is not None:
        seen = mask.moved(lambda ends: np.broadcast_to(ends, dots.shape))
        masked = arithmetic.select(seen, scores, Bounded.exactly(-np.inf, dots.dtype))
        scores = forget(masked, scores.unknown)
    return only_finite(probabilities(contract, scores))


def _attention(
    contract: Contract,
    query: Bounded,
    key: Bounded,
    value: Bounded,
    *,
    mask: Bounded | None,
    scale: float | None,
) -> Bounded:
    batch, _, heads, features = query.shape
    keys = (batch, key.shape[1] if len(key.shape) == 4 else -1, heads)
    if key.shape != (*keys, features) or value.shape[:-1] != keys:
        raise ValueError(f"{query.shape}, {key.shape} and {value.shape} do not fit together")
    q, k, v = (heads_first(only_finite(working(contract, x))) for x in (query, key, value))
    weights = attention_weights(contract, q, k, mask, scale)
    if contract.half_attention_weights and query.dtype != weights.dtype:
        half = format_of(query.dtype)
        error = half.roundoff * weights.magnitude + half.smallest
        weights = settle(weights.lo - error, weights.hi + error, weights.dtype, weights)
    mixed = folds.dot(after_flushes(contract, weights, 1), v, extra_roundings=4)
    # A one-pass implementation sums the values before it divides by the total weight.
    crowded = v.magnitude.sum(-2, keepdims=True) * 2 > format_of(v.dtype).largest
    return heads_first(arithmetic.cast(forget(mixed, crowded), query.dtype))


RULES: Mapping[str, Callable[..., Bounded]] = {
    **norms.RULES,
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "matmul": _matmul,
    "attention": _attention,
}

_EPSILON = {"epsilon": FINITE.or_else(1e-5)}
ATTRIBUTES: Schemas = {
    **{op: {"axes": INTEGERS.or_else((-1,)), **_EPSILON} for op in ("layer_norm", "rms_norm")},
    "group_norm": {"groups": INTEGER, **_EPSILON},
    "instance_norm": _EPSILON,
    "batch_norm": _EPSILON,
    **{op: {"axis": INTEGER.or_else(-1)} for op in ("softmax", "log_softmax")},
    "attention": {"scale": FINITE.or_else(None)},
}
