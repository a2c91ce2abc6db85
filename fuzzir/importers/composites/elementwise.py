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


def _is_opposed(b: ModelBuilder, rest: str, y: str) -> str:
    """Whether a remainder is not zero, and its sign is not the divisor's."""
    differ = b.op("logical_xor", apply(b, "less", rest, 0), apply(b, "less", y, 0))
    return b.op("logical_and", differ, apply(b, "not_equal", rest, 0))


def floored_remainder(b: ModelBuilder, x: str, y: str) -> str:
    """With the sign of `y`, but a float zero has that of `x`."""
    if not ir.is_float(b.tensor(x).dtype):
        return b.op("floor_mod", x, y)
    rest = b.op("trunc_mod", x, y)
    return b.op("where", _is_opposed(b, rest, y), b.op("add", rest, y), rest)


def floored_quotient(b: ModelBuilder, x: str, y: str) -> str:
    """Python's `//` on floats. It starts from the remainder, as x / y may round up to a whole."""
    rest, plain = b.op("trunc_mod", x, y), b.op("divide", x, y)
    near = b.op("divide", b.op("subtract", x, rest), y)
    near = b.op("where", _is_opposed(b, rest, y), apply(b, "subtract", near, 1), near)
    whole = b.op("floor", near)
    is_short = apply(b, "greater", b.op("subtract", near, whole), 0.5)
    whole = b.op("where", is_short, apply(b, "add", whole, 1), whole)
    whole = b.op("where", apply(b, "equal", near, 0), scaled(b, plain, 0), whole)
    return b.op("where", apply(b, "equal", y, 0), plain, whole)


def integer_power(b: ModelBuilder, x: str, exponent: str | int, bits: int | None = None) -> str:
    """By repeated squaring, so it wraps as products do. A negative power is cut towards zero.

    Of an exponent that is a tensor, only the lowest `bits` are read, if that is given.
    """
    dtype, square = b.tensor(x).dtype, x
    if isinstance(exponent, int):
        # Only 1 and -1 have a negative power that is not 0, and its parity settles that.
        count, factors = exponent % 2 if exponent < 0 else exponent, []
        for bit in range(count.bit_length()):
            square = b.op("multiply", square, square) if bit else x
            if count >> bit & 1:
                factors.append(square)
        factors = factors or [b.op("full", shape=b.tensor(x).shape, value=1, dtype=dtype)]
        power = functools.reduce(functools.partial(b.op, "multiply"), factors)
        return power if exponent >= 0 else apply(b, "where", _is_unit(b, x), power, 0)
    least, greatest = ir.extremes(b.tensor(exponent).dtype)
    power = b.scalar(1, dtype)
    for bit in range(bits or int(greatest).bit_length()):
        square = b.op("multiply", square, square) if bit else x
        is_set = b.cast(apply(b, "bitwise_and", exponent, 1 << bit), "bool")
        power = b.op("where", is_set, b.op("multiply", power, square), power)
    if least == 0:
        return power
    is_whole = b.op("logical_or", apply(b, "greater_equal", exponent, 0), _is_unit(b, x))
    return apply(b, "where", is_whole, power, 0)


def _is_unit(b: ModelBuilder, x: str) -> str:
    return apply(b, "equal", b.op("abs", x), 1)


def shifted(b: ModelBuilder, op: str, x: str, amount: str) -> str:
    """A shift by any amount. The IR's own is defined only from 0 to less than the width."""
    last = ir.bit_width(b.tensor(x).dtype) - 1
    within = apply(b, "clip", amount, 0, last)
    beyond = apply(b, op, apply(b, op, x, last), 1)
    return b.op("where", b.op("equal", within, amount), b.op(op, x, within), beyond)
