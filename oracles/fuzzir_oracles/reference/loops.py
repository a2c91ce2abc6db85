"""Which loops of a kernel the interpreter may run all at once."""

from collections.abc import Sequence
from dataclasses import replace

from fuzzir_compiler import ir
from fuzzir_oracles.numerics.folds import FOLDS


def parallel_nest(loop: ir.For, blocks: Sequence[tuple[ir.Loops, ir.Block]]) -> list[ir.For]:
    """This loop and those right inside it, up to the first that is not parallel or runs an init.

    In a parallel loop, each iteration keeps to its own slice of every buffer that the loop writes.
    """
    slices = _shared_indices(loop)
    with_init = {name for _, block in blocks if block.init for name in block.reduce}
    nest: list[ir.For] = []
    while True:
        inner = ir.loop_variables(loop.body)
        extents = [extent for loops, _ in blocks for _, extent in loops[len(nest) + 1 :]]
        if loop.variable in ir.variables(*extents):
            return nest
        for indices in slices:
            if not any(_tells_apart(index, loop.variable, inner) for index in indices):
                return nest
        nest.append(loop)
        match loop.body:
            case [ir.For() as only] if only.variable not in with_init:
                loop = only
            case _:
                return nest


def _shared_indices(loop: ir.For) -> list[list[ir.Index]]:
    """For each buffer that the loop writes, the indices that all its accesses have in common."""
    accesses, shared = ir.accesses_in(loop.body), []
    for name in {access.buffer for access in accesses if isinstance(access, ir.Store)}:
        points = {access.indices for access in accesses if access.buffer == name}
        shared.append([axis[0] for axis in zip(*points, strict=False) if len(set(axis)) == 1])
    return shared


def _tells_apart(index: ir.Index, variable: str, inner: set[str]) -> bool:
    if ir.as_variable(index) == variable:
        return True
    if variable not in (used := ir.variables(index)) or not inner.isdisjoint(used):
        return False
    step = ir.substitute(index, {variable: ir.var(variable) + 1}) - index
    return isinstance(step, int) and step != 0


def as_fold(loop: ir.For) -> list[tuple[str, ir.Expr]] | None:
    """For a nest around one plain reduction block, the operation and the term of each store."""
    match ir.blocks_in([loop]):
        case [(loops, block)] if loop.variable in block.reduce:
            names = {name for name, _ in loops}
        case _:
            return None
    written = {store.buffer for store in block.body}
    if len(written) < len(block.body) or names & ir.variables(*(extent for _, extent in loops)):
        return None
    updates = []
    for store in block.body:
        value = store.value
        accumulator = ir.Load(store.buffer, store.indices, value.dtype)
        if not isinstance(value, ir.Prim) or value.op not in FOLDS or len(value.args) != 2:
            return None
        first, second = value.args
        term = second if first == accumulator else first
        if (
            accumulator not in value.args
            or any(load.buffer in written for load in ir.loads_in(term))
            or (is_scatter(loops, block) and (value.op != "add" or not ir.is_float(value.dtype)))
        ):
            return None
        updates.append((value.op, term))
    return updates


def apart(loop: ir.For) -> list[ir.Stmt]:
    """A nest for each store of a reduction whose init has run, if none reads what another writes.

    Else one store that must run in sequence would bind a sum beside it to that order.
    """
    match ir.blocks_in([loop]):
        case [(loops, block)] if loop.variable in block.reduce and block.body[1:]:
            written = {store.buffer for store in block.body}
        case _:
            return []
    if len(written) < len(block.body) or any(
        load.buffer in written - {store.buffer}
        for store in block.body
        for load in ir.loads_in(store.value)
    ):
        return []
    return [ir.loop_nest(loops, replace(block, init=(), body=(each,)))[0] for each in block.body]


def is_scatter(loops: ir.Loops, block: ir.Block) -> bool:
    """Whether the terms of one element are anything but a plain row of the nest's grid."""
    spatial = {name for name, _ in loops} - set(block.reduce)
    return bool(block.guards) or any(
        not ir.variables(*store.indices).isdisjoint(block.reduce)
        or not spatial <= set(map(ir.as_variable, store.indices))
        for store in block.body
    )
