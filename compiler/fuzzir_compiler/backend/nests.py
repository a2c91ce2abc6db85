"""Finds the loops of a nest that can run as one, since most of a kernel's code is its loops.

If `i` and `j` only ever appear side by side, as in `x[i, j]` with `j` over its whole axis, the
offset is `i * extent + j`. Then `i` can stay 0, while `j` counts through both.
"""

import itertools
from collections.abc import Mapping, Sequence

from fuzzir_compiler import ir

# What indexes two axes that follow each other, and the size of the second. None is no variable.
_Pair = tuple[str | None, str | None, ir.Index]


def is_plain(loop: ir.For) -> bool:
    """Whether it is serial, with an extent that is positive or a variable."""
    extent = loop.extent
    is_simple = extent > 0 if isinstance(extent, int) else extent.name is not None
    return is_simple and loop.kind is ir.LoopKind.SERIAL


def merged_nest(
    loop: ir.For, buffers: Mapping[str, ir.Buffer]
) -> tuple[ir.Loops, Sequence[ir.Stmt]]:
    """The plain loops from this one in, and their body. One that was merged has extent 1."""
    extents, body = {loop.variable: loop.extent}, loop.body
    while len(body) == 1 and isinstance(inner := body[0], ir.For) and is_plain(inner):
        extents[inner.variable], body = inner.extent, inner.body
    moving = [name for name, extent in extents.items() if extent != 1]
    if len(moving) > 1 and len(body) == 1 and isinstance(block := body[0], ir.Block):
        pairs, apart = _uses(block, buffers, extents)
        for i, j in itertools.pairwise(moving):
            uses = {pair for pair in pairs if pair[0] == i or pair[1] == j}
            if i not in apart and j not in apart and uses <= {(i, j, extents[j])}:
                extents[i], extents[j] = 1, extents[i] * extents[j]
    return tuple(extents.items()), body


def _uses(
    block: ir.Block, buffers: Mapping[str, ir.Buffer], extents: Mapping[str, ir.Index]
) -> tuple[set[_Pair], frozenset[str]]:
    """The neighbours in each access, and the variables that are used in any other way."""
    accesses, others = set(), [*block.guards, *extents.values()]
    for store in block.body:
        accesses.add((store.indices, buffers[store.buffer].shape))
        for node in ir.subexpressions(store.value):
            if isinstance(node, ir.Load):
                accesses.add((node.indices, buffers[node.buffer].shape))
            elif isinstance(node, ir.IndexValue):
                others.append(node.index)
    pairs: set[_Pair] = set()
    for indices, shape in accesses:
        before = None
        for index, size in zip(indices, shape, strict=True):
            name = None if isinstance(index, int) else index.name
            if name is None:
                others.append(index)
            if size != 1 or not (index == 0 or (name and extents.get(name) == 1)):
                pairs.add((before, name, size))
                before = name
        pairs.add((before, None, 1))
    return pairs, ir.variables(*others)
