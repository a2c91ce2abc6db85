"""Lowering of the neural-network operators."""

import math
from collections.abc import Callable, Sequence

from fuzzir_compiler import ir
from fuzzir_compiler.context import Rules
from fuzzir_compiler.ir import Buffer, Expr, Shape, TensorType, prim
from fuzzir_compiler.legalize.reduction import Rows, narrowed, two_pass_moments
from fuzzir_compiler.legalize.te import Dag, as_number, broadcast_index, split_index, widened

_Element = Callable[[Shape], Expr]
Moments = Callable[[Dag, Buffer, Rows], tuple[Buffer, _Element]]


def layer_norm(
    dag: Dag,
    out: TensorType,
    x: Buffer,
    *,
    weight: Buffer | None,
    bias: Buffer | None,
    axes: Sequence[int],
    epsilon: float,
    moments: Moments = two_pass_moments,
) -> Buffer:
    rows = dag.rules["layer_norm.rows"](x.shape, axes)
    normal = _standardized(dag, x, rows, epsilon, moments)
    return _affine(dag, out, normal, weight, bias, rows.position)


def _inverse_root(dag: Dag, shape: Shape, variance: _Element, epsilon: float) -> Buffer:
    return dag.compute(
        "scale", shape, lambda i: prim("divide", 1, prim("sqrt", variance(i) + epsilon))
    )


def _standardized(
    dag: Dag, x: Buffer, rows: Rows, epsilon: float, moments: Moments = two_pass_moments
) -> _Element:
    mean, variance = moments(dag, x, rows)
    scale = _inverse_root(dag, rows.shape, variance, epsilon)
    return lambda p: (widened(x[p]) - mean[rows.row(p)]) * scale[rows.row(p)]


def _affine(
    dag: Dag,
    out: TensorType,
    normal: _Element,
    weight: Buffer | None,
    bias: Buffer | None,
    position: Callable[[Shape], Shape] = lambda p: p[1:2],
) -> Buffer:
    """`position` finds a point's weight and bias, which by default go by channel."""

    def element(p: Shape) -> Expr:
        value = normal(p)
        if weight is not None:
            value *= widened(weight[position(p)])
        if bias is not None:
            value += widened(bias[position(p)])
        return ir.cast(value, out.dtype)

    return dag.compute("normalized", out.shape, element)


def _sum_of_squares(dag: Dag, x: Buffer, rows: Rows) -> Buffer:
    return rows.reduce(dag, "squares", "add", lambda p: widened(x[p]) * widened(x[p]))


def _rms_norm(
    dag: Dag,
    out: TensorType,
    x: Buffer,
    *,
    weight: Buffer | None,
    axes: Sequence[int],
    epsilon: float,
) -> Buffer:
    rows = Rows(x.shape, axes)
    squares = dag.rules["rms_norm.sum_of_squares"](dag, x, rows)
    scale = _inverse_root(dag, rows.shape, lambda i: rows.average(squares, i), epsilon)
    return _affine(
        dag, out, lambda p: widened(x[p]) * scale[rows.row(p)], weight, None, rows.position
    )


def _group_norm(
    dag: Dag,
    out: TensorType,
    x: Buffer,
    *,
    weight: Buffer | None,
    bias: Buffer | None,
    groups: int,
    epsilon: float,
) -> Buffer:
    batch, channels, *spatial = x.shape
    each = channels // groups
    grouped = dag.compute(
        "grouped", (batch, groups, each, *spatial), lambda i: x[(i[0], i[1] * each + i[2], *i[3:])]
    )
    normal = _standardized(dag, grouped, Rows(grouped.shape, range(2, x.rank + 1)), epsilon)
    return _affine(
        dag, out, lambda p: normal((p[0], *split_index(p[1], groups, each), *p[2:])), weight, bias
    )


def _instance_norm(
    dag: Dag,
    out: TensorType,
    x: Buffer,
    *,
    weight: Buffer | None,
    bias: Buffer | None,
    epsilon: float,
) -> Buffer:
    normal = _standardized(dag, x, Rows(x.shape, range(2, x.rank)), epsilon)
    return _affine(dag, out, normal, weight, bias)


def _batch_norm(
    dag: Dag,
    out: TensorType,
    x: Buffer,
    mean: Buffer,
    variance: Buffer,
    *,
    weight: Buffer | None,
    bias: Buffer | None,
    epsilon: float,
) -> Buffer:
    scale = _inverse_root(dag, variance.shape, lambda c: widened(variance[c]), epsilon)
    return _affine(
        dag, out, lambda p: (widened(x[p]) - widened(mean[p[1]])) * scale[p[1]], weight, bias
    )


def _log_softmax(dag: Dag, out: TensorType, x: Buffer, *, axis: int) -> Buffer:
    rows = Rows(x.shape, [axis])
    peak = rows.reduce(dag, "peak", "maximum", lambda p: widened(x[p]))

    def shifted(p: Shape) -> Expr:
        return widened(x[p]) - peak[rows.row(p)]

    def at_peak(p: Shape) -> Expr:
        return ir.cast(prim("equal", shifted(p), 0), peak.dtype)

    # The peak's own 1 stays out of the sum, where it would swallow terms below an ulp.
    peaks = rows.reduce(dag, "peaks", "add", at_peak)
    rest = rows.reduce(dag, "rest", "add", lambda p: prim("exp", shifted(p)) - at_peak(p))
    level = dag.compute("level", rows.shape, lambda i: prim("log1p", rest[i] + (peaks[i] - 1)))
    return dag.compute(
        "result", x.shape, lambda p: ir.cast(shifted(p) - level[rows.row(p)], out.dtype)
    )


def _probabilities(dag: Dag, x: Buffer, axis: int, dtype: str) -> Buffer:
    rows = Rows(x.shape, [axis])
    peak = rows.reduce(dag, "peak", "maximum", lambda p: widened(x[p]))
    powers = dag.compute(
        "powers", x.shape, lambda p: prim("exp", widened(x[p]) - peak[rows.row(p)])
    )
    total = rows.reduce(dag, "total", "add", lambda p: powers[p])
    return dag.compute("softmax", x.shape, lambda p: ir.cast(powers[p] / total[rows.row(p)], dtype))


def _softmax(dag: Dag, out: TensorType, x: Buffer, *, axis: int) -> Buffer:
    return _probabilities(dag, x, axis, out.dtype)


def _matmul(dag: Dag, out: TensorType, x: Buffer, y: Buffer) -> Buffer:
    has_rows, has_columns = len(x.shape) > 1, len(y.shape) > 1
    batch_rank = out.rank - has_rows - has_columns

    def term(i: Shape, k: Shape) -> Expr:
        batch, row = i[:batch_rank], i[batch_rank : batch_rank + has_rows]
        column = i[batch_rank + has_rows :]
        left = x[broadcast_index(x.shape[:-2], batch) + row + k]
        right = y[broadcast_index(y.shape[:-2], batch) + k + column]
        return widened(left) * widened(right)

    return narrowed(dag, dag.reduce("matmul", out.shape, x.shape[-1:], "add", term), out.dtype)


def _attention(
    dag: Dag,
    out: TensorType,
    query: Buffer,
    key: Buffer,
    value: Buffer,
    *,
    mask: Buffer | None,
    scale: float | None,
) -> Buffer:
    batch, queries, heads, features = query.shape
    keys = key.shape[1]

    def match(i: Shape, k: Shape) -> Expr:
        b, h, q, s = i
        return widened(query[b, q, h, k[0]]) * widened(key[b, s, h, k[0]])

    def scaled(i: Shape) -> Expr:
        root = prim("sqrt", as_number(features, dots.dtype))
        score = dots[i] / root if scale is None else dots[i] * scale
        if mask is None:
            return score
        return ir.Select(
            mask[broadcast_index(mask.shape, i)], score, ir.literal(-math.inf, score.dtype)
        )

    def mix(i: Shape, k: Shape) -> Expr:
        b, q, h, f = i
        return weights[b, h, q, k[0]] * widened(value[b, k[0], h, f])

    dots = dag.reduce("dots", (batch, heads, queries, keys), (features,), "add", match)
    weights = _probabilities(dag, dag.compute("scores", dots.shape, scaled), -1, dots.dtype)
    return narrowed(dag, dag.reduce("attention", out.shape, (keys,), "add", mix), out.dtype)


RULES: Rules = {
    "layer_norm": layer_norm,
    "rms_norm": _rms_norm,
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "batch_norm": _batch_norm,
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "matmul": _matmul,
    "attention": _attention,
}
STEPS: Rules = {"layer_norm.rows": Rows, "rms_norm.sum_of_squares": _sum_of_squares}
