"""Arranges a call for a rule, apart from the IR's own way of doing so, so as to check that."""

from collections.abc import Sequence
from typing import Any

from fuzzir_compiler import ir
from fuzzir_oracles.bounded import Tree
from fuzzir_oracles.errors import InvalidModuleError
from fuzzir_oracles.reference.defaults import DEFAULTS
from fuzzir_oracles.reference.rules import ATTRIBUTES


def arranged(call: ir.OpCall, args: Sequence[Tree]) -> tuple[list[Any], dict[str, Any]]:
    """The operands that go by position, and all else by name."""
    operator, schema = ir.OPERATORS[call.op], ATTRIBUTES[call.op]
    count = len(operator.operands)
    if len(args) == count and not (schema or call.keywords or call.attrs):
        return list(args), dict.fromkeys(operator.optional)
    named: dict[str, Any] = {**DEFAULTS[call.op], **dict(call.attrs)}
    optional = dict(zip(call.keywords, args[count:], strict=False))
    if len(args) != count + len(call.keywords) or len(optional) != len(call.keywords):
        raise InvalidModuleError("arity", f"{call.op} gets the wrong number of operands")
    if stray := (named.keys() ^ schema.keys()) | (optional.keys() - set(operator.optional)):
        raise InvalidModuleError("arity", f"{call.op} needs {min(stray)}, or has no such thing")
    for key, value in call.attrs:
        if not schema[key].takes(value):
            raise InvalidModuleError("arity", f"{call.op}: {key} cannot be {value!r}")
    return list(args[:count]), {**dict.fromkeys(operator.optional), **optional, **named}
