"""Activations and other formulas. On 16-bit floats they work in float32, and round once."""

import functools
import math
from collections.abc import Callable
from typing import Concatenate, ParamSpec

from fuzzir.importers.builder import ModelBuilder
from fuzzir_compiler import ir

_P = ParamSpec("_P")


def apply(b: ModelBuilder, op: str, *operands: str | float, **attrs: object) -> str:
    """An operator, some of whose operands may be numbers. They take the last tensor's dtype."""
    dtype = b.tensor([each for each in operands if isinstance(each, str)][-1]).dtype
    names = (each if isinstance(each, str) else b.scalar(each, dtype) for each in operands)
    return b.op(op, *names, **attrs)


def scaled(b: ModelBuilder, x: str, factor: float) -> str:
    return x if factor == 1 else apply(b, "multiply", x, factor)


def widened(b: ModelBuilder, x: str) -> str:
    return b.cast(x, "float32") if b.tensor(x).dtype in ir.HALVES else x


def rounded_once(
    formula: Callable[Concatenate[ModelBuilder, str, _P], str],
) -> Callable[Concatenate[ModelBuilder, str, _P], str]:
    @functools.wraps(formula)
    def wide(b: ModelBuilder, x: str, /, *args: _P.args, **named: _P.kwargs) -> str:
        return b.cast(formula(b, widened(b, x), *args, **named), b.tensor(x).dtype)

    return wide


@rounded_once
def tanh_gelu(b: ModelBuilder, x: str) -> str:
    cubic = b.op("add", x, scaled(b, b.op("multiply", b.op("square", x), x), 0.044715))
    gate = apply(b, "add", b.op("tanh", scaled(b, cubic, math.sqrt(2 / math.pi))), 1)
    return b.op("multiply", scaled(b, x, 0.5), gate)


@rounded_once
def elu(
    b: ModelBuilder, x: str, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0
) -> str:
    below = scaled(b, b.op("expm1", scaled(b, x, input_scale)), alpha)
    return scaled(b, b.op("where", apply(b, "greater", x, 0), x, below), scale)


def selu(b: ModelBuilder, x: str) -> str:
    return elu(b, x, 1.6732632423543772, 1.0507009873554805)


def celu(b: ModelBuilder, x: str, alpha: float = 1.0) -> str:
    return elu(b, x, alpha, input_scale=1 / alpha if alpha else math.inf)


@rounded_once
def hard_sigmoid(b: ModelBuilder, x: str, alpha: float = 1 / 6, beta: float = 0.5) -> str:
    return apply(b, "clip", apply(b, "add", scaled(b, x, alpha), beta), 0, 1)


@rounded_once
def hard_swish(b: ModelBuilder, x: str) -> str:
    return b.op("multiply", x, hard_sigmoid(b, x))


@rounded_once
def mish(b: ModelBuilder, x: str) -> str:
    return b.op("multiply", x, b.op("tanh", b.op("softplus", x)))


def remainder(b: ModelBuilder, x: str, y: str, *, floored: bool) -> str:
    """With the sign of `y` if `floored`, else of `x`.

    Floats go through float64, so narrower ones are exact until the quotient reaches 2^29.
    """
    if not ir.is_float(dtype := b.tensor(x).dtype):
        return b.op("floor_mod" if floored else "trunc_mod", x, y)
    x, y = b.cast(x, "float64"), b.cast(y, "float64")
    times = b.op("trunc", b.op("divide", x, y))
    # An infinite divisor goes 0 times, and their product would be NaN.
    taken = apply(b, "where", apply(b, "equal", times, 0), 0, b.op("multiply", times, y))
    rest = b.op("subtract", x, taken)
    if floored:
        opposed = apply(b, "less", b.op("multiply", b.op("sign", rest), y), 0)
        rest = b.op("where", opposed, b.op("add", rest, y), rest)
    zero = apply(b, "multiply", b.op("sign", y) if floored else x, 0)
    return b.cast(b.op("where", apply(b, "equal", rest, 0), zero, rest), dtype)
