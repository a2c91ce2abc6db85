"""Checks that a kernel is well formed: scoping, axes, ranks and dtypes."""

from collections.abc import Iterator, Mapping, Sequence, Set

from fuzzir_compiler.ir import symbolic
from fuzzir_compiler.ir.dtypes import DTYPES, extremes, is_integer
from fuzzir_compiler.ir.kernel import (
    FROM_DATA,
    MAX_EXPANSION,
    PRIMITIVES,
    Block,
    Buffer,
    Cast,
    Expr,
    For,
    IndexValue,
    Kernel,
    Literal,
    Load,
    LoopKind,
    Loops,
    Prim,
    Select,
    Stmt,
    Store,
    accesses_in,
    blocks_in,
    result_dtype,
    subexpressions,
)
from fuzzir_compiler.ir.ranges import Ranges
from fuzzir_compiler.ir.symbolic import Index
from fuzzir_compiler.ir.verifier.declarations import (
    check_divisors,
    check_names,
    check_type,
    sizes_in_scope,
)


def check_kernel(kernel: Kernel) -> Iterator[str]:
    sizes, buffers = sizes_in_scope(kernel), kernel.buffers()
    yield from check_names(buffer.name for buffer in kernel.params + kernel.scratch)
    yield from check_names(kernel.size_params)
    for buffer in buffers.values():
        yield from check_type(f"buffer {buffer.name}", buffer.type, sizes)
    yield from check_loop_kinds(kernel.body)
    yield from _check_idle_loops(kernel.body, (), sizes)
    for loops, block in blocks_in(kernel.body):
        problems = list(_check_axes(block, loops, sizes))
        if block.guards:
            problems += _check_scope(sizes.union(block.spatial, block.reduce), *block.guards)
        for store in block.init:
            problems += _check_store(store, buffers, sizes.union(block.spatial))
        for store in block.body:
            problems += _check_store(store, buffers, sizes.union(block.spatial, block.reduce))
        yield from (f"block {block.name}: {problem}" for problem in problems)


def check_loop_kinds(body: Sequence[Stmt]) -> Iterator[str]:
    pending = [(stmt, 1) for stmt in body]
    for loop, made in pending:
        if isinstance(loop, Block):
            continue
        if loop.kind != LoopKind.SERIAL:
            is_unrolled = loop.kind == LoopKind.UNROLLED
            limit = MAX_EXPANSION // made if is_unrolled else MAX_EXPANSION
            if not isinstance(loop.extent, int) or not 1 <= loop.extent <= limit:
                yield f"loop {loop.variable}: {loop.kind} needs an extent from 1 to {limit}"
            elif is_unrolled:
                made *= loop.extent
            elif not _is_vectorizable(loop):
                yield (
                    f"loop {loop.variable}: {loop.kind} must be a spatial axis of one block, "
                    "which touches what it writes at one index"
                )
        pending += [(stmt, made) for stmt in loop.body]


def _check_idle_loops(body: Sequence[Stmt], loops: Loops, sizes: frozenset[str]) -> list[str]:
    """Loops around no block still work out their extents. The others are checked with a block."""
    problems: list[str] = []
    if not body:
        idle = Block("", tuple(name for name, _ in loops), (), (), ())
        problems += _check_axes(idle, loops, sizes)
        for depth, (_, extent) in enumerate(loops):
            problems += check_divisors(extent, Ranges(loops[:depth]))
    for loop in body:
        if isinstance(loop, For):
            problems += _check_idle_loops(loop.body, (*loops, (loop.variable, loop.extent)), sizes)
    return problems


def _is_vectorizable(loop: For) -> bool:
    match loop.body:
        case [Block() as block] if loop.variable in block.spatial:
            written = {store.buffer: store.indices for store in block.body}
            return all(
                written.get(access.buffer, access.indices) == access.indices
                for access in accesses_in([block])
            ) and all(loop.variable in symbolic.variables(*at) for at in written.values())
    return False


def _check_axes(block: Block, loops: Loops, sizes: frozenset[str]) -> Iterator[str]:
    names = [name for name, _ in loops]
    yield from check_names([*names, *sizes])
    if sorted(block.spatial + block.reduce) != sorted(names):
        yield f"its axes must be the enclosing loops, {', '.join(names) or 'none'}, each once"
    if block.init and not block.reduce:
        yield "has an init but no reduction axis"
    for depth, (name, extent) in enumerate(loops):
        if isinstance(extent, int):
            continue
        outer = set(names[:depth])
        # The init runs outside the reduction loops.
        if block.init and name in block.spatial:
            outer -= set(block.reduce)
        yield from _check_scope(sizes | outer, extent)


def _check_scope(scope: Set[str], *indices: Index) -> Iterator[str]:
    for index in indices:
        if not isinstance(index, int) and not index.variables <= scope:
            yield from (f"{name} is not defined here" for name in sorted(index.variables - scope))


def _check_store(store: Store, buffers: Mapping[str, Buffer], scope: Set[str]) -> Iterator[str]:
    yield from _check_access(store, store.value.dtype, buffers, scope)
    for node in subexpressions(store.value):
        if isinstance(node, Load):
            yield from _check_access(node, node.dtype, buffers, scope)
        else:
            yield from _check_operation(node, scope)


def _check_access(
    access: Load | Store, dtype: str, buffers: Mapping[str, Buffer], scope: Set[str]
) -> Iterator[str]:
    name, indices = access.buffer, access.indices
    if isinstance(access, Load) and access.lookups:
        yield from _check_lookups(access)
        scope = scope | FROM_DATA.variables
    yield from _check_scope(scope, *indices)
    if (buffer := buffers.get(name)) is None:
        yield f"there is no buffer {name}"
    elif len(indices) != len(buffer.shape):
        yield f"buffer {name} has rank {buffer.rank}, not {len(indices)}"
    elif dtype != buffer.dtype:
        yield f"buffer {name} holds {buffer.dtype}, not {dtype}"


def _check_lookups(load: Load) -> Iterator[str]:
    if load.indices.count(FROM_DATA) != len(load.lookups):
        yield f"a load of {load.buffer} needs one lookup for each index that depends on data"
    for lookup in load.lookups:
        if lookup.dtype != "int64":
            yield f"an index is int64, not {lookup.dtype}"


def _check_operation(node: Expr, scope: Set[str]) -> Iterator[str]:
    match node:
        case Prim(op=op, args=args):
            arity, dtypes = PRIMITIVES.get(op, (-1, ()))
            given = [arg.dtype for arg in args]
            if len(args) != arity or len(set(given)) != 1 or given[0] not in dtypes:
                yield f"there is no operation {op}({', '.join(given)})"
            elif node.dtype != result_dtype(op, given[0]):
                yield f"{op}({', '.join(given)}) does not give {node.dtype}"
        case Select(condition=condition, then=then, otherwise=otherwise):
            if condition.dtype != "bool" or then.dtype != otherwise.dtype:
                yield "if_then_else needs a bool condition and two sides of one dtype"
        case IndexValue(index=index):
            yield from _check_scope(scope, index)
            if node.dtype != "int64":
                yield f"an index is int64, not {node.dtype}"
        case Literal(value=value, dtype=dtype) if is_integer(dtype):
            if not extremes(dtype)[0] <= value <= extremes(dtype)[1]:
                yield f"{value} does not fit in {dtype}"
        case Cast(dtype=dtype) | Literal(dtype=dtype) if dtype not in DTYPES:
            yield f"unknown dtype {dtype!r}"
