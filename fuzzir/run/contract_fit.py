"""Finds the relaxations that would explain a wrong result, and writes a contract as source."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, replace
from typing import Any, NamedTuple

from fuzzir.case import Case
from fuzzir.report.relaxations import in_words
from fuzzir_compiler import ir
from fuzzir_oracles.baseline import narrowed
from fuzzir_oracles.bounded import format_of
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.judge import expect, judge
from fuzzir_oracles.outcome import Returned

_FUNCTIONS = """exp expm1 log log1p log2 rsqrt erf erfc lgamma sin cos tan asin acos atan sinh cosh
tanh asinh acosh atanh sigmoid gelu gelu_tanh silu softplus elu selu mish"""
# The operators of one operand that a library approximates.
FUNCTIONS = tuple(_FUNCTIONS.split())
_WIDTH = 96


class Relaxation(NamedTuple):
    """A field of `Contract`, with its value, or with one member of it if it is a set."""

    field: str
    value: Any


def relaxed(contract: Contract, relaxations: Iterable[Relaxation]) -> Contract:
    values: dict[str, Any] = {}
    for field, value in relaxations:
        old = values.get(field, getattr(contract, field))
        if isinstance(old, frozenset):
            values[field] = old | {value}
        else:
            values[field] = value if isinstance(value, bool) else max(old, value)
    return replace(contract, **values)


def explaining(contract: Contract, case: Case, outcome: Returned) -> list[Relaxation] | None:
    """The mildest that the contract needs to allow the outcome. None if no usual ones would do."""
    inputs = case.arrays()

    def suffice(relaxations: Iterable[Relaxation]) -> bool:
        bounds = expect(case.module, inputs, relaxed(contract, relaxations))
        return not judge(narrowed(case.module, inputs, bounds), outcome).failure

    if suffice([]):
        return []
    if not suffice(needed := list(_usual_relaxations(case.module))):
        return None
    for relaxation in needed[::-1]:
        if suffice(fewer := [each for each in needed if each != relaxation]):
            needed = fewer
    return needed


def _usual_relaxations(module: ir.Module) -> Iterator[Relaxation]:
    """Those that hide least come first. An error beyond all of them is taken for a bug."""
    operators = sorted(set(module.operators()))
    functions = [name for name in operators if name in (*FUNCTIONS, "power", "atan2")]
    types = (binding.type for function in module.functions for binding in function.body)
    halves = sorted({x.dtype for x in ir.tensors_in(*types)} & set(ir.HALVES))
    tolerances = [
        (name, dtype, 2 * ulps * format_of(dtype).roundoff)
        for ulps in (2, 8)
        for name in functions
        for dtype in halves
    ]
    across_operators = [True] if len(module.operators()) > 1 else []
    ladders: Mapping[str, Iterable[object]] = {
        "subnormals": [False],
        "signed_zeros": [False],
        "fused_multiply_add": across_operators,
        "excess_precision": across_operators,
        "division_ulps": [1.0, 2.0],
        "sqrt_ulps": [1.0, 2.0],
        "fused_reciprocal": across_operators,
        "reassociation": across_operators,
        "half_attention_weights": [True],
        "half_formula_ulps": [1.0, 2.0, 4.0, 8.0],
        "function_ulps": [8.0, 16.0, 32.0],
        "approximated": functions,
        "half_partials": [name for name in operators if ir.OPERATORS[name].family != "elementwise"],
        "tolerances": tolerances,
        "equal_nans": [True],
        "loses_nan": operators,
        "empty_windows": [False],
        "loses_overflow": [name for name in operators if name in ("sum", "prod", "einsum")],
        "wrapping": [False],
    }
    return (Relaxation(field, value) for field, values in ladders.items() for value in values)


def as_keywords(relaxations: Iterable[Relaxation]) -> str:
    """As in "subnormals=False (subnormals flushed to zero)"."""
    values = relaxed(Contract(), relaxations).relaxations()
    return " and ".join(f"{name}={_literal(v)} ({in_words(name)})" for name, v in values.items())


def as_source(contract: Contract, evidence: Mapping[str, str]) -> list[str]:
    """The lines of a class's attribute. `evidence` gives, by field, where it was seen."""
    values = contract.relaxations()
    if not values:
        return ["contract = Contract()"]
    lines = ["contract = Contract("]
    for name in (each.name for each in fields(Contract) if each.name in values):
        words = in_words(name) + (f", as in {evidence[name]}" if name in evidence else "")
        lines += [f"    # {words}", *_keyword(name, values[name])]
    return [*lines, ")"]


def _keyword(name: str, value: object) -> list[str]:
    line = f"    {name}={_literal(value)},"
    if len(line) <= _WIDTH or not isinstance(value, frozenset):
        return [line]
    members = " ".join(f"{_literal(each)},".replace(" ", "\0") for each in sorted(value))
    rows = [f"        {row}".replace("\0", " ") for row in textwrap.wrap(members, _WIDTH - 8)]
    return [f"    {name}=frozenset({{", *rows, "    }),"]


def _literal(value: object) -> str:
    if isinstance(value, frozenset):
        return f"frozenset({{{', '.join(map(_literal, sorted(value)))}}})"
    return repr(value).replace("'", '"')
