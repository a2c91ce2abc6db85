"""Has torch rewrite a program until only operators with rules are left, or else refuses it."""

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from fuzzir.errors import UsageError
from fuzzir.importers.builder import MAX_OPERATORS
from fuzzir.importers.torch.call import arguments_of
from fuzzir.importers.torch.failures import one_line
from fuzzir.importers.torch.rules import RULES, entry_for, has_schema
from fuzzir.importers.torch.sizes import SYMBOLIC

_SIZE_READERS = ("aten.sym_size", "aten.sym_numel", "aten.sym_stride", "aten.sym_storage_offset")
_MOST_NAMED = 40


def decomposed(program: Any, name: str) -> Any:
    """A program that mutates nothing: what the original writes to is among its outputs."""
    _check(program, name)
    if not any(_lacking(program)) and not any(map(_may_mutate, _calls(program))):
        return program
    with one_line(f"{name}: torch cannot decompose it"):
        result = program.run_decompositions(_decompositions(program))
    _check(result, name)
    own = {node.name: node for node in _calls(program)}
    if lacking := sorted({_spelled(own.get(origin(node), node)) for node in _lacking(result)}):
        rest = len(lacking) - _MOST_NAMED
        listed = ", ".join(lacking[:_MOST_NAMED]) + f" and {rest} more" * (rest > 0)
        raise UsageError(f"{name}: unsupported operators: {listed}")
    return result


def needed(program: Any) -> list[Any]:
    """The calls that the outputs depend on, in order."""
    live = {program.graph.output_node()}
    for node in reversed(program.graph.nodes):
        if node in live:
            live.update(node.all_input_nodes)
    return [node for node in _calls(program) if node in live]


def is_number(node: Any) -> bool:
    """Whether it is arithmetic on sizes, whose result torch has already worked out."""
    is_arithmetic = not has_schema(node) or str(node.target).startswith(_SIZE_READERS)
    return is_arithmetic and isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))


def origin(node: Any) -> str:
    """The name of the user's node that this one was decomposed from."""
    sources = node.meta.get("from_node")
    if not sources:
        return str(node.name)
    # One step leads to the module that torch retraces, and a second to the program behind it.
    return str((sources[0].from_node or sources)[0].name)


def _calls(program: Any) -> Iterator[Any]:
    return (node for node in program.graph.nodes if node.op == "call_function")


def _lacking(program: Any) -> Iterable[Any]:
    def is_known(node: Any) -> bool:
        return node.target is operator.getitem or is_number(node) or bool(entry_for(node))

    effects = (node for node in _calls(program) if not node.users and _may_mutate(node))
    return (node for node in (*needed(program), *effects) if not is_known(node))


def _may_mutate(node: Any) -> bool:
    if has_schema(node):
        return node.target._schema.is_mutable and not entry_for(node)
    return isinstance(node.target, torch._ops.HigherOrderOperator)


def _decompositions(program: Any) -> dict[Any, Any]:
    """torch's own, but for the operators that we keep whole."""
    unknown = {node.target for node in _lacking(program)}
    return {
        op: decomposition
        for op, decomposition in torch.export.default_decompositions().items()
        if op in unknown or op.namespace != "aten" or not _is_whole(op)
    }


def _is_whole(op: Any) -> bool:
    return op.__name__ in RULES or op.__name__.partition(".")[0] in RULES


def _spelled(node: Any) -> str:
    if not has_schema(node):
        return str(getattr(node.target, "__name__", node.target))
    return str(node.target).removesuffix(".default")


def _check(program: Any, name: str) -> None:
    if len(calls := list(_calls(program))) > MAX_OPERATORS:
        raise UsageError(f"{name}: the model passes the limit of {MAX_OPERATORS} operators")
    if node := next(filter(_is_training, calls), None):
        advice = "call .eval() on the module before it is exported"
        raise UsageError(f"{name}: {origin(node)} ({_spelled(node)}) is in training mode; {advice}")


def _is_training(node: Any) -> bool:
    """Whether it drops elements at random, or updates running statistics."""
    if not has_schema(node) or node.target.namespace != "aten":
        return False
    get = arguments_of(node).get
    if get("train") and (get("p") or get("dropout")):
        return True
    uses_batch = get("training") or get("use_input_stats")
    return bool(get("dropout_p") or (uses_batch and get("running_mean") is not None))
