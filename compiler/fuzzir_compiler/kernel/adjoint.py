"""Reverse-mode differentiation of a kernel that is a DAG of tensor expressions.

The adjoint kernel recomputes the stages that it needs, and then walks them backwards. Each load
becomes a loop that adds into the same index of the gradient. No index is ever inverted, so floordiv
and floormod need no special treatment. No store may have an index that depends on data, so the
gradient of such a load searches the axis for the element that was read.
"""

from collections.abc import Sequence
from dataclasses import replace

from fuzzir_compiler import ir
from fuzzir_compiler.context import Rules
from fuzzir_compiler.errors import UnsupportedError
from fuzzir_compiler.ir import Buffer, Expr, prim
from fuzzir_compiler.ir.verifier.bounds import check_indexing
from fuzzir_compiler.ir.verifier.declarations import check_divisors, sizes_in_scope
from fuzzir_compiler.kernel.derivatives import Contribution, contributions
from fuzzir_compiler.kernel.folds import folds_of, identity, target_of, terms_of


def adjoint_kernel(
    kernel: ir.Kernel,
    name: str,
    input_count: int,
    wanted: Sequence[int],
    seeded: Sequence[int],
    rules: Rules,
) -> ir.Kernel:
    """It takes the inputs and the gradients of the `seeded` outputs, and gives those `wanted`."""
    builder = _Builder(kernel, rules)
    inputs, outputs = kernel.params[:input_count], kernel.params[input_count:]
    seeds = tuple(builder.seed(outputs[index]) for index in seeded)
    results = tuple(builder.gradient(inputs[index].name) for index in wanted)
    active = {inputs[index].name for index in wanted}
    for stmt in kernel.body:
        if any(access.buffer in active for access in ir.accesses_in([stmt])):
            active |= {store.buffer for store in ir.stores_in([stmt])}
    for stmt in reversed(kernel.body):
        builder.differentiate(stmt, active)

    needed, body = {buffer.name for buffer in results}, []
    for stmt in reversed([*kernel.body, *builder.body]):
        if any(store.buffer in needed for store in ir.stores_in([stmt])):
            needed |= {access.buffer for access in ir.accesses_in([stmt])}
            body.append(stmt)
    params = inputs + seeds + results
    scratch = tuple(b for b in builder.buffers.values() if b.name in needed and b not in params)
    sizes = sizes_in_scope(kernel) - ir.bound_variables(*(buffer.type for buffer in params))
    return ir.Kernel(name, params, scratch, tuple(reversed(body)), tuple(sorted(sizes)))


class _Builder:
    def __init__(self, kernel: ir.Kernel, rules: Rules) -> None:
        self.buffers = kernel.buffers()
        self.body: list[ir.Stmt] = []
        self._kernel, self._rules = kernel, rules
        self._names = ir.Namer(self.buffers)
        self._variables = ir.Namer(sizes_in_scope(kernel) | ir.loop_variables(kernel.body))
        self._gradients: dict[str, Buffer] = {}

    def _like(self, buffer: Buffer, name: str) -> Buffer:
        made = replace(buffer, name=self._names.fresh(name))
        self.buffers[made.name] = made
        return made

    def _fill(self, buffer: Buffer, source: Buffer | None) -> None:
        names = ir.Namer(sizes_in_scope(self._kernel))
        axes = tuple(names.fresh(f"i{axis}") for axis in range(buffer.rank))
        point = tuple(map(ir.var, axes))
        store = ir.Store(
            buffer.name, point, source[point] if source else ir.literal(0, buffer.dtype)
        )
        block = ir.Block(buffer.name, axes, (), (), (store,))
        self.body += ir.loop_nest(tuple(zip(axes, buffer.shape, strict=True)), block)

    def seed(self, output: Buffer) -> Buffer:
        """The parameter for an output's gradient. It is copied if more will be added to it."""
        given = self._gradients[output.name] = self._like(output, f"d_{output.name}")
        values = (terms_of(block) for _, block in ir.blocks_in(self._kernel.body))
        if any(
            load.buffer == output.name
            for terms in values
            for _, term in terms
            for load in ir.loads_in(term)
        ):
            self._gradients[output.name] = self._like(output, f"d_{output.name}")
            self._fill(self._gradients[output.name], given)
        return given

    def gradient(self, name: str) -> Buffer:
        if name not in self._gradients:
            self._gradients[name] = self._like(self.buffers[name], f"d_{name}")
            self._fill(self._gradients[name], None)
        return self._gradients[name]

    def differentiate(self, stmt: ir.Stmt, active: set[str]) -> None:
        written = {store.buffer for store in ir.stores_in([stmt])}
        if not written & active & self._gradients.keys():
            return
        loops, block = self._as_stage(stmt)
        for store, (op, term) in reversed(list(zip(block.body, terms_of(block), strict=True))):
            if store.buffer not in self._gradients:
                continue
            share = self._share(op, term, store, loops, block)
            parts = [
                part
                for part in contributions(term, share, self._rules, self._to_load)
                if part.load.buffer in active
            ]
            # A scan reads its own earlier elements, so its gradient runs back to front.
            recurrent = [
                self._adding(part, loops) for part in parts if part.load.buffer == store.buffer
            ]
            if recurrent:
                self.body += self._reversed(loops, recurrent)
            for part in parts:
                if part.load.buffer != store.buffer:
                    around = loops + part.loops
                    self.body += ir.loop_nest(around, self._adding(part, around))

    def _to_load(self, load: ir.Load, gradient: Expr) -> Contribution:
        """Each lookup becomes a loop over its axis, in which one step receives the gradient."""
        buffer, indices, loops = self.buffers[load.buffer], [], []
        for index, size in zip(load.per_axis(), buffer.shape, strict=True):
            if isinstance(index, ir.Index):
                indices.append(index)
                continue
            loops.append((name := self._variables.fresh("at"), size))
            indices.append(ir.var(name))
            clamped = prim("minimum", prim("maximum", index, 0), ir.IndexValue(size - 1))
            is_read = prim("equal", clamped, ir.IndexValue(ir.var(name)))
            gradient = ir.Select(is_read, gradient, ir.literal(0, gradient.dtype))
        return Contribution(buffer[indices], gradient, loops=tuple(loops))

    def _reversed(self, loops: ir.Loops, blocks: Sequence[ir.Block]) -> Sequence[ir.Stmt]:
        backwards = {name: extent - 1 - ir.var(name) for name, extent in loops}
        nest = ir.loop_nest(loops, *ir.substitute_body(blocks, backwards))
        # The verifier is not complete, and may follow an index only in one direction.
        if any(check_indexing(nest, self.buffers)):
            raise UnsupportedError(
                f"cannot differentiate kernel {self._kernel.name}: no proof holds in reverse"
            )
        return nest

    def _as_stage(self, stmt: ir.Stmt) -> tuple[ir.Loops, ir.Block]:
        (loops, block), *others = ir.blocks_in([stmt])
        writers = [
            store.buffer for _, each in ir.blocks_in(self._kernel.body) for store in each.body
        ]
        is_plain = all(
            sorted(map(str, store.indices)) == sorted(block.spatial)
            and writers.count(store.buffer) == 1
            for store in block.body
        )
        if (
            others
            or block.guards
            or not is_plain
            or not _starts_afresh(block)
            or not _runs_forward(loops, block)
        ):
            raise UnsupportedError(
                f"cannot differentiate kernel {self._kernel.name}: "
                f"block {block.name} is not a tensor expression"
            )
        return loops, block

    def _share(
        self, op: str, term: Expr, store: ir.Store, loops: ir.Loops, block: ir.Block
    ) -> Expr:
        """What one term of a fold receives."""
        gradient, zero = self._gradients[store.buffer][store.indices], ir.literal(0, term.dtype)

        def folded(name: str, how: str, value: Expr) -> Expr:
            made = self._like(self.buffers[store.buffer], f"{store.buffer}_{name}")[store.indices]
            start, step = (
                ir.Store(made.buffer, made.indices, v)
                for v in (identity(how, term.dtype), prim(how, made, value))
            )
            self.body += ir.loop_nest(
                loops, replace(block, name=made.buffer, init=(start,), body=(step,))
            )
            return made

        if op in ("maximum", "minimum"):
            wins = prim("equal", term, target_of(store))
            return ir.Select(
                wins, gradient / folded("ties", "add", ir.cast(wins, term.dtype)), zero
            )
        if op == "multiply":
            is_zero = prim("equal", term, 0)
            factor = ir.Select(is_zero, ir.literal(1, term.dtype), term)
            zeros, rest = (
                folded("zeros", "add", ir.cast(is_zero, term.dtype)),
                folded("rest", op, factor),
            )
            return ir.Select(
                prim("equal", zeros, ir.cast(is_zero, term.dtype)), gradient * (rest / factor), zero
            )
        return gradient

    def _adding(self, part: Contribution, loops: ir.Loops) -> ir.Block:
        # Guards are all evaluated at once, so one cannot vouch for another's divisor.
        if any(
            problem for guard in part.guards for problem in check_divisors(guard, ir.Ranges(loops))
        ):
            raise UnsupportedError(f"cannot differentiate {self._kernel.name}: a condition divides")
        target = self.gradient(part.load.buffer)[part.load.indices]
        plain = set(map(ir.as_variable, target.indices))
        spatial = tuple(name for name, _ in loops if name in plain)
        reduce = tuple(name for name, _ in loops if name not in plain)
        store = ir.Store(target.buffer, target.indices, target + part.value)
        return ir.Block(target.buffer, spatial, reduce, (), (store,), part.guards)


def _starts_afresh(block: ir.Block) -> bool:
    """Whether a reduction is all folds from their identities. -0.0 starts a sum as 0.0 does."""
    folds = folds_of(block) if block.reduce else []
    starts = {
        target_of(s): s.value.value if isinstance(s.value, ir.Literal) else None for s in block.init
    }
    pairs = zip(block.body, folds or [], strict=False)
    return folds is not None and starts == {
        target_of(s): identity(op, t.dtype).value for s, (op, t) in pairs
    }


def _runs_forward(loops: ir.Loops, block: ir.Block) -> bool:
    """No store reads a later one's buffer, and a scan's loops can each be reversed alone."""
    is_box = ir.variables(*(extent for _, extent in loops)).isdisjoint(dict(loops))
    for position, (_, term) in enumerate(terms_of(block)):
        # In a box, a store may read its own buffer, as a scan does, at an index that is known.
        unready = {store.buffer for store in block.body[position + is_box :]}
        own = block.body[position].buffer
        for load in ir.loads_in(term):
            if load.buffer in unready or (load.lookups and load.buffer == own):
                return False
    return True
