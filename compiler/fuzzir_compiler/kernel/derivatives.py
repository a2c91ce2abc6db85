"""The chain rule for a scalar expression: what each of its loads receives from its result."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from fuzzir_compiler import ir
from fuzzir_compiler.context import Rules
from fuzzir_compiler.ir import Expr, prim
from fuzzir_compiler.ir.verifier.bounds import facts_of


def _minus(x: Expr) -> Expr:
    return prim("negative", x)


def _one_minus_square(x: Expr) -> Expr:
    return prim("subtract", 1, x * x)


def _by_side(condition: Expr, g: Expr) -> tuple[Expr, Expr]:
    zero = ir.literal(0, g.dtype)
    return ir.Select(condition, g, zero), ir.Select(condition, zero, g)


def _power(g: Expr, y: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """a ** 0 is flat in a, and 0 ** b in b, where the formulas would give 0 * inf."""
    along_base, _ = _by_side(prim("not_equal", b, 0), g * b * prim("power", a, b - 1))
    along_exponent, _ = _by_side(prim("not_equal", y, 0), g * y * prim("log", a))
    return along_base, along_exponent


# From the result's gradient `g`, the result `y` and the operands, the gradient of each operand.
# An operation that is not here is constant between its jumps.
_DERIVATIVES: Mapping[str, Callable[..., tuple[Expr, ...]]] = {
    "negative": lambda g, y, x: (_minus(g),),
    "abs": lambda g, y, x: (ir.Select(prim("less", x, 0), _minus(g), g),),
    "exp": lambda g, y, x: (g * y,),
    "expm1": lambda g, y, x: (g * prim("exp", x),),
    "log": lambda g, y, x: (g / x,),
    "log1p": lambda g, y, x: (g / (x + 1),),
    "sqrt": lambda g, y, x: (g / (y * 2),),
    "erf": lambda g, y, x: (g * prim("exp", _minus(x * x)) * (2 / math.sqrt(math.pi)),),
    "sin": lambda g, y, x: (g * prim("cos", x),),
    "cos": lambda g, y, x: (_minus(g * prim("sin", x)),),
    "tan": lambda g, y, x: (g * (y * y + 1),),
    "asin": lambda g, y, x: (g / prim("sqrt", _one_minus_square(x)),),
    "acos": lambda g, y, x: (_minus(g / prim("sqrt", _one_minus_square(x))),),
    "atan": lambda g, y, x: (g / (x * x + 1),),
    "sinh": lambda g, y, x: (g * prim("cosh", x),),
    "cosh": lambda g, y, x: (g * prim("sinh", x),),
    "tanh": lambda g, y, x: (g * _one_minus_square(y),),
    "asinh": lambda g, y, x: (g / prim("sqrt", x * x + 1),),
    "acosh": lambda g, y, x: (g / prim("sqrt", x * x - 1),),
    "atanh": lambda g, y, x: (g / _one_minus_square(x),),
    "add": lambda g, y, a, b: (g, g),
    "subtract": lambda g, y, a, b: (g, _minus(g)),
    "multiply": lambda g, y, a, b: (g * b, g * a),
    "divide": lambda g, y, a, b: (g / b, _minus(g * y / b)),
    "trunc_mod": lambda g, y, a, b: (g, _minus(g * prim("trunc", a / b))),
    "power": _power,
    "maximum": lambda g, y, a, b: _by_side(prim("greater", a, b), g),
    "minimum": lambda g, y, a, b: _by_side(prim("less", a, b), g),
}
RULES: Rules = {f"derivative.{op}": rule for op, rule in _DERIVATIVES.items()}


@dataclass(frozen=True)
class Contribution:
    """`value` is to be added to the gradient of `load`, whose index is safe under `guards`.

    It is added at each point of `loops`, which go inside the block's own.
    """

    load: ir.Load
    value: Expr
    guards: ir.Shape = ()
    loops: ir.Loops = ()


def contributions(
    expr: Expr, gradient: Expr, rules: Rules, to_load: Callable[[ir.Load, Expr], Contribution]
) -> Iterator[Contribution]:
    """`to_load` makes the contribution of a load from the gradient that reaches it."""
    if not ir.is_float(expr.dtype):
        return
    match expr:
        case ir.Load():
            yield to_load(expr, gradient)
        case ir.Cast(value=inner) if ir.is_float(inner.dtype):
            yield from contributions(inner, ir.cast(gradient, inner.dtype), rules, to_load)
        case ir.Prim(op=op, args=args) if op in _DERIVATIVES:
            for arg, share in zip(
                args, rules[f"derivative.{op}"](gradient, expr, *args), strict=True
            ):
                yield from contributions(arg, share, rules, to_load)
        case ir.Select(condition=condition):
            # The whole value stays behind the condition, so the other side's NaN cannot leak in.
            for holds, side in ((True, expr.then), (False, expr.otherwise)):
                facts = tuple(facts_of(condition, holds=holds))
                for inner_part in contributions(side, gradient, rules, to_load):
                    value = _by_side(condition, inner_part.value)[not holds]
                    yield replace(inner_part, value=value, guards=facts + inner_part.guards)
