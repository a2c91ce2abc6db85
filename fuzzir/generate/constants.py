"""Numbers for constants and attributes, of either sign and of any size."""

import math

import numpy as np

from fuzzir.generate import config
from fuzzir.generate.draw import Draw
from fuzzir_compiler import ir
from fuzzir_oracles.arrays import quietly
from fuzzir_oracles.bounded import format_of

# The constants that optimisers have rules for.
SPECIAL_NUMBERS = (0, 1, -1, 2, 0.5, -0.0)
# Past what 32 bits hold, and far from where 64 would wrap.
_MOST_POSITION_BITS = 40


@quietly
def as_value(number: float, dtype: str) -> float:
    """The number rounded to a float dtype, or wrapped to any other."""
    if ir.is_float(dtype):
        return float(np.array(float(number)).astype(dtype))
    least, greatest = map(int, ir.extremes(dtype))
    whole = int(number) if math.isfinite(number) else 0
    return (whole - least) % (greatest - least + 1) + least


def draw_number(draw: Draw, dtype: str) -> float:
    """A value of the dtype: often one that optimisers have a rule for, and otherwise any."""
    kind = draw.weighted(config.Numbers.kinds)
    if kind == "special":
        return as_value(draw.choice(SPECIAL_NUMBERS), dtype)
    size = _float_size(draw, kind, dtype) if ir.is_float(dtype) else _whole_size(draw, kind, dtype)
    return as_value(-size if draw.chance(config.Numbers.negative) else size, dtype)


def _float_size(draw: Draw, kind: str, dtype: str) -> float:
    limits = format_of(dtype)
    lowest, highest = (math.frexp(each)[1] - 1 for each in (limits.smallest, limits.largest))
    match kind:
        case "small":
            return draw.integer(2, 9)
        case "moderate":
            return draw.integer(1, 9999) / 1000
        case "power of two":
            near, anywhere = draw.integer(-8, 8), draw.integer(lowest, highest)
            return math.ldexp(1, draw.choice((near, anywhere, lowest, highest)))
        case "any size":
            return math.ldexp(draw.integer(1000, 1999) / 1000, draw.integer(lowest, highest))
        case "nearly special":
            return draw.choice((1, 2, 0.5)) * (1 + draw.choice((2, -1)) * limits.roundoff)
        case "limit":
            return draw.choice((limits.largest, limits.smallest_normal, limits.smallest))
    return draw.choice((math.inf, math.nan))


def _whole_size(draw: Draw, kind: str, dtype: str) -> int:
    greatest = int(ir.extremes(dtype)[1])
    power = 1 << draw.integer(0, greatest.bit_length() - 1)
    match kind:
        case "small":
            return draw.integer(2, 9)
        case "moderate":
            return draw.integer(10, 999)
        case "power of two":
            return power
        case "any size":
            return power + draw.integer(0, power - 1)
        case "nearly special":
            return power + draw.choice((1, -1))
    # One more than the greatest wraps to the least.
    return greatest + draw.integer(0, 1)


def draw_attribute(draw: Draw, usual: tuple[float, ...], dtype: str) -> float:
    """A real number for an operator on that dtype: one of the usual ones, or any other.

    ONNX stores attributes as float32, so any other is a normal number there too.
    """
    if draw.chance(config.Numbers.unusual_attribute):
        narrowest = "float32" if dtype == "float64" else dtype
        number = draw_number(draw, narrowest)
        if format_of(narrowest).smallest_normal <= abs(number) < math.inf:
            return number
    return draw.choice(usual)


def draw_position(draw: Draw, usual: int) -> int:
    """A diagonal, a step or an offset: mostly the usual one, and otherwise one of any size."""
    if not draw.chance(config.Numbers.far_position):
        return usual
    power = 1 << draw.integer(1, draw.choice((6, _MOST_POSITION_BITS)))
    size = power + draw.choice((0, -1, draw.integer(0, power - 1)))
    return -size if draw.chance(config.Numbers.negative) else size
