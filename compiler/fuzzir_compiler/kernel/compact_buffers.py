"""CompactBuffers: shrink each scratch buffer to the region that is live at one time.

An axis that every access indexes by the same enclosing loop holds one iteration's data, and becomes
size 1. Any other axis keeps the part of its declared size that the indices can reach. This trusts
the verifier's bounds check: an access outside the declared shape is outside the allocation too.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace

from fuzzir_compiler import ir
from fuzzir_compiler.context import Context
from fuzzir_compiler.ir import Index, Ranges
from fuzzir_compiler.ir.kernel import accesses_of
from fuzzir_compiler.ir.verifier.bounds import check_accesses

# The loops around an access, and its indices.
_Access = tuple[ir.Loops, ir.Shape]


def compact_buffers(module: ir.Module, context: Context) -> ir.Module:
    return module.with_kernels(map(_compact_kernel, module.kernels))


def _compact_kernel(kernel: ir.Kernel) -> ir.Kernel:
    if not kernel.scratch:
        return kernel
    accesses: dict[str, list[_Access]] = {buffer.name: [] for buffer in kernel.scratch}
    users: dict[str, set[int]] = {name: set() for name in accesses}
    for position, stmt in enumerate(kernel.body):
        for loops, block in ir.blocks_in([stmt]):
            for stores, ranges in block.phases(loops):
                for access in (each for store in stores for each in accesses_of(store)):
                    if access.buffer in accesses:
                        accesses[access.buffer].append((ranges.loops, access.indices))
                        users[access.buffer].add(position)

    body, scratch = kernel.body, []
    for buffer in kernel.scratch:
        if not users[buffer.name]:
            continue
        shared = _shared_loops([body[at] for at in users[buffer.name]], buffer.name)
        regions = _regions(buffer, accesses[buffer.name], shared)
        compacted = ir.Buffer(buffer.name, tuple(size for _, size in regions), buffer.dtype)
        if compacted != buffer:
            starts = [start for start, _ in regions]
            moved = ir.map_accesses(body, functools.partial(_move, buffer.name, starts))
            # Compaction may not cost the kernel a proof that it had.
            if _is_proved(moved, compacted) or not _is_proved(body, buffer):
                body, buffer = moved, compacted
        scratch.append(buffer)
    if tuple(scratch) == kernel.scratch:
        return kernel
    return replace(kernel, scratch=tuple(scratch), body=body)


def _is_proved(body: tuple[ir.Stmt, ...], buffer: ir.Buffer) -> bool:
    return not any(check_accesses(body, {buffer.name: buffer}))


def _move(moved: str, starts: list[Index], name: str, indices: ir.Shape) -> tuple[str, ir.Shape]:
    if name == moved:
        indices = tuple(index - start for index, start in zip(indices, starts, strict=True))
    return name, indices


def _shared_loops(users: Sequence[ir.Stmt], buffer: str) -> list[str]:
    """The loops that enclose every access to the buffer in its users, outermost first."""
    match users:
        case [ir.For(variable=variable, body=inner, kind=kind)] if kind != ir.LoopKind.VECTORIZED:
            if len(inner) > 1:
                inner = tuple(s for s in inner if buffer in (a.buffer for a in ir.accesses_in([s])))
            return [variable, *_shared_loops(inner, buffer)]
    return []


def _regions(
    buffer: ir.Buffer, accesses: list[_Access], shared_loops: list[str]
) -> list[tuple[Index, Index]]:
    """The start and the size of each axis."""
    regions = [_reached(size, axis, accesses) for axis, size in enumerate(buffer.shape)]
    for variable in map(ir.var, shared_loops):
        axes = [a for a in range(len(regions)) if all(at[a] == variable for _, at in accesses)]
        if not axes:
            break  # This loop may carry values from one iteration to the next.
        for axis in axes:
            regions[axis] = variable, 1
    return regions


def _reached(size: Index, axis: int, accesses: list[_Access]) -> tuple[Index, Index]:
    low: Index = size
    end: Index = 0
    for loops, indices in accesses:
        if indices[axis] is ir.FROM_DATA or (ir.as_variable(indices[axis]), size) in loops:
            return 0, size
        span = Ranges(loops).span(indices[axis])
        if span is None:
            return 0, size
        low = min(low, span[0]) if isinstance(low, int) and isinstance(span[0], int) else 0
        if Ranges().proves(span[1] + 1 - end):
            end = span[1] + 1
        elif not Ranges().proves(end - span[1] - 1):
            return 0, size
    if not Ranges().proves(size - end):
        end = size
    start = low if Ranges().proves(low) and Ranges().proves(end - low) else 0
    return start, end - start
