"""Shrinkers of hand-written kernels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from fuzzir.case import Case
from fuzzir.triage.shrink.calls import map_calls
from fuzzir.triage.shrink.edits import swept
from fuzzir.triage.shrink.retype import retyped
from fuzzir_compiler import ir
from fuzzir_compiler.ir.module import with_kernel


def drop_output(case: Case) -> Iterator[Case | None]:
    """It becomes scratch."""
    for kernel in case.module.kernels:
        written = {store.buffer for store in ir.stores_in(kernel.body)}
        outputs = [buffer for buffer in kernel.params if buffer.name in written]
        for position, buffer in enumerate(outputs if len(outputs) > 1 else []):
            params = tuple(other for other in kernel.params if other is not buffer)
            smaller = replace(kernel, params=params, scratch=(*kernel.scratch, buffer))
            module = with_kernel(case.module, smaller)
            module = map_calls(module, kernel.name, partial(_without_output, position))
            yield swept(case, retyped(module) or module)


def _without_output(position: int, call: ir.Call | ir.CallTIR) -> ir.Value:
    if not isinstance(call, ir.CallTIR):
        return call
    kept = tuple(type_ for n, type_ in enumerate(ir.outputs_of(call.out)) if n != position)
    return replace(call, out=kept[0] if len(kept) == 1 else ir.TupleType(kept))


def drop_buffer(case: Case) -> Iterator[Case]:
    """A scratch buffer goes with its stores, and its loads become 1."""
    for kernel in case.module.kernels:
        for buffer in kernel.scratch:
            scratch = tuple(other for other in kernel.scratch if other is not buffer)
            smaller = replace(kernel, scratch=scratch, body=_without(buffer, kernel.body))
            yield replace(case, module=with_kernel(case.module, smaller))


def _without(buffer: ir.Buffer, body: Sequence[ir.Stmt]) -> tuple[ir.Stmt, ...]:
    def change(leaf: ir.Expr) -> ir.Expr:
        is_read = isinstance(leaf, ir.Load) and leaf.buffer == buffer.name
        return ir.literal(1, leaf.dtype) if is_read else leaf

    def stores(listed: Sequence[ir.Store]) -> tuple[ir.Store, ...]:
        kept = (store for store in listed if store.buffer != buffer.name)
        return tuple(replace(store, value=ir.map_leaves(store.value, change)) for store in kept)

    statements = (
        replace(stmt, body=_without(buffer, stmt.body))
        if isinstance(stmt, ir.For)
        else replace(stmt, init=stores(stmt.init), body=stores(stmt.body))
        for stmt in body
    )
    return tuple(stmt for stmt in statements if stmt.body)


def simplify_expression(case: Case) -> Iterator[Case]:
    for kernel in case.module.kernels:
        for store in ir.stores_in(kernel.body):
            for value in _simpler(store.value):
                body = ir.map_stores(
                    kernel.body, partial(_swap, store, replace(store, value=value))
                )
                yield replace(case, module=with_kernel(case.module, replace(kernel, body=body)))


def _swap(old: ir.Store, new: ir.Store, store: ir.Store) -> ir.Store:
    return new if store is old else store


def _simpler(expr: ir.Expr) -> Iterator[ir.Expr]:
    operands = ir.operands_of(expr)
    if operands:
        yield ir.literal(1, expr.dtype)
    yield from (operand for operand in operands if operand.dtype == expr.dtype)
    for position, operand in enumerate(operands):
        for simpler in _simpler(operand):
            yield ir.with_operands(expr, [*operands[:position], simpler, *operands[position + 1 :]])
