"""What the passes that work on loops and indices must do with plain kernels."""

import math
from collections.abc import Callable, Iterator, Mapping

from fuzzir.generate.intervals import interval_of
from fuzzir.targets.mini_promises.plain import Nest, Step, kernel_calls, plain_nest
from fuzzir_compiler import ir
from fuzzir_compiler.ir import symbolic

_BLOCKS_TRIED, _LEAST_TRIPS, _LANES, _PARTIALS = 8, 512, 16, 32
# Whether each primitive has a legal place in a plain nest.
_IS_LEGAL: Mapping[str, Callable[[Nest], bool]] = {
    "split": lambda nest: bool(nest.axes),
    "fuse": lambda nest: len(nest.shape) > 1,
    "reorder": lambda nest: len(nest.axes) > 1,
    "vectorize": lambda nest: not nest.reduced and bool(nest.shape) and 2 <= nest.shape[-1] <= 64,
    "unroll": lambda nest: any(2 <= extent <= 16 for extent in nest.shape + nest.reduced),
    "rfactor": lambda nest: bool(nest.reduced),
}


def copies(step: Step) -> Iterator[str]:
    for function in (each for each in step.after.functions if not each.primitive):
        for _, call in kernel_calls(function):
            kernel = step.after.kernel[call.callee]
            if len(kernel.params) != 2 or not isinstance(call.out, ir.TensorType):
                continue
            nest, source = plain_nest(kernel), kernel.params[0]
            if nest and not nest.reduced and isinstance(nest.value, ir.Load):
                read = [a for a in zip(nest.value.indices, source.shape, strict=True) if a[1] != 1]
                if read == [a for a in zip(nest.point, nest.shape, strict=True) if a[1] != 1]:
                    yield "a copy that only adds or drops axes of size 1 is not a view"


def skipped_step(step: Step) -> Iterator[str]:
    """Only the first step meets the kernels as they were."""
    if not step.context.schedule or step.after != step.before:
        return
    first = step.context.schedule[0]
    owners = [kernel for kernel in step.before.kernels for _ in ir.blocks_in(kernel.body)]
    # Later steps can undo a reorder.
    is_undone = first.primitive == "reorder" and any(
        later.primitive == "reorder" for later in step.context.schedule[1:]
    )
    if first.primitive not in _IS_LEGAL or first.factor < 1 or is_undone:
        return
    for number in range(min(len(owners), _BLOCKS_TRIED)):
        nest = plain_nest(owners[(first.block + number) % len(owners)])
        if nest and _IS_LEGAL[first.primitive](nest):
            yield f"a legal {first.primitive} is skipped"


def empty_vectors(step: Step) -> Iterator[str]:
    for old, new in zip(step.before.kernels, step.after.kernels, strict=True):
        if (nest := plain_nest(old)) is None:
            continue
        extents = nest.shape + nest.reduced
        if math.prod(extents) < _LEAST_TRIPS:
            if new != old:
                yield "a small kernel is scheduled"
            continue
        is_along_memory = all(load.indices == nest.axes for load in nest.loads)
        is_long = extents[-1] >= (_PARTIALS if nest.reduced else _LANES)
        if is_along_memory and is_long and not any(map(_has_vectors, new.body)):
            yield "a large kernel that runs along memory has no vectors"


def _has_vectors(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.For) and (
        stmt.kind == ir.LoopKind.VECTORIZED or any(map(_has_vectors, stmt.body))
    )


def settled_operations(step: Step) -> Iterator[str]:
    """Where the pass cannot lose a proof: all accesses are plain, and all divisors are numbers."""
    for stmt in (stmt for kernel in step.after.kernels for stmt in kernel.body):
        loops, block = next(iter(blocks := ir.blocks_in([stmt])), ((), None))
        if block is None or blocks[1:] or block.guards or _has_vectors(stmt):
            continue
        nodes = [node for s in block.init + block.body for node in ir.subexpressions(s.value)]
        indices = [node.index for node in nodes if isinstance(node, ir.IndexValue)]
        atoms = [atom for index in indices for atom in symbolic.atoms(index)]
        if (
            any(atom.op != "var" for atom in atoms)
            and _has_small_numbers(*indices)
            and all(isinstance(extent, int) and extent > 0 for _, extent in loops)
            and not any(isinstance(node, ir.Load | ir.Select) for node in nodes)
            and all(_is_plain(index) for s in block.init + block.body for index in s.indices)
            and all(_is_tame(atom, dict(loops)) for atom in atoms)
            and any(_is_settled(atom, dict(loops)) for atom in atoms if atom.op != "var")
        ):
            yield "an operation that intervals settle is left in an index"


def _is_plain(index: ir.Index) -> bool:
    return isinstance(index, int) or index.name is not None


def _is_tame(atom: symbolic.Atom, extents: Mapping[str, ir.Index]) -> bool:
    if atom.op == "var":
        return atom.text in extents
    is_fixed = isinstance(atom.right, int) or atom.op in ("min", "max")
    return is_fixed and _has_small_numbers(atom.left, atom.right)


def _has_small_numbers(*indices: ir.Index) -> bool:
    return all(abs(c) < 2**10 for index in indices for _, c in symbolic.terms_of(index))


def _is_settled(atom: symbolic.Atom, extents: Mapping[str, ir.Index]) -> bool:
    if atom.op in ("min", "max"):
        low, high = interval_of(atom.left - atom.right, extents)
        return low >= 0 or high <= 0
    low, high = interval_of(atom.left, extents)
    return isinstance(atom.right, int) and low // atom.right == high // atom.right


def idle_scratch(step: Step) -> Iterator[str]:
    for new in (each for each in step.after.kernels if each.scratch):
        old, used = step.before.kernel[new.name], {a.buffer for a in ir.accesses_in(new.body)}
        for buffer in new.scratch:
            if buffer.name not in used:
                yield "unused scratch is left"
            if buffer.shape[:1] != (1,) and _is_live_for_one_step(old, old.buffers()[buffer.name]):
                yield "scratch that is live for one step of a loop keeps its size"


def _is_live_for_one_step(kernel: ir.Kernel, buffer: ir.Buffer) -> bool:
    """One loop holds all its accesses, which are plain and name that loop first."""
    accesses = [[a for a in ir.accesses_in([s]) if a.buffer == buffer.name] for s in kernel.body]
    match [(stmt, found) for stmt, found in zip(kernel.body, accesses, strict=True) if found]:
        case [(ir.For(name, int(extent), _, ir.LoopKind.SERIAL) as loop, found)] if extent > 1:
            blocks = ir.blocks_in([loop])
            return (
                all(each.indices[:1] == (ir.var(name),) for each in found)
                and all(_is_plain(index) for each in found for index in each.indices)
                and not any(block.guards or name in block.reduce for _, block in blocks)
                and not ir.variables(*buffer.shape, *(e for loops, _ in blocks for _, e in loops))
            )
    return False
