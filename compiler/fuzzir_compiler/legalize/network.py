"""Lowering of the neural-network operators."""

from collections.abc import Callable, Sequence

from fuzzir_compiler import ir
from fuzzir_compiler.context import Rules
from fuzzir_compiler.ir import Buffer, Expr, Shape, TensorType, prim
from fuzzir_compiler.legalize.reduction import Rows, narrowed, two_pass_moments
from fuzzir_compiler.legalize.te import Dag, broadcast_index, widened

Moments = Callable[[Dag, Buffer, Rows], tuple[Buffer, Callable[[Shape], Expr]]]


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
    rows = Rows(x.shape, axes)
    mean, variance = moments(dag, x, rows)
    scale = dag.compute(
        "scale", rows.shape, lambda i: prim("divide", 1, prim("sqrt", variance(i) + epsilon))
    )

    def element(p: Shape) -> Expr:
        value = (widened(x[p]) - mean[rows.row(p)]) * scale[rows.row(p)]
        if weight is not None:
            value *= widened(weight[rows.position(p)])
        if bias is not None:
            value += widened(bias[rows.position(p)])
        return ir.cast(value, out.dtype)

    return dag.compute("normalized", out.shape, element)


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
    dag: Dag, out: TensorType, query: Buffer, key: Buffer, value: Buffer, *, scale: float | None
) -> Buffer:
    batch, queries, heads, features = query.shape
    keys = key.shape[1]

    def match(i: Shape, k: Shape) -> Expr:
        b, h, q, s = i
        return widened(query[b, q, h, k[0]]) * widened(key[b, s, h, k[0]])

    def scaled(i: Shape) -> Expr:
        if scale is not None:
            return dots[i] * scale
        return dots[i] / prim("sqrt", ir.cast(ir.IndexValue(features), dots.dtype))

    def mix(i: Shape, k: Shape) -> Expr:
        b, q, h, f = i
        return weights[b, h, q, k[0]] * widened(value[b, k[0], h, f])

    dots = dag.reduce("dots", (batch, heads, queries, keys), (features,), "add", match)
    weights = _probabilities(dag, dag.compute("scores", dots.shape, scaled), -1, dots.dtype)
    return narrowed(dag, dag.reduce("attention", out.shape, (keys,), "add", mix), out.dtype)


RULES: Rules = {
    "layer_norm": layer_norm,
    "softmax": _softmax,
    "matmul": _matmul,
    "attention": _attention,
}
