"""Inlines the producer of a scratch buffer into the statements that read it.

A producer is inlined when it defines its whole buffer without a reduction, nothing that it reads
changes later, the readers' expressions stay small, and their accesses can still be proved safe.
A buffer that is read at an index that depends on data stays, since a definition takes only indices.
"""

from collections.abc import Set
from dataclasses import replace

from fuzzir_compiler import ir
from fuzzir_compiler.ir.verifier.bounds import check_indexing
from fuzzir_compiler.kernel.definitions import Definition, as_definition

# Without these, each diamond would double an expression and each reshape multiply its indices.
_MAX_NODES = 96
_MAX_INDEX_TEXT = 400


def inline_producers(kernel: ir.Kernel, candidates: Set[str]) -> ir.Kernel:
    if not candidates:
        return kernel
    buffers = kernel.buffers()
    body = list(kernel.body)
    writers: dict[str, list[int]] = {}
    readers: dict[str, set[int]] = {}
    looked_up: set[str] = set()
    for position, stmt in enumerate(body):
        for access in ir.accesses_in([stmt]):
            if isinstance(access, ir.Store):
                writers.setdefault(access.buffer, []).append(position)
            else:
                readers.setdefault(access.buffer, set()).add(position)
                if access.lookups:
                    looked_up.add(access.buffer)

    inlined: dict[int, str] = {}
    for position in sorted({at for name in candidates for at in writers.get(name, ())}):
        if (producer := as_definition(body[position], buffers)) is None:
            continue
        name = producer.buffer.name
        sources = {load.buffer for load in ir.loads_in(producer.value)}
        users = readers.get(name, set())
        if (
            writers[name] != [position]
            or name in looked_up
            or any(user < position for user in users)
            or any(at > position for source in sources for at in writers.get(source, ()))
        ):
            continue
        rewritten = {user: _substitute(body[user], producer) for user in users}
        changed = list(rewritten.values())
        if not all(map(_is_small, changed)):
            continue
        if not _only_renames(producer, buffers) and any(
            check_indexing(changed, {source: buffers[source] for source in sources})
        ):
            continue
        for user, stmt in rewritten.items():
            body[user] = stmt
        for source in sources:
            readers[source] = (readers[source] - {position}) | users
        inlined[position] = name

    return replace(
        kernel,
        scratch=tuple(b for b in kernel.scratch if b.name not in inlined.values()),
        body=tuple(stmt for position, stmt in enumerate(body) if position not in inlined),
    )


def _substitute(stmt: ir.Stmt, producer: Definition) -> ir.Stmt:
    def change(leaf: ir.Expr) -> ir.Expr:
        if isinstance(leaf, ir.Load) and leaf.buffer == producer.buffer.name:
            return producer.at(leaf.indices)
        return leaf

    return ir.map_stores(
        [stmt], lambda s: ir.Store(s.buffer, s.indices, ir.map_leaves(s.value, change))
    )[0]


def _only_renames(producer: Definition, buffers: dict[str, ir.Buffer]) -> bool:
    """Whether each index is an axis of the same size, so that the readers' proofs carry over."""
    loops = producer.loops
    for node in ir.subexpressions(producer.value):
        if isinstance(node, ir.IndexValue):
            return False
        if isinstance(node, ir.Load):
            for index, size in zip(node.indices, buffers[node.buffer].shape, strict=True):
                if (ir.as_variable(index), size) not in loops and (index, size) != (0, 1):
                    return False
    return True


def _is_small(stmt: ir.Stmt) -> bool:
    for store in ir.stores_in([stmt]):
        root, *operands = ir.subexpressions(store.value)
        if len(operands) > _MAX_NODES:
            return False
        for node in (root, *operands):
            if isinstance(node, ir.Load) and len(str(node.indices)) > _MAX_INDEX_TEXT:
                return False
    return True
