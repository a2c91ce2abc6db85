"""Lowering of the elementwise operators: a scalar formula, broadcast over the result."""

import functools
import math
from collections.abc import Callable, Mapping

from fuzzir_compiler import ir
from fuzzir_compiler.context import Rules
from fuzzir_compiler.ir import Buffer, Expr, prim
from fuzzir_compiler.legalize.te import Dag, broadcast_index, widened


def _compound(formula: Callable[..., Expr]) -> Callable[..., Expr]:
    """Several steps, with one rounding to 16 bits at the end."""
    return lambda *xs, **attrs: ir.cast(formula(*map(widened, xs), **attrs), xs[0].dtype)


def _sigmoid(x: Expr) -> Expr:
    return prim("divide", 1, prim("exp", prim("negative", x)) + 1)


def _log_add_exp(x: Expr, y: Expr) -> Expr:
    larger = prim("greater", x, y)
    peak, rest = ir.Select(larger, x, y), ir.Select(larger, y, x)
    # Equal infinities have no difference to take.
    both_infinite = prim("logical_and", prim("equal", x, y), _is_infinite(x))
    return ir.Select(both_infinite, x, peak + prim("log1p", prim("exp", rest - peak)))


def _softplus(x: Expr) -> Expr:
    above = x + prim("log1p", prim("exp", prim("negative", x)))
    return ir.Select(prim("greater", x, 0), above, prim("log1p", prim("exp", x)))


def _is_infinite(x: Expr) -> Expr:
    return prim("equal", prim("abs", x), math.inf)


def _sign(x: Expr) -> Expr:
    """Zero and NaN are their own signs."""
    one = ir.literal(1, x.dtype)
    rest = ir.Select(prim("less", x, 0), prim("negative", one), x * 0)
    return ir.Select(prim("greater", x, 0), one, rest)


def _leaky(x: Expr, alpha: Expr | float) -> Expr:
    return ir.Select(prim("greater", x, 0), x, x * alpha)


_FORMULAS: Mapping[str, Callable[..., Expr]] = {
    **{name: functools.partial(prim, name) for name in ir.PRIMITIVES},
    "square": lambda x: x * x,
    "relu": lambda x: prim("maximum", x, 0),
    "sign": _sign,
    "clip": lambda x, low, high: prim("minimum", prim("maximum", x, low), high),
    "rsqrt": _compound(lambda x: prim("divide", 1, prim("sqrt", x))),
    "sigmoid": _compound(_sigmoid),
    "silu": _compound(lambda x: x * _sigmoid(x)),
    "gelu": _compound(lambda x: x * 0.5 * (prim("erf", x * math.sqrt(0.5)) + 1)),
    "softplus": _compound(_softplus),
    "log_add_exp": _compound(_log_add_exp),
    "leaky_relu": _compound(_leaky),
    "prelu": _leaky,
    "where": ir.Select,
    "cast": ir.cast,
}
_FLOAT_CLASSES: Mapping[str, Callable[[Expr], Expr]] = {
    "isnan": functools.partial(prim, "isnan"),
    "isinf": _is_infinite,
    "isfinite": lambda x: prim("less", prim("abs", x), math.inf),
}


def map_formula(
    name: str,
    formula: Callable[..., Expr],
    dag: Dag,
    out: ir.TensorType,
    *operands: Buffer,
    **attrs: object,
) -> Buffer:
    def element(i: ir.Shape) -> Expr:
        return formula(*(x[broadcast_index(x.shape, i)] for x in operands), **attrs)

    return dag.compute(name, out.shape, element)


def _classify(name: str, dag: Dag, out: ir.TensorType, x: Buffer) -> Buffer | None:
    formula = dag.rules["elementwise.float_class"](name)
    return map_formula(name, formula, dag, out, x) if formula else None


RULES: Rules = {
    **{name: functools.partial(map_formula, name, formula) for name, formula in _FORMULAS.items()},
    **{name: functools.partial(_classify, name) for name in _FLOAT_CLASSES},
}
STEPS: Rules = {"elementwise.float_class": _FLOAT_CLASSES.get}
