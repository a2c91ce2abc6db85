"""Rules that simplify one floordiv, floormod, min or max, given what is known of the variables.

A rule takes the ranges and both operands, and gives an equal index or None. Every divisor is
positive, as the verifier ensures. A dividend may have any sign.
"""

import math
from collections.abc import Callable, Mapping

from fuzzir_compiler.ir import Index, Ranges, symbolic
from fuzzir_compiler.ir.ranges import is_infinite

_Rule = Callable[[Ranges, Index, Index], Index | None]
_Period = Callable[[Ranges, Index, Index], int | None]


def _divide_terms(dividend: Index, divisor: Index) -> tuple[Index, Index]:
    """`(q, r)` with `dividend == q * divisor + r`, where `q` takes the terms that divide."""
    quotient: Index = 0
    for term in symbolic.terms_of(dividend):
        quotient += symbolic.divide_exactly(symbolic.from_terms([term]), divisor) or 0
    return quotient, dividend - quotient * divisor


def period(ranges: Ranges, dividend: Index, divisor: Index) -> int | None:
    """The quotient, if it is the same everywhere."""
    low, high = ranges.interval(dividend)
    if isinstance(divisor, int) and not (is_infinite(low) or is_infinite(high)):
        return int(low // divisor) if divisor > 0 and low // divisor == high // divisor else None
    return 0 if ranges.proves_within(dividend, divisor) else None


def _digits(
    ranges: Ranges, dividend: Index, divisor: Index, carry_of: _Period = period
) -> tuple[int, Index, Index] | None:
    """`(base, high, low)` with `dividend == base * high + low`, where `base` divides the divisor.

    `low` must be in `[0, base)`. A negative one would borrow from `high`.
    """
    if not isinstance(divisor, int):
        return None
    bases = {math.gcd(c, divisor) for monomial, c in symbolic.terms_of(dividend) if monomial}
    for base in sorted(bases - {1, divisor}, reverse=True):
        high, low = _divide_terms(dividend, base)
        if (carry := carry_of(ranges, low, base)) is not None:
            return base, high + carry, low - carry * base
    return None


def floordiv_multiples(ranges: Ranges, a: Index, b: Index) -> Index | None:
    quotient, rest = _divide_terms(a, b)
    return quotient + (rest // b if rest != 0 else 0) if quotient != 0 else None


def floordiv_one_period(ranges: Ranges, a: Index, b: Index) -> Index | None:
    return period(ranges, a, b)


def floordiv_nested(ranges: Ranges, a: Index, b: Index) -> Index | None:
    inner = symbolic.as_atom(a)
    return inner.left // (inner.right * b) if inner and inner.op == "floordiv" else None


def floordiv_low_digits(ranges: Ranges, a: Index, b: Index) -> Index | None:
    if (digits := _digits(ranges, a, b)) is None:
        return None
    base, high, _ = digits
    return high // (b // base)


def floormod_multiples(ranges: Ranges, a: Index, b: Index) -> Index | None:
    quotient, rest = _divide_terms(a, b)
    return (rest % b if rest != 0 else 0) if quotient != 0 else None


def floormod_one_period(ranges: Ranges, a: Index, b: Index) -> Index | None:
    quotient = period(ranges, a, b)
    return None if quotient is None else a - quotient * b


def floormod_nested(ranges: Ranges, a: Index, b: Index) -> Index | None:
    """(x % (k * b) + y) % b is (x + y) % b."""
    for monomial, coefficient in symbolic.terms_of(a):
        match monomial:
            case [inner] if inner.op == "floormod" and symbolic.divide_exactly(inner.right, b):
                return (a + (inner.left - symbolic.from_atom(inner)) * coefficient) % b
    return None


def floormod_low_digits(
    ranges: Ranges, a: Index, b: Index, carry_of: _Period = period
) -> Index | None:
    if (digits := _digits(ranges, a, b, carry_of)) is None:
        return None
    base, high, low = digits
    return high % (b // base) * base + low


def min_known_order(ranges: Ranges, a: Index, b: Index) -> Index | None:
    return a if ranges.interval(b - a)[0] >= 0 else b if ranges.interval(a - b)[0] >= 0 else None


def max_known_order(ranges: Ranges, a: Index, b: Index) -> Index | None:
    least = min_known_order(ranges, a, b)
    return None if least is None else a + b - least


BY_OPERATION: Mapping[str, tuple[_Rule, ...]] = {
    "floordiv": (floordiv_one_period, floordiv_multiples, floordiv_nested, floordiv_low_digits),
    "floormod": (floormod_one_period, floormod_multiples, floormod_nested, floormod_low_digits),
    "min": (min_known_order,),
    "max": (max_known_order,),
}
