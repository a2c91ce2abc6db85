"""Which loops of a kernel the interpreter may run all at once."""

from fuzzir_compiler import ir
from fuzzir_oracles.numerics.folds import FOLDS


def is_parallel(loop: ir.For) -> bool:
    """Whether each iteration keeps to its own slice of every buffer that the loop writes."""
    inner = ir.loop_variables(loop.body)
    extents = (extent for loops, _ in ir.blocks_in(loop.body) for _, extent in loops)
    if loop.variable in ir.variables(*extents):
        return False
    accesses = ir.accesses_in(loop.body)
    for name in {access.buffer for access in accesses if isinstance(access, ir.Store)}:
        by_axis = zip(
            *(access.indices for access in accesses if access.buffer == name), strict=False
        )
        shared = (indices[0] for indices in by_axis if len(set(indices)) == 1)
        if not any(_tells_apart(index, loop.variable, inner) for index in shared):
            return False
    return True


def _tells_apart(index: ir.Index, variable: str, inner: set[str]) -> bool:
    if ir.as_variable(index) == variable:
        return True
    step = ir.substitute(index, {variable: ir.var(variable) + 1}) - index
    return isinstance(step, int) and step != 0 and inner.isdisjoint(ir.variables(index))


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


def is_scatter(loops: ir.Loops, block: ir.Block) -> bool:
    """Whether the terms of one element are anything but a plain row of the nest's grid."""
    spatial = {name for name, _ in loops} - set(block.reduce)
    return bool(block.guards) or any(
        not ir.variables(*store.indices).isdisjoint(block.reduce)
        or not spatial <= set(map(ir.as_variable, store.indices))
        for store in block.body
    )
