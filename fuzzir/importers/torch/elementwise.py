"""Elementwise operators. Operands are promoted to the dtype that torch gives the result."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from fuzzir.importers.composites import elementwise as formulas
from fuzzir.importers.composites.elementwise import apply, scaled
from fuzzir.importers.composites.shape import broadcast
from fuzzir.importers.torch.call import Call, Operand, Rule
from fuzzir_compiler import ir

_SAME_NAME = """abs square relu exp expm1 log log1p sqrt rsqrt erf sin cos tan asin acos atan sinh
cosh tanh asinh acosh atanh sigmoid silu"""
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_ROOTS = {0.5: "sqrt", -0.5: "rsqrt"}
# Past this, softplus is its operand to the precision of float32.
_SOFTPLUS_IS_LINEAR = 17


def _unary(op: str) -> Rule:
    return lambda c, x: c.as_(c.op(op, c.as_(x, c.working_dtype())))


def _rounding(op: str) -> Rule:
    return lambda c, x: c.op(op, x) if ir.is_float(c.dtype) else x


def _test(op: str) -> Rule:
    return lambda c, x: c.op(op, x if ir.is_float(c.dtype_of(x)) else c.as_(x, "float32"))


def _formula(formula: Callable[..., str]) -> Rule:
    return lambda c, x: formula(c.builder, x)


def _logarithm(base: int) -> Rule:
    """A quotient of logarithms misses whole results by an ulp, and `floor` would show that."""

    def rule(c: Call, x: str) -> str:
        x = c.as_(c.as_(x), "float64")
        result = apply(c.builder, "divide", c.op("log", x), math.log(base))
        if c.dtype != "float64":
            return c.as_(result)
        whole = c.op("round", result)
        is_power = c.op("equal", apply(c.builder, "power", base, whole), x)
        is_near = apply(c.builder, "less", c.op("abs", c.op("subtract", result, whole)), 1e-12)
        return c.op("where", c.op("logical_and", is_power, is_near), whole, result)

    return rule


def _sign(c: Call, x: str) -> str:
    """torch gives 0 for NaN."""
    sign = _unary("sign")(c, x)
    assert isinstance(sign, str)
    return c.op("where", c.op("isnan", x), c.as_(0), sign) if ir.is_float(c.dtype) else sign


def combined(c: Call, op: str, *operands: Operand) -> str:
    dtype = c.working_dtype(*operands)
    return c.as_(c.op(op, *(c.as_(each, dtype) for each in operands)))


def _binary(op: str) -> Rule:
    return lambda c, x, other: combined(c, op, x, other)


def _sum(c: Call, op: str, x: Operand, y: Operand, alpha: Operand) -> str:
    """Unlike a factor, a number that is added is first rounded to the result's dtype."""
    x, y = c.as_(x), c.as_(y)
    if alpha == 1:
        return combined(c, op, x, y)
    alpha = c.as_(alpha)
    dtype = "int32" if c.dtype == "bool" else c.wide
    return c.as_(c.op(op, c.as_(x, dtype), c.op("multiply", c.as_(y, dtype), c.as_(alpha, dtype))))


def _divide(c: Call, x: Operand, other: Operand, rounding_mode: str | None = None) -> str:
    if rounding_mode is None:
        return combined(c, "divide", x, other)
    if not ir.is_float(c.dtype):
        return combined(c, f"{rounding_mode}_divide", x, other)
    if rounding_mode == "trunc":
        # By one number, torch cuts the quotient before it rounds to 16 bits.
        is_by_number = not isinstance(other, str) or c.rank(other) == 0
        working = replace(c, dtype=c.wide) if is_by_number else c
        return c.as_(c.op("trunc", combined(working, "divide", x, other)))
    # torch works on 16 bits in float32, and leaves only a divisor that is one number unrounded.
    x, y = c.as_(x), c.as_(other, c.working_dtype(other))
    return c.as_(formulas.floored_quotient(c.builder, c.as_(x, c.wide), c.as_(y, c.wide)))


def _shift(op: str) -> Rule:
    def rule(c: Call, x: Operand, other: Operand) -> str:
        if isinstance(other, int) and 0 <= other < ir.bit_width(c.dtype):
            return combined(c, op, x, other)
        return formulas.shifted(c.builder, op, c.as_(x), c.as_(other))

    return rule


def power(c: Call, x: Operand, exponent: Operand) -> str:
    if exponent == 2:
        return combined(c, "square", x)
    if isinstance(exponent, float) and exponent in _ROOTS:
        return combined(c, _ROOTS[exponent], x)
    if ir.is_float(c.dtype):
        return combined(c, "power", c.as_(x), c.as_(exponent))
    count = exponent if isinstance(exponent, int) else c.as_(exponent)
    return formulas.integer_power(c.builder, c.as_(x), count)


def _hard_sigmoid(c: Call, x: str) -> str:
    """In float32 or wider. x / 6 + 0.5, which is ONNX's, would cancel near -3."""
    raised = apply(c.builder, "add", c.as_(x, c.wide), 3)
    return apply(c.builder, "divide", apply(c.builder, "clip", raised, 0, 6), 6)


def _comparison(op: str) -> Rule:
    def stand_in(c: Call, x: Operand) -> Any:
        if not isinstance(x, str):
            return 1 if isinstance(x, ir.Sym) else x
        return torch.empty([1] * c.rank(x), dtype=getattr(torch, c.dtype_of(x)), device="meta")

    def rule(c: Call, x: str, other: Operand) -> str:
        dtype = str(torch.result_type(stand_in(c, x), stand_in(c, other))).removeprefix("torch.")
        return c.op(op, c.as_(x, dtype), c.as_(other, dtype))

    return rule


def _logical(op: str) -> Rule:
    return lambda c, x, other: c.op(f"logical_{op}", c.as_(x), c.as_(other))


def _bitwise(op: str) -> Rule:
    def rule(c: Call, x: Operand, other: Operand) -> str:
        return c.op(f"{_bits(c)}_{op}", c.as_(x), c.as_(other))

    return rule


def _bits(c: Call) -> str:
    return "logical" if c.dtype == "bool" else "bitwise"


def _clamp(c: Call, x: str, min: Operand | None = None, max: Operand | None = None) -> str:
    op = "minimum" if min is None else "maximum" if max is None else "clip"
    return c.op(op, *(c.as_(each) for each in (x, min, max) if each is not None))


def _where(c: Call, condition: str, self: Operand, other: Operand) -> str:
    return c.op("where", c.as_(condition, "bool"), c.as_(self), c.as_(other))


def _gelu(c: Call, x: str, approximate: str) -> str:
    return formulas.tanh_gelu(c.builder, x) if approximate == "tanh" else c.op("gelu", x)


def _softplus(c: Call, x: str, beta: float, threshold: float) -> str:
    if beta == 1 and threshold >= _SOFTPLUS_IS_LINEAR and c.dtype != "float64":
        return c.op("softplus", x)
    steep = scaled(c.builder, c.as_(x, c.wide), beta)
    curved = apply(c.builder, "divide", c.op("softplus", steep), beta)
    return _where(c, apply(c.builder, "greater", steep, threshold), x, curved)


def _prelu(c: Call, x: str, weight: str) -> str:
    channels = [ir.product(c.shape(weight)), *[1] * (c.rank(x) - 2)] if c.rank(x) > 1 else []
    return c.op("prelu", x, c.builder.reshape(weight, channels))


def filled(c: Call, value: Operand) -> str:
    """A tensor of the result's type."""
    if isinstance(value, str | ir.Sym) or value != value:
        return broadcast(c.builder, c.as_(value), c.result_shape())
    return c.op("full", shape=c.result_shape(), value=c.number(value), dtype=c.dtype)


_DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
_COPIES = ("clone", "contiguous", "alias", "detach", "detach_", "lift_fresh_copy", "positive")

RULES: Mapping[str, Rule] = {
    **{name: _unary(name) for name in _SAME_NAME.split()},
    **{name: _rounding(name) for name in ("floor", "ceil", "round", "trunc")},
    **{name: _test(name) for name in ("isnan", "isinf", "isfinite")},
    **{name: _comparison(op) for name, op in _COMPARISONS.items()},
    **{f"logical_{op}": _logical(op) for op in ("and", "or", "xor")},
    **{f"bitwise_{op}": _bitwise(op) for op in ("and", "or", "xor")},
    **{f"__{op}__": _bitwise(op) for op in ("and", "or", "xor")},
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), _shift("left_shift")),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), _shift("right_shift")),
    "logical_not": lambda c, x: c.op("logical_not", c.as_(x)),
    "bitwise_not": lambda c, x: c.op(f"{_bits(c)}_not", x),
    "neg": _unary("negative"),
    "sign": _sign,
    "reciprocal": lambda c, x: combined(c, "divide", 1, x),
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "exp2": lambda c, x: power(c, 2, x),
    "add": lambda c, x, other, alpha: _sum(c, "add", x, other, alpha),
    "sub": lambda c, x, other, alpha: _sum(c, "subtract", x, other, alpha),
    "rsub": lambda c, x, other, alpha: _sum(c, "subtract", other, x, alpha),
    "mul": _binary("multiply"),
    "div": _divide,
    "floor_divide": lambda c, x, other: _divide(c, x, other, "floor"),
    "remainder": lambda c, x, other: formulas.floored_remainder(c.builder, c.as_(x), c.as_(other)),
    "fmod": lambda c, x, other: c.op("trunc_mod", c.as_(x), c.as_(other)),
    "pow": power,
    "logaddexp": _binary("log_add_exp"),
    **dict.fromkeys(("maximum", "max.other"), _binary("maximum")),
    **dict.fromkeys(("minimum", "min.other"), _binary("minimum")),
    **dict.fromkeys(("clamp", "clip", "clamp_min", "clamp_max"), _clamp),
    "where": _where,
    "masked_fill": lambda c, x, mask, value: _where(c, mask, value, x),
    "hardtanh": lambda c, x, min_val, max_val: _clamp(c, x, min_val, max_val),
    "relu6": lambda c, x: _clamp(c, x, 0, 6),
    "leaky_relu": lambda c, x, negative_slope: c.op("leaky_relu", x, alpha=float(negative_slope)),
    "prelu": _prelu,
    "gelu": _gelu,
    "softplus": _softplus,
    "elu": lambda c, x, alpha, scale, input_scale: formulas.elu(
        c.builder, x, alpha, scale, input_scale
    ),
    "celu": lambda c, x, alpha: formulas.celu(c.builder, x, alpha),
    "selu": _formula(formulas.selu),
    "mish": _formula(formulas.mish),
    "hardsigmoid": lambda c, x: c.as_(_hard_sigmoid(c, x)),
    "hardswish": lambda c, x: c.as_(c.op("multiply", c.as_(x, c.wide), _hard_sigmoid(c, x))),
    **dict.fromkeys(("to", "_to_copy", "type_as"), lambda c, x, other=None: c.as_(x)),
    **dict.fromkeys(_COPIES, lambda c, x: x),
    # A program that drops anything has been refused before its rules run.
    **dict.fromkeys(_DROPOUTS, lambda c, x, p, train: x),
    "copy": lambda c, x, src: filled(c, src),
    "fill": lambda c, x, value: filled(c, value),
}
