"""Proves that every access stays inside its buffer, axis by axis, for all sizes."""

import functools
from collections.abc import Iterator, Mapping, Sequence

from fuzzir_compiler.ir.kernel import (
    FROM_DATA,
    Buffer,
    Expr,
    IndexValue,
    Kernel,
    Literal,
    Load,
    Loops,
    Prim,
    Select,
    Stmt,
    Store,
    blocks_in,
    operands_of,
)
from fuzzir_compiler.ir.ranges import Ranges
from fuzzir_compiler.ir.symbolic import Index
from fuzzir_compiler.ir.verifier.declarations import check_divisors, check_numbers

_Indexing = list[tuple[Ranges, Store | Load | IndexValue]]


def check_param_bounds(kernel: Kernel) -> Iterator[str]:
    """Also covers the divisors of every index."""
    return check_indexing(kernel.body, {buffer.name: buffer for buffer in kernel.params})


def check_scratch_bounds(kernel: Kernel) -> Iterator[str]:
    if kernel.scratch:
        yield from check_accesses(kernel.body, {buffer.name: buffer for buffer in kernel.scratch})


def check_accesses(body: Sequence[Stmt], buffers: Mapping[str, Buffer]) -> Iterator[str]:
    return _check_bounds(guarded_indexing(body), buffers)


def check_indexing(body: Sequence[Stmt], buffers: Mapping[str, Buffer]) -> Iterator[str]:
    """The accesses to those buffers, and every divisor."""
    indexing = guarded_indexing(body)
    yield from _check_bounds(indexing, buffers)
    for loops, block in blocks_in(body):
        written = [*block.guards, *[extent for _, extent in loops]]
        if _never_run(loops):
            written += [each for _, node in guarded_indexing([block]) for each in _indices(node)]
        yield from check_numbers(written)
        for depth, (_, extent) in enumerate(loops):
            if not isinstance(extent, int):
                yield from check_divisors(extent, Ranges(loops[:depth]))
    for ranges, node in indexing:
        for index in _indices(node):
            if isinstance(index, int) or index.name is None:
                yield from check_divisors(index, ranges)


def _indices(node: Store | Load | IndexValue) -> Sequence[Index]:
    return (node.index,) if isinstance(node, IndexValue) else node.indices


def _never_run(loops: Loops) -> bool:
    return any(isinstance(extent, int) and extent <= 0 for _, extent in loops)


@functools.lru_cache(maxsize=16384)
def is_within(ranges: Ranges, index: Index, size: Index) -> bool:
    """Lowering, inlining, scheduling and verifying all ask this of the same accesses."""
    return ranges.proves_within(index, size)


def _check_bounds(indexing: _Indexing, buffers: Mapping[str, Buffer]) -> Iterator[str]:
    for ranges, access in indexing:
        if isinstance(access, IndexValue) or access.buffer not in buffers:
            continue
        shape = buffers[access.buffer].shape
        for axis, (index, size) in enumerate(zip(access.indices, shape, strict=True)):
            if index is FROM_DATA:
                # It is clamped, and so needs only an element to be clamped to.
                if not is_within(ranges, 0, size):
                    yield (
                        f"buffer {access.buffer} may be accessed out of bounds: "
                        f"axis {axis} has size {size}, and T.clamped needs at least 1"
                    )
                continue
            is_loop = not isinstance(index, int) and (index.name, size) in ranges.loops
            if not is_loop and not is_within(ranges, index, size):
                span = ranges.span(index)
                reach = f"ranges over [{span[0]}, {span[1]}]" if span else "has no provable bound"
                yield (
                    f"buffer {access.buffer} may be accessed out of bounds: "
                    f"axis {axis} has size {size}, and index {index} {reach}"
                )


def guarded_indexing(body: Sequence[Stmt]) -> _Indexing:
    """Everything that holds an index, with what is known where it runs."""
    found: _Indexing = []
    for loops, block in blocks_in(body):
        for stores, ranges in block.phases(loops):
            if not _never_run(ranges.loops):
                found += [(Ranges(ranges.loops), IndexValue(guard)) for guard in ranges.facts]
                for store in stores:
                    found += [(ranges, store), *_guarded(store.value, ranges)]
    return found


def _guarded(expr: Expr, ranges: Ranges) -> Iterator[tuple[Ranges, Load | IndexValue]]:
    pending = [(ranges, expr)]
    while pending:
        known, node = pending.pop()
        if isinstance(node, (Load, IndexValue)):
            yield known, node
            pending += [(known, lookup) for lookup in operands_of(node)]
        elif isinstance(node, Select):
            for holds, side in ((False, node.otherwise), (True, node.then)):
                if not isinstance(side, Literal):
                    pending.append((known.given(*facts_of(node.condition, holds=holds)), side))
            pending.append((known, node.condition))
        else:
            pending += [(known, operand) for operand in operands_of(node)]


def facts_of(condition: Expr, *, holds: bool) -> list[Index]:
    """Expressions that are at least 0 when the condition has that outcome."""
    match condition:
        case Prim(op="logical_not", args=(inner,)):
            return facts_of(inner, holds=not holds)
        case Prim(op=op, args=(a, b)) if op == ("logical_and" if holds else "logical_or"):
            return facts_of(a, holds=holds) + facts_of(b, holds=holds)
        case Prim(op=op, args=(IndexValue(index=x), IndexValue(index=y))):
            return list(_facts_of_comparison(op, x, y, holds=holds))
    return []


@functools.lru_cache(maxsize=1024)
def _facts_of_comparison(op: str, x: Index, y: Index, *, holds: bool) -> tuple[Index, ...]:
    if op == ("equal" if holds else "not_equal"):
        return x - y, y - x
    if op not in ("less", "less_equal", "greater", "greater_equal"):
        return ()
    gap = y - x if op.startswith("less") else x - y
    fact = gap if op.endswith("equal") else gap - 1
    return (fact if holds else -fact - 1,)
