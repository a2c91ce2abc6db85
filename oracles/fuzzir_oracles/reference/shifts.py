"""Gathers the constants of a chain of sums and products, as (x + a) * b to x * b + a * b.

Where x + a cancels, the two differ by an ulp of the terms, and not of the result.
"""

from collections.abc import Sequence

from fuzzir_oracles.bounded import Bounded, constant
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.numerics import arithmetic
from fuzzir_oracles.reference.origins import Shifted, is_constant, origin_of, untraced
from fuzzir_oracles.reference.relaxations import apply_rule
from fuzzir_oracles.reference.rules import RULES

# A longer chain is gathered from its first sum, and from its last few.
_LAST_SUMS = 3


def gathered(contract: Contract, op: str, tensors: Sequence[Bounded]) -> tuple[Shifted, ...]:
    """The call's result in one form for each earlier sum, from which a compiler may gather."""
    if op == "negative":
        return tuple(map(_negated, origin_of(tensors[0]).shifted))
    if (parts := _variable_and_constant(op, tensors)) is None:
        return ()
    x, c = parts
    forms = origin_of(x).shifted
    if op in ("multiply", "divide"):
        return tuple(
            Shifted(base, _call(contract, op, factor, c), _call(contract, op, shift, c))
            for base, factor, shift in forms
        )
    if op == "subtract" and c is tensors[0]:
        op, forms = "add", tuple(map(_negated, forms))
    return tuple(each._replace(shift=_call(contract, op, each.shift, c)) for each in forms)


def with_own_sum(
    forms: tuple[Shifted, ...], op: str, tensors: Sequence[Bounded]
) -> tuple[Shifted, ...]:
    """Adds the form that starts at this call, if it is a sum with a constant."""
    parts = _variable_and_constant(op, tensors)
    if parts is None or op not in ("add", "subtract"):
        return forms
    x, c = parts
    own = Shifted(untraced(x), constant(1, x.dtype), c)
    if op == "subtract":
        own = own._replace(shift=arithmetic.negative(c))
        own = _negated(own) if c is tensors[0] else own
    first, *later = *forms, own
    return (first, *later[-_LAST_SUMS:])


def bounds_of(contract: Contract, form: Shifted) -> Bounded:
    return _call(contract, "add", _call(contract, "multiply", form.base, form.factor), form.shift)


def _variable_and_constant(op: str, tensors: Sequence[Bounded]) -> tuple[Bounded, Bounded] | None:
    if op not in ("add", "subtract", "multiply", "divide"):
        return None
    x, c = tensors[::-1] if op != "divide" and is_constant(tensors[0]) else tensors
    return (x, c) if is_constant(c) and not is_constant(x) else None


def _negated(form: Shifted) -> Shifted:
    return Shifted(form.base, arithmetic.negative(form.factor), arithmetic.negative(form.shift))


def _call(contract: Contract, op: str, x: Bounded, y: Bounded) -> Bounded:
    result = apply_rule(op, RULES[op], contract, (x, y), {})
    assert isinstance(result, Bounded)
    return result
