"""Index arithmetic as plain trees, whose values owe nothing to the compiler's own algebra."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from fuzzir.generate.draw import Draw
from fuzzir_compiler import ir
from fuzzir_compiler.ir import symbolic

# A number, a variable, or an operation with its two operands. A condition is a term too.
Term: TypeAlias = int | str | tuple[str, "Term", "Term"]
_Operations: TypeAlias = Mapping[str, Callable[[Any, Any], Any]]

_INFIX: _Operations = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}
_LOGIC = "logical_and", "logical_or"
_ON_NUMBERS: _Operations = {
    **_INFIX,
    "min": np.minimum,
    "max": np.maximum,
    **{name: getattr(np, name) for name in (*ir.COMPARISONS, *_LOGIC)},
    "logical_not": lambda test, _: np.logical_not(test),
}
_ON_INDICES: _Operations = {**_INFIX, "min": symbolic.minimum, "max": symbolic.maximum}
_WEIGHTS = {"+": 6, "-": 6, "*": 4, "//": 7, "%": 7, "min": 2, "max": 2}
# They share factors, since that is what simplifiers have rules for.
_DIVISORS, _FACTORS = (2, 2, 3, 4, 4, 6), (2, 2, 3, 4, 6, -1, -2)


def draw_term(draw: Draw, names: Sequence[str], divisors: Sequence[Term], depth: int) -> Term:
    """`divisors` are terms that are known to be positive."""
    if not depth:
        return draw.choice(names)
    op, left = draw.weighted(_WEIGHTS), draw_term(draw, names, divisors, depth - 1)
    if op in ("//", "%"):
        if not divisors or draw.chance(0.7):
            return op, left, draw.choice(_DIVISORS)
        divisor = draw.choice(divisors)
        divisor = ("*", divisor, draw.choice(_DIVISORS)) if draw.chance(0.3) else divisor
        return op, draw.choice(_FACTORS) if draw.chance(0.15) else left, divisor
    if op == "*":
        return op, left, draw.choice(names) if draw.chance(0.3) else draw.choice(_FACTORS)
    is_number = draw.chance(0.4)
    right = draw.integer(-2, 4) if is_number else draw_term(draw, names, divisors, depth // 2)
    return (op, right, left) if draw.chance(0.3) else (op, left, right)


def draw_near_identity(draw: Draw, names: Sequence[str]) -> Term:
    """A form that simplifiers have a rule for, with now and then another operation or number."""
    x, y = (draw_term(draw, names, (), draw.chance(0.3)) for _ in range(2))
    a, b = draw.choice(_DIVISORS), draw.choice(_DIVISORS)

    def near(op: str, left: Term, right: int) -> Term:
        if draw.chance(0.2):
            op = draw.choice(("//", "%", "min", "max", "*"))
        return op, left, right + draw.chance(0.1)

    forms: Sequence[Callable[[], Term]] = (
        lambda: ("+", near("*", near("//", x, a), a), near("%", x, a)),
        lambda: ("*", ("+", near("*", near("//", x, a), a), near("%", x, a)), y),
        lambda: near("//", near("//", x, a), b),
        lambda: near("%", ("+", near("%", x, a * b), y), b),
        lambda: near(draw.choice(("//", "%")), ("+", near("*", x, a), near("%", y, a)), a * b),
    )
    return draw.choice(forms)()


def draw_condition(draw: Draw, names: Sequence[str], depth: int = 1) -> Term:
    if depth and draw.chance(0.35):
        first, second = (draw_condition(draw, names, depth - 1) for _ in range(2))
        both = draw.choice(_LOGIC), first, second
        return draw.choice((both, both, ("logical_not", both, 0), ("logical_not", first, 0)))
    left = draw_term(draw, names, (), draw.chance(0.35))
    right = draw.integer(0, 3) if draw.chance(0.55) else draw_term(draw, names, (), 0)
    return draw.choice(ir.COMPARISONS), *((right, left) if draw.chance(0.3) else (left, right))


def value_of(term: Term, variables: Mapping[str, Any]) -> Any:
    """Each variable is a number or an array of them."""
    if isinstance(term, tuple):
        return _ON_NUMBERS[term[0]](value_of(term[1], variables), value_of(term[2], variables))
    return variables[term] if isinstance(term, str) else term


def as_index(term: Term) -> ir.Index:
    if isinstance(term, tuple):
        index: ir.Index = _ON_INDICES[term[0]](as_index(term[1]), as_index(term[2]))
        return index
    return ir.var(term) if isinstance(term, str) else term


def as_condition(term: Term) -> ir.Expr:
    assert isinstance(term, tuple)
    op, left, right = term
    if op in ir.COMPARISONS:
        return ir.prim(op, ir.IndexValue(as_index(left)), ir.IndexValue(as_index(right)))
    return ir.prim(op, *map(as_condition, (left, right) if op in _LOGIC else (left,)))


def as_text(term: Term) -> str:
    if not isinstance(term, tuple):
        return str(term)
    op, left, right = term[0], as_text(term[1]), as_text(term[2])
    return f"({left} {op} {right})" if op in _INFIX else f"{op}({left}, {right})"
