"""Moves each block's init to a loop nest of its own, before the outermost reduction loop."""

from collections.abc import Sequence

from fuzzir_compiler import ir


def lower_init(body: Sequence[ir.Stmt], outer: frozenset[str] = frozenset()) -> tuple[ir.Stmt, ...]:
    """The result is for the backend only: its blocks may no longer list their axes."""
    lowered: list[ir.Stmt] = []
    for stmt in body:
        if isinstance(stmt, ir.Block):
            lowered.append(ir.Block(stmt.name, (), (), (), stmt.body, stmt.guards))
            continue
        blocks = ir.blocks_in(stmt.body)
        if not any(block.init for _, block in blocks):
            lowered.append(stmt)
            continue
        for loops, block in blocks:
            if block.init and stmt.variable in block.reduce and outer.isdisjoint(block.reduce):
                spatial = tuple(loop for loop in loops if loop[0] in block.spatial)
                lowered += ir.loop_nest(
                    spatial, ir.Block(block.name, (), (), (), block.init, block.init_guards)
                )
        lowered.append(stmt.around(lower_init(stmt.body, outer | {stmt.variable})))
    return tuple(lowered)
