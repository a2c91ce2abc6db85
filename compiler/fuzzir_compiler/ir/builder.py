"""Builds a graph function one binding at a time, inferring the types."""

from collections.abc import Mapping, Sequence
from typing import Any

from fuzzir_compiler.ir.graph import Binding, Function, OpCall, Param, Value, sizes_used
from fuzzir_compiler.ir.infer import infer_type
from fuzzir_compiler.ir.module import ENTRY, Module, Namer
from fuzzir_compiler.ir.ops import OPERATORS
from fuzzir_compiler.ir.types import Type, bound_variables, size_variables


def op_call(op: str, args: Sequence[str], named: Mapping[str, Any]) -> OpCall:
    """`named` holds attributes, and optional operands (None for one that is left out)."""
    if not named:
        return OpCall(op, tuple(args))
    optional = OPERATORS[op].optional if op in OPERATORS else ()
    keywords = tuple(key for key in optional if named.get(key) is not None)
    attrs = tuple(
        (key, tuple(value) if isinstance(value, list) else value)
        for key, value in named.items()
        if key not in optional
    )
    return OpCall(op, (*args, *(named[key] for key in keywords)), attrs, keywords)


def unbound_sizes(params: Sequence[Param], body: Sequence[Binding]) -> tuple[str, ...]:
    """The sizes that must be passed, because no parameter's shape gives them."""
    types = [param.type for param in params]
    return tuple(sorted((size_variables(*types) | sizes_used(body)) - bound_variables(*types)))


class FunctionBuilder:
    """Values are referred to by name. `callees` holds the functions and kernels to be called."""

    def __init__(self, name: str = ENTRY, callees: Module | None = None) -> None:
        self.name = name
        self.callees = callees or Module()
        self.params: list[Param] = []
        self.body: list[Binding] = []
        self.types: dict[str, Type] = {}
        self._namer = Namer()

    def param(self, name: str, type_: Type) -> str:
        name = self._namer.fresh(name)
        self.params.append(Param(name, type_))
        self.types[name] = type_
        return name

    def emit(self, value: Value, name: str = "v") -> str:
        """Bind a value. Raises `DiagnosticError`, and adds nothing, if it is ill-typed."""
        type_ = infer_type(value, self.types, self.callees)
        name = self._namer.fresh(name)
        self.body.append(Binding(name, type_, value))
        self.types[name] = type_
        return name

    def op(self, op: str, *args: str, **named: Any) -> str:
        return self.emit(op_call(op, args, named))

    def finish(self, result: str, *, private: bool = False, primitive: bool = False) -> Function:
        sizes = unbound_sizes(self.params, self.body)
        params, body = tuple(self.params), tuple(self.body)
        return Function(self.name, params, body, result, sizes, private, primitive)
