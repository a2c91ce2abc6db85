"""Lowering of the elementwise operators: a scalar formula, broadcast over the result."""

import functools
from collections.abc import Callable, Mapping

from fuzzir_compiler import ir
from fuzzir_compiler.context import Rules
from fuzzir_compiler.ir import Buffer, Expr, prim
from fuzzir_compiler.legalize.te import Dag, broadcast_index, widened


def _rsqrt(x: Expr) -> Expr:
    return ir.cast(prim("divide", 1, prim("sqrt", widened(x))), x.dtype)


def _sigmoid(x: Expr) -> Expr:
    return ir.cast(prim("divide", 1, prim("exp", prim("negative", widened(x))) + 1), x.dtype)


_FORMULAS: Mapping[str, Callable[..., Expr]] = {
    **{name: functools.partial(prim, name) for name in ir.PRIMITIVES},
    "square": lambda x: x * x,
    "relu": lambda x: prim("maximum", x, 0),
    "rsqrt": _rsqrt,
    "sigmoid": _sigmoid,
    "where": ir.Select,
    "cast": ir.cast,
}


def _map(name: str, dag: Dag, out: ir.TensorType, *operands: Buffer, **attrs: object) -> Buffer:
    def element(i: ir.Shape) -> Expr:
        return _FORMULAS[name](*(x[broadcast_index(x.shape, i)] for x in operands), **attrs)

    return dag.compute(name, out.shape, element)


RULES: Rules = {name: functools.partial(_map, name) for name in _FORMULAS}
