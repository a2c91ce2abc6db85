"""Arranges a call for a rule, apart from the IR's own way of doing so, so as to check that."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fuzzir_compiler import ir
from fuzzir_oracles.bounded import Tree
from fuzzir_oracles.errors import InvalidModuleError
from fuzzir_oracles.reference.defaults import DEFAULTS

WORDS = {
    "algorithm": ("direct", "winograd"),
    "dtype": ir.DTYPES,
    "method": ("nearest", "linear"),
    "mode": ("constant", "reflect", "replicate"),
}


def _is_list(value: object, *kinds: type) -> bool:
    return isinstance(value, tuple) and all(type(item) in kinds for item in value)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and value == value


# An attribute that is not here, nor a word, is a list of integers.
_KINDS: Mapping[str, Callable[[Any], bool]] = {
    **dict.fromkeys(
        ("axis", "diagonal", "groups", "start", "step", "stop"), lambda value: type(value) is int
    ),
    **dict.fromkeys(("count_padding", "keepdims"), lambda value: type(value) is bool),
    **dict.fromkeys(("alpha", "epsilon", "scale"), lambda v: _is_number(v) and abs(v) < math.inf),
    "end": lambda value: _is_list(value, int, type(None)),
    "sections": lambda value: type(value) is int or _is_list(value, int),
    "shape": lambda value: _is_list(value, int, ir.Sym),
    "value": _is_number,
}


def arranged(call: ir.OpCall, args: Sequence[Tree]) -> tuple[list[Any], dict[str, Any]]:
    """The operands that go by position, and all else by name."""
    operator, defaults = ir.OPERATORS[call.op], DEFAULTS[call.op]
    count = len(operator.operands)
    if len(args) == count and not (operator.attrs or call.keywords or call.attrs):
        return list(args), dict.fromkeys(operator.optional)
    named: dict[str, Any] = {**defaults, **dict(call.attrs)}
    optional = dict(zip(call.keywords, args[count:], strict=False))
    if len(args) != count + len(call.keywords) or len(optional) != len(call.keywords):
        raise InvalidModuleError("arity", f"{call.op} gets the wrong number of operands")
    if stray := (named.keys() ^ operator.attrs.keys()) | (optional.keys() - set(operator.optional)):
        raise InvalidModuleError("arity", f"{call.op} needs {min(stray)}, or has no such thing")
    for key, value in call.attrs:
        if not _fits(key, value) and (value is not None or defaults.get(key, 0) is not None):
            raise InvalidModuleError("arity", f"{call.op}: {key} cannot be {value!r}")
    return list(args[:count]), {**dict.fromkeys(operator.optional), **optional, **named}


def _fits(key: str, value: object) -> bool:
    if key in WORDS:
        return value in WORDS[key]
    return _KINDS[key](value) if key in _KINDS else _is_list(value, int)
