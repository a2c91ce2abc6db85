"""Moves each block's init to a loop nest of its own, before the outermost reduction loop."""

from collections.abc import Sequence
from dataclasses import replace

from fuzzir_compiler import ir


def lower_init(body: Sequence[ir.Stmt], outer: frozenset[str] = frozenset()) -> tuple[ir.Stmt, ...]:
    """The result is for the backend only: its blocks no longer list their axes."""
    lowered: list[ir.Stmt] = []
    for stmt in body:
        if isinstance(stmt, ir.Block):
            lowered.append(replace(stmt, init=()))
            continue
        for loops, block in ir.blocks_in(stmt.body):
            if block.init and stmt.variable in block.reduce and outer.isdisjoint(block.reduce):
                spatial = tuple(loop for loop in loops if loop[0] in block.spatial)
                lowered += ir.loop_nest(spatial, ir.Block(block.name, (), (), (), block.init))
        lowered.append(replace(stmt, body=lower_init(stmt.body, outer | {stmt.variable})))
    return tuple(lowered)
