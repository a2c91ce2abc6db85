"""Interprets a kernel on bounds.

A loop whose iterations are independent runs all at once, as one axis of a grid. A reduction written
as `out[i] = out[i] + term` is bounded for any order of summing. All else runs in sequence.
"""

import operator
from collections.abc import Sequence

import numpy as np

from fuzzir_compiler import ir
from fuzzir_compiler.ir import Array
from fuzzir_oracles.arrays import ENDS, INT64, anywhere, everywhere, spread
from fuzzir_oracles.bounded import Bounded, Tree
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.errors import InvalidModuleError, TooLargeError, UndefinedError
from fuzzir_oracles.numerics import arithmetic, folds
from fuzzir_oracles.numerics.rounding import forget
from fuzzir_oracles.reference import elementwise
from fuzzir_oracles.reference.grid import Grid
from fuzzir_oracles.reference.kernel_trace import KernelTrace
from fuzzir_oracles.reference.loops import apart, as_fold, is_scatter, parallel_nest
from fuzzir_oracles.reference.relaxations import apply_rule, fold_unless_wrapped
from fuzzir_oracles.reference.shape import concatenate, places_in
from fuzzir_oracles.reference.sizes import allocatable_shape, bind_call, index_value

_MAX_GRID = 2**21
_MAX_STEPS = 100_000


def run_kernel(
    kernel: ir.Kernel,
    inputs: Sequence[Tree],
    outputs: Sequence[ir.TensorType],
    passed: Sequence[int],
    contract: Contract,
    trace: KernelTrace | None = None,
) -> tuple[Bounded, ...]:
    made = [_blank(allocatable_shape(type_, {}, kernel.name), type_.dtype) for type_ in outputs]
    sizes = bind_call(kernel, [*inputs, *made], passed)
    tensors = [tensor for tensor in inputs if isinstance(tensor, Bounded)] + made
    tensors += [_blank(allocatable_shape(b.type, sizes, b.name), b.dtype) for b in kernel.scratch]
    names = [buffer.name for buffer in kernel.params + kernel.scratch]
    buffers = dict(zip(names, tensors, strict=True))
    if trace:
        trace.buffers = buffers
    machine = _Machine(buffers, names[len(inputs) :], contract, trace)
    machine.run(kernel.body, Grid(sizes, ()), frozenset())
    for name in names[len(inputs) : len(kernel.params)]:
        if not everywhere(machine.written[name]):
            raise UndefinedError(f"kernel {kernel.name} leaves part of {name} unwritten")
    return tuple(made)


def _blank(shape: tuple[int, ...], dtype: str) -> Bounded:
    kind = ENDS.get(dtype, INT64)
    return Bounded(np.zeros(shape, kind), np.zeros(shape, kind), dtype, is_known=True)


class _Machine:
    def __init__(
        self,
        buffers: dict[str, Bounded],
        writable: list[str],
        contract: Contract,
        trace: KernelTrace | None,
    ) -> None:
        self.written = {name: np.zeros(buffers[name].lo.size, bool) for name in writable}
        # Elements go by their row-major places. What is written to is a view of its buffer.
        self._flat = {name: buffer.moved(np.ndarray.ravel) for name, buffer in buffers.items()}
        self._buffers, self._contract, self._trace = buffers, contract, trace
        self._steps = 0

    def run(self, body: Sequence[ir.Stmt], grid: Grid, outer: frozenset[str]) -> None:
        for stmt in body:
            if isinstance(stmt, ir.For):
                self._loop(stmt, grid, outer)
            elif (points := grid.guarded(stmt.guards)) is not None:
                for store in stmt.body:
                    self._store(store, self._expr(store.value, points), points)

    def _loop(self, loop: ir.For, grid: Grid, outer: frozenset[str]) -> None:
        nested = ir.blocks_in([loop])
        for loops, block in nested:
            if block.init and loop.variable in block.reduce and outer.isdisjoint(block.reduce):
                spatial = tuple(each for each in loops if each[0] in block.spatial)
                start = ir.Block(block.name, block.spatial, (), (), block.init, block.init_guards)
                self.run(ir.loop_nest(spatial, start), grid, outer)
        extent, inside = grid.extent(loop.extent), outer | {loop.variable}
        if extent == 0 or not nested:
            return
        fits = grid.size * max(grid.trips(loops) for loops, _ in nested) <= _MAX_GRID
        if fits and (nest := parallel_nest(loop, nested)):
            for each in nest:
                if (extent := grid.extent(each.extent)) == 0:
                    return
                grid = grid.across(each.variable, extent)
            self.run(nest[-1].body, grid, outer.union(each.variable for each in nest))
        elif fits and (updates := as_fold(loop)) is not None:
            self._fold(*nested[0], updates, grid)
        elif fits and (nests := apart(loop)):
            self.run(nests, grid, outer)
        else:
            for value in range(extent):
                before = self._steps
                self.run(loop.body, grid.at(loop.variable, value), inside)
                self._steps += 1
                # The first turn tells what the others will take.
                ahead = 0 if value else (self._steps - before) * (extent - 1)
                if self._steps + ahead > _MAX_STEPS:
                    raise TooLargeError(f"a kernel takes more than {_MAX_STEPS} steps in sequence")

    def _fold(
        self, loops: ir.Loops, block: ir.Block, updates: list[tuple[str, ir.Expr]], grid: Grid
    ) -> None:
        extents = {variable: grid.extent(extent) for variable, extent in loops}
        if 0 in extents.values():
            return
        if is_scatter(loops, block):
            for variable, extent in extents.items():
                grid = grid.across(variable, extent)
            if (points := grid.guarded(block.guards)) is not None:
                for store, (_, term) in zip(block.body, updates, strict=True):
                    self._scatter(store, term, points)
            return
        for variable in (name for name in extents if name not in block.reduce):
            grid = grid.across(variable, extents[variable])
        full = grid
        for variable in (name for name in extents if name in block.reduce):
            full = full.across(variable, extents[variable])
        for store, (op, term) in zip(block.body, updates, strict=True):
            start = self._expr(ir.Load(store.buffer, store.indices, term.dtype), grid)
            parts = grid.spread(start), full.spread(self._expr(term, full))
            rows = [part.moved(lambda ends: ends.reshape(*grid.shape, -1)) for part in parts]
            fold = folds.fold_of(op, flushes=not self._contract.subnormals)
            folded = fold_unless_wrapped(self._contract, fold, concatenate(rows, -1))
            self._store(store, folded, grid, op)

    def _scatter(self, store: ir.Store, term: ir.Expr, grid: Grid) -> None:
        """Add each term to the element that it names."""
        self._expr(ir.Load(store.buffer, store.indices, term.dtype), grid)  # Checks the access.
        flat = self._flat[store.buffer]
        places = spread(self._locate(store, term.dtype, grid), grid.shape)
        terms = concatenate([flat, grid.spread(self._expr(term, grid)).moved(np.ravel)], 0)
        total = folds.scattered_total(terms, np.append(places_in(flat.shape), places), flat.shape)
        self._write(store.buffer, places, total.moved(lambda ends: ends[places]), "scatter")

    def _locate(self, access: ir.Load | ir.Store, dtype: str, grid: Grid) -> Array:
        return grid.places(access, self._shape_for(access, dtype))

    def _shape_for(self, access: ir.Load | ir.Store, dtype: str) -> tuple[int, ...]:
        name, buffer = access.buffer, self._buffers.get(access.buffer)
        if buffer is None or len(buffer.shape) != len(access.indices):
            raise InvalidModuleError("arity", f"there is no buffer {name} of that rank")
        if dtype != buffer.dtype:
            raise InvalidModuleError("dtype", f"buffer {name} holds {buffer.dtype}, not {dtype}")
        return buffer.shape

    def _read(self, name: str, places: Array) -> Bounded:
        if name in self.written and not everywhere(self.written[name][places]):
            raise UndefinedError(f"buffer {name} is read before it is written")
        return self._flat[name].moved(operator.itemgetter(places))

    def _look_up(self, load: ir.Load, grid: Grid) -> Bounded:
        """A load at an index that depends on data. Where that is uncertain, it is unknown."""
        if any(lookup.dtype != "int64" for lookup in load.lookups):
            raise InvalidModuleError("dtype", f"an index of {load.buffer} is not int64")
        lookups = [self._expr(lookup, grid) for lookup in load.lookups]
        places, is_uncertain = grid.looked_up(load, self._shape_for(load, load.dtype), lookups)
        return forget(self._read(load.buffer, places), is_uncertain)

    def _store(self, store: ir.Store, value: Bounded, grid: Grid, fold: str = "") -> None:
        places = self._locate(store, value.dtype, grid)
        if store.buffer not in self.written:
            raise InvalidModuleError("written input", f"a kernel writes its input {store.buffer}")
        self._write(store.buffer, places, value, fold)
        self.written[store.buffer][places] = True

    def _write(self, name: str, places: Array, value: Bounded, fold: str) -> None:
        if self._trace:
            self._trace.write(name, places, value, fold)
        flat = self._flat[name]
        flat.lo[places], flat.hi[places] = value.lo, value.hi
        if not value.is_known:
            flat.is_known = self._buffers[name].is_known = False

    def _expr(self, expr: ir.Expr, grid: Grid) -> Bounded:
        if not self._trace:
            return self._value(expr, grid)
        self._trace.begin()
        value = self._value(expr, grid)
        self._trace.end(expr, grid, value)
        return value

    def _value(self, expr: ir.Expr, grid: Grid) -> Bounded:
        """Asks for the commonest kinds first, and not by `match`, which is slower."""
        if isinstance(expr, ir.Load):
            if expr.lookups:
                return self._look_up(expr, grid)
            return self._read(expr.buffer, self._locate(expr, expr.dtype, grid))
        if isinstance(expr, ir.Prim):
            op, args = expr.op, expr.args
            arity, dtypes = ir.PRIMITIVES.get(op, (0, ()))
            given = {arg.dtype for arg in args}
            if len(args) != arity or len(given) != 1 or given.isdisjoint(dtypes):
                raise InvalidModuleError("dtype", f"{op} does not take these operands")
            operands = [self._expr(arg, grid) for arg in args]
            return apply_rule(op, elementwise.RULES[op], self._contract, operands, {})
        if isinstance(expr, ir.Literal):
            return Bounded.exactly(expr.value, expr.dtype)
        if isinstance(expr, ir.IndexValue):
            return Bounded.exactly(index_value(expr.index, grid.variables), "int64")
        if isinstance(expr, ir.Cast):
            operands, rule = [self._expr(expr.value, grid)], elementwise.RULES["cast"]
            return apply_rule("cast", rule, self._contract, operands, {"dtype": expr.dtype})
        return self._select(expr, grid)

    def _select(self, select: ir.Select, grid: Grid) -> Bounded:
        """Each side is evaluated only at the points that may choose it."""
        if select.condition.dtype != "bool" or select.then.dtype != select.otherwise.dtype:
            raise InvalidModuleError("dtype", "if_then_else does not take these operands")
        condition = self._expr(select.condition, grid)
        sides = []
        for side, chosen in (
            (select.then, condition.hi != 0),
            (select.otherwise, condition.lo == 0),
        ):
            if everywhere(chosen):
                sides.append(self._expr(side, grid))
                continue
            sides.append(_blank(grid.shape, select.dtype))
            if anywhere(chosen):
                mask = spread(chosen, grid.shape)
                value = self._expr(side, grid.where(mask))
                sides[-1].lo[mask], sides[-1].hi[mask] = value.lo, value.hi
                sides[-1].is_known = value.is_known
        return arithmetic.select(condition, *sides)
