"""Lowering of the reductions, and the statistics that the norms share with them."""

import functools
from collections.abc import Callable, Sequence

from fuzzir_compiler import ir
from fuzzir_compiler.context import Rules
from fuzzir_compiler.ir import Buffer, Expr, Shape, TensorType, prim
from fuzzir_compiler.ir.ops.signature import normal_axes
from fuzzir_compiler.kernel.folds import identity
from fuzzir_compiler.legalize.te import Dag, as_number, compare, widened, with_index


class Rows:
    """Parts a shape into the reduced axes, which run along a row, and the axes that number rows."""

    def __init__(self, shape: Shape, axes: Sequence[int] | None, *, keepdims: bool = False) -> None:
        self._reduced = normal_axes(axes, len(shape))
        self._kept = [a for a in range(len(shape)) if keepdims or a not in self._reduced]
        self.over = self.position(shape)
        self.shape = tuple(1 if a in self._reduced else shape[a] for a in self._kept)

    def row(self, point: Shape) -> Shape:
        return tuple(0 if a in self._reduced else point[a] for a in self._kept)

    def position(self, point: Shape) -> Shape:
        return tuple(point[a] for a in self._reduced)

    def reduce(self, dag: Dag, name: str, op: str, term: Callable[[Shape], Expr]) -> Buffer:
        """`term` takes a point of the whole shape."""
        return dag.reduce(name, self.shape, self.over, op, lambda i, k: term(self.point(i, k)))

    def point(self, row: Shape, position: Shape) -> Shape:
        indices = dict(zip(self._kept, row, strict=True))
        indices.update(zip(self._reduced, position, strict=True))
        return tuple(indices[axis] for axis in sorted(indices))

    def average(self, total: Buffer, row: Shape) -> Expr:
        return total[row] / as_number(ir.product(self.over), total.dtype)


def two_pass_moments(dag: Dag, x: Buffer, rows: Rows) -> tuple[Buffer, Callable[[Shape], Expr]]:
    """Each row's mean, and its variance from the distances to that mean, which do not cancel."""
    total = rows.reduce(dag, "total", "add", lambda p: widened(x[p]))
    mean = dag.compute("mean", rows.shape, lambda i: rows.average(total, i))

    def squared_distance(p: Shape) -> Expr:
        distance = widened(x[p]) - mean[rows.row(p)]
        return distance * distance

    squares = rows.reduce(dag, "squares", "add", squared_distance)
    return mean, lambda i: rows.average(squares, i)


def narrowed(dag: Dag, tensor: Buffer, dtype: str) -> Buffer:
    if tensor.dtype == dtype:
        return tensor
    return dag.compute("result", tensor.shape, lambda i: ir.cast(tensor[i], dtype))


def _fold(
    op: str, dag: Dag, out: TensorType, x: Buffer, *, axes: Sequence[int] | None, keepdims: bool
) -> Buffer:
    rows = Rows(x.shape, axes, keepdims=keepdims)
    rounds = op in ("add", "multiply")
    total = rows.reduce(dag, "total", op, lambda p: widened(x[p]) if rounds else x[p])
    return narrowed(dag, total, out.dtype)


def _mean(
    dag: Dag, out: TensorType, x: Buffer, *, axes: Sequence[int] | None, keepdims: bool
) -> Buffer:
    rows = Rows(x.shape, axes, keepdims=keepdims)
    total = rows.reduce(dag, "total", "add", lambda p: widened(x[p]))
    return dag.compute("mean", out.shape, lambda i: ir.cast(rows.average(total, i), out.dtype))


def _variance(
    dag: Dag, out: TensorType, x: Buffer, *, axes: Sequence[int] | None, keepdims: bool
) -> Buffer:
    _, variance = two_pass_moments(dag, x, Rows(x.shape, axes, keepdims=keepdims))
    return dag.compute("variance", out.shape, lambda i: ir.cast(variance(i), out.dtype))


def _position(
    op: str, beats: str, dag: Dag, out: TensorType, x: Buffer, *, axis: int, keepdims: bool
) -> Buffer:
    """The first of equal values wins, and NaN beats every number."""
    rows = Rows(x.shape, [axis], keepdims=keepdims)

    def update(accumulators: Sequence[Expr], i: Shape, k: Shape) -> Sequence[Expr]:
        position, best = accumulators
        value = x[rows.point(i, k)]
        wins = prim(beats, value, best)
        if ir.is_float(x.dtype):
            first_nan = prim("logical_and", prim("isnan", value), prim("equal", best, best))
            wins = prim("logical_or", wins, first_nan)
        return ir.Select(wins, ir.IndexValue(k[0]), position), prim(op, best, value)

    start = ir.literal(0, out.dtype), identity(op, x.dtype)
    return dag.fold(("position", "best"), out.shape, rows.over, start, update)[0]


def _cumsum(dag: Dag, out: TensorType, x: Buffer, *, axis: int) -> Buffer:
    def element(sums: Buffer, i: Shape) -> Expr:
        earlier = sums[with_index(i, axis, i[axis] - 1)]
        return ir.Select(compare("greater", i[axis], 0), earlier + widened(x[i]), widened(x[i]))

    dtype = widened(ir.literal(0, x.dtype)).dtype
    return narrowed(dag, dag.scan("sums", x.shape, dtype, element), out.dtype)


RULES: Rules = {
    "cumsum": _cumsum,
    "sum": functools.partial(_fold, "add"),
    "prod": functools.partial(_fold, "multiply"),
    "max": functools.partial(_fold, "maximum"),
    "min": functools.partial(_fold, "minimum"),
    "any": functools.partial(_fold, "logical_or"),
    "all": functools.partial(_fold, "logical_and"),
    "mean": _mean,
    "variance": _variance,
    "argmax": functools.partial(_position, "maximum", "greater"),
    "argmin": functools.partial(_position, "minimum", "less"),
}
