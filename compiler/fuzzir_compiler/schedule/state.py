"""A kernel being scheduled, and what is known of each block's freedom to be reordered."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

from fuzzir_compiler import ir
from fuzzir_compiler.context import Rules
from fuzzir_compiler.errors import ScheduleError
from fuzzir_compiler.ir.verifier.bounds import check_indexing
from fuzzir_compiler.ir.verifier.declarations import check_type, sizes_in_scope
from fuzzir_compiler.ir.verifier.kernel import check_loop_kinds
from fuzzir_compiler.kernel.folds import folds_of

_MAX_DEPTH = 16


@dataclass(frozen=True)
class Freedom:
    """Worked out while the indices are still plain. No primitive takes either away."""

    # Different spatial points touch different elements of what the block writes.
    independent: bool
    # The reduction axes may be visited in any order.
    commutative: bool


def require(condition: object, reason: str) -> None:
    if not condition:
        raise ScheduleError(reason)


def map_blocks(
    body: Sequence[ir.Stmt], change: Callable[[ir.Block], ir.Block]
) -> tuple[ir.Stmt, ...]:
    return tuple(
        s.around(map_blocks(s.body, change)) if isinstance(s, ir.For) else change(s) for s in body
    )


class Schedule:
    """Blocks are known by name, which this makes unique, and loops by their block and variable."""

    def __init__(self, kernel: ir.Kernel, rules: Rules) -> None:
        self.rules = rules
        self.block_names = ir.Namer()
        old = [block.name for _, block in ir.blocks_in(kernel.body)]
        new = [self.block_names.fresh(name or "block") for name in old]
        if new != old:
            names = iter(new)
            body = map_blocks(kernel.body, lambda block: replace(block, name=next(names)))
            kernel = replace(kernel, body=body)
        self.kernel = self._first = kernel

    # Most kernels of a module take no step, so these wait until one is tried.
    @cached_property
    def freedom(self) -> dict[str, Freedom]:
        return {block.name: _freedom(block) for _, block in ir.blocks_in(self._first.body)}

    @cached_property
    def variables(self) -> ir.Namer:
        return ir.Namer(sizes_in_scope(self._first) | ir.loop_variables(self._first.body))

    def blocks(self) -> list[ir.Block]:
        return [block for _, block in ir.blocks_in(self.kernel.body)]

    def find(self, name: str) -> tuple[list[ir.For], ir.Block]:
        """The block, and the loops around it from the outermost in."""
        pending: list[tuple[list[ir.For], ir.Stmt]] = [([], stmt) for stmt in self.kernel.body]
        for loops, stmt in pending:
            if isinstance(stmt, ir.For):
                pending += [([*loops, stmt], inner) for inner in stmt.body]
            elif stmt.name == name:
                return loops, stmt
        raise ScheduleError(f"there is no block {name}")

    def loop(self, block: str, variable: str) -> ir.For:
        for loop in self.find(block)[0]:
            if loop.variable == variable:
                return loop
        raise ScheduleError(f"block {block} has no loop {variable}")

    def own_loops(self, block: str) -> list[ir.For]:
        """The innermost loops, which hold that block and nothing else."""
        loops = self.find(block)[0]
        shared = max(
            (depth + 1 for depth, loop in enumerate(loops) if len(loop.body) > 1), default=0
        )
        return loops[shared:]

    def commit(
        self,
        changes: Sequence[tuple[ir.Stmt, Sequence[ir.Stmt]]],
        scratch: Sequence[ir.Buffer] = (),
    ) -> None:
        """Put new statements in the place of old ones, unless the verifier would refuse them."""
        body = _exchanged(self.kernel.body, {id(old): new for old, new in reversed(changes)})
        kernel = replace(self.kernel, body=body, scratch=(*self.kernel.scratch, *scratch))
        changed = [stmt for stmt in body if not any(stmt is old for old in self.kernel.body)]
        require(
            all(len(loops) <= _MAX_DEPTH for loops, _ in ir.blocks_in(changed)),
            "loops would nest too deep",
        )
        problems = [p for b in scratch for p in check_type(b.name, b.type, sizes_in_scope(kernel))]
        found = chain(
            problems, check_loop_kinds(changed), check_indexing(changed, kernel.buffers())
        )
        if problem := next(found, None):
            raise ScheduleError(problem)
        self.kernel = kernel

    def drop_guard(self, guard: ir.Index) -> None:
        """The guard must always hold, so that what was proved under it stays true."""

        def without(block: ir.Block) -> ir.Block:
            return replace(block, guards=tuple(each for each in block.guards if each != guard))

        self.kernel = replace(self.kernel, body=map_blocks(self.kernel.body, without))


def _exchanged(
    body: Sequence[ir.Stmt], changes: Mapping[int, Sequence[ir.Stmt]]
) -> tuple[ir.Stmt, ...]:
    """`changes` goes by the `id` of a statement, since two may be equal."""
    result: list[ir.Stmt] = []
    for stmt in body:
        if id(stmt) in changes:
            result += changes[id(stmt)]
        elif isinstance(stmt, ir.For) and (inner := _exchanged(stmt.body, changes)) != stmt.body:
            result.append(stmt.around(inner))
        else:
            result.append(stmt)
    return tuple(result)


def _freedom(block: ir.Block) -> Freedom:
    written = {store.buffer: store.indices for store in block.init + block.body}
    is_local = all(written.get(a.buffer, a.indices) == a.indices for a in ir.accesses_in([block]))
    independent = is_local and all(
        set(block.spatial) <= set(map(_shifted_variable, at)) for at in written.values()
    )
    folds = folds_of(block)
    scatters = any(not ir.variables(*at).isdisjoint(block.reduce) for at in written.values())
    is_plain = not block.guards and all(
        set(block.spatial) <= set(map(ir.as_variable, at)) for at in written.values()
    )

    def has_free_order(op: str, dtype: str) -> bool:
        """As the kernel IR defines it: see docs/oracles.md."""
        if ir.is_float(dtype) and op == "add":
            return True
        return not scatters and (is_plain or not (ir.is_float(dtype) and op == "multiply"))

    return Freedom(
        independent, folds is not None and all(has_free_order(op, t.dtype) for op, t in folds)
    )


def _shifted_variable(index: ir.Index) -> str | None:
    constant = 0 if isinstance(index, int) else dict(index.terms).get((), 0)
    return ir.as_variable(index - constant)
