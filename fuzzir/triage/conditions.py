"""A pattern in words, for a report."""

from collections.abc import Iterable

from fuzzir.triage.half_precision import FORMULAS
from fuzzir.triage.pattern import (
    CLOSE_TOGETHER,
    CONDITIONAL,
    CONSTANT,
    EMPTY,
    GRADIENT,
    KERNEL,
    LARGE,
    LOOP,
    SYMBOLIC,
    TINY,
    Pattern,
    Way,
)

_OF_VALUES = {
    "nan": "on a NaN",
    "infinite": "on an infinity",
    TINY: "on values near 0",
    CLOSE_TOGETHER: "on values that are close together",
}
_OF_CONTEXTS = {
    GRADIENT: "under a gradient",
    CONDITIONAL: "with a conditional",
    LOOP: "with a loop",
}
_OF_WAYS = {
    Way.SIGN_OF_ZERO: "for a result that is a signed zero",
    Way.DROPS_NAN: "for a result that is NaN",
    Way.DROPS_INFINITY: "for a result that is infinite",
}
_MOST_NAMED = 6
# In an original, a call has its first operand's dtype. Of these that is a condition or a count.
_STEERED = frozenset({"If", "Loop", "Where", "cond", "while_loop"})


def condition_of(pattern: Pattern) -> str:
    """For a title, such as "on an empty axis of symbolic size". It may be empty."""
    if pattern.is_in_16_bits:
        return "by keeping partial results in 16 bits"
    needed = {call.dtype for call in pattern.calls if call.operator not in _STEERED}
    needed |= pattern.other_dtypes if needed else set()
    is_special = 0 < len(needed) <= 2 and needed.isdisjoint({"float32", ""})
    dtypes = [f"in {_listed(sorted(needed), 'and')}"] if is_special else []
    modes = sorted(each for each in pattern.attributes if "=" in each)
    needs = " and ".join([*_operands(pattern), *(f"with {each}" for each in modes)])
    return " ".join(filter(None, [*dtypes, needs]))


def in_words(pattern: Pattern) -> str:
    """Such as "sum, mean or prod in float32, on an empty axis of symbolic size"."""
    if pattern.is_in_16_bits:
        kind = "any function" if pattern.operators <= FORMULAS else "any operator that adds up"
        own = min(pattern.operators)
        return f"{f'{kind}, such as {own},' if pattern.siblings else own} in a 16-bit float"
    names = ["a kernel" if each == KERNEL else each for each in sorted(pattern.operators)]
    if len(names) > 1:
        operators = f"{_listed(names, 'and')} together"
    else:
        operators = _listed([*names, *sorted(pattern.siblings)], "or")
    dtypes = _listed(sorted(pattern.dtypes - {""}), "or" if pattern.other_dtypes else "and")
    options = (f"{name}={value}" for name, value in sorted(pattern.options))
    settings = [*sorted(pattern.passes), *options]
    parts = [
        f"{operators} in {dtypes}" if dtypes else operators,
        *_operands(pattern),
        *(words for way, words in _OF_WAYS.items() if pattern.ways == {way}),
        f"with {_listed(sorted(pattern.attributes), 'and')}" if pattern.attributes else "",
        f"under {_listed(settings, 'and')}" if settings else "",
        "" if pattern.is_complete else "on shapes or values like its case's",
    ]
    return ", ".join(filter(None, parts))


def _operands(pattern: Pattern) -> list[str]:
    traits = pattern.traits
    parts = [words for name, words in _OF_CONTEXTS.items() if name in traits]
    if EMPTY in traits:
        parts += ["on an empty axis of symbolic size" if SYMBOLIC in traits else "on an empty axis"]
    elif SYMBOLIC in traits:
        parts += ["on a symbolic size"]
    parts += [words for name, words in _OF_VALUES.items() if name in traits]
    if LARGE in traits and (least := pattern.least_large):
        side = "in size" if pattern.either_sign else "up" if least > 0 else "down"
        parts += [f"on values from about {abs(least) if pattern.either_sign else least:.3g} {side}"]
    elif LARGE in traits:
        parts += ["on large values"]
    return [*parts, "with a constant operand"] if CONSTANT in traits else parts


def _listed(items: Iterable[str], joint: str) -> str:
    names = list(items)
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1} others"]
    return f"{', '.join(names[:-1])} {joint} {names[-1]}" if len(names) > 1 else "".join(names)
