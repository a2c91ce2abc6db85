"""Tensor expressions: a DAG of stages, each of which defines a tensor element by element."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from fuzzir_compiler import ir
from fuzzir_compiler.context import Rules
from fuzzir_compiler.ir import Buffer, Expr, Shape
from fuzzir_compiler.ir.node import frozen
from fuzzir_compiler.ir.verifier.bounds import is_within
from fuzzir_compiler.kernel.folds import identity

# From the accumulators' values, a spatial point and a reduction point, to their next values.
Update: TypeAlias = Callable[[Sequence[Expr], Shape, Shape], Sequence[Expr]]


@frozen
class Stage:
    """Defines `tensors`, which share the shape that `spatial` spans."""

    tensors: tuple[Buffer, ...]
    spatial: ir.Loops
    reduce: ir.Loops
    init: tuple[Expr, ...]
    body: tuple[Expr, ...]

    def lower(self) -> tuple[ir.Stmt, ...]:
        names, points = [t.name for t in self.tensors], itertools.repeat(_point(self.spatial))
        init = tuple(map(ir.Store, names, points, self.init))
        body = tuple(map(ir.Store, names, points, self.body))
        block = ir.Block(names[0], tuple(dict(self.spatial)), tuple(dict(self.reduce)), init, body)
        return ir.loop_nest(self.spatial + self.reduce, block)


class Dag:
    """`sizes` names the size variables in use, which loop variables must avoid.

    `rules` is where an operator's lowering finds its named steps.
    """

    def __init__(self, sizes: Iterable[str], rules: Rules) -> None:
        self.rules = rules
        self.inputs: list[Buffer] = []
        self.stages: list[Stage] = []
        self._sizes = frozenset(sizes)
        self._names = ir.Namer()
        # The loops of the stage being defined.
        self._scope: ir.Loops = ()

    def placeholder(self, name: str, type_: ir.TensorType) -> Buffer:
        self.inputs.append(Buffer(self._names.fresh(name), type_.shape, type_.dtype))
        return self.inputs[-1]

    def compute(self, name: str, shape: Shape, element: Callable[[Shape], Expr]) -> Buffer:
        spatial = self._scope = self._loops("i", shape)
        value = element(_point(spatial))
        tensor = Buffer(self._names.fresh(name), shape, value.dtype)
        self.stages.append(Stage((tensor,), spatial, (), (), (value,)))
        return tensor

    def reduce(
        self,
        name: str,
        shape: Shape,
        over: Shape,
        op: str,
        term: Callable[[Shape, Shape], Expr],
        initial: Expr | None = None,
    ) -> Buffer:
        """Combine `term(i, k)` by the scalar operation `op`, for each `k` in the shape `over`."""
        if not over:
            return self.compute(name, shape, lambda i: term(i, ()))
        spatial, reduce = self._loops("i", shape), self._loops("k", over)
        self._scope = spatial + reduce
        value = term(_point(spatial), _point(reduce))
        start = [identity(op, value.dtype) if initial is None else initial]
        made = self.fold([name], shape, over, start, lambda acc, *_: [ir.prim(op, acc[0], value)])
        return made[0]

    def fold(
        self, names: Sequence[str], shape: Shape, over: Shape, start: Sequence[Expr], update: Update
    ) -> tuple[Buffer, ...]:
        """A reduction with several accumulators. Each update sees the ones stored before it."""
        spatial, reduce = self._loops("i", shape), self._loops("k", over)
        tensors = tuple(
            Buffer(self._names.fresh(name), shape, value.dtype)
            for name, value in zip(names, start, strict=True)
        )
        i = _point(spatial)
        body = update([tensor[i] for tensor in tensors], i, _point(reduce))
        self.stages.append(Stage(tensors, spatial, reduce, tuple(start), tuple(body)))
        return tensors

    def scan(
        self, name: str, shape: Shape, dtype: str, element: Callable[[Buffer, Shape], Expr]
    ) -> Buffer:
        """`element` is also given the tensor itself, and may read the elements before its own."""
        spatial = self._scope = self._loops("i", shape)
        tensor = Buffer(self._names.fresh(name), shape, dtype)
        self.stages.append(Stage((tensor,), spatial, (), (), (element(tensor, _point(spatial)),)))
        return tensor

    def read(self, x: Buffer, indices: Sequence[ir.Index], outside: float = 0) -> Expr:
        """An element of `x`, or `outside`. Only the bounds that cannot be proved are tested."""
        ranges, tests = ir.Ranges(self._scope), []
        for index, size in zip(indices, x.shape, strict=True):
            if (ir.as_variable(index), size) in self._scope or is_within(ranges, index, size):
                continue
            if not ranges.proves(index):
                tests.append(compare("greater_equal", index, 0))
            if not ranges.proves(size - 1 - index):
                tests.append(compare("less", index, size))
        if not tests:
            return x[indices]
        inside = functools.reduce(functools.partial(ir.prim, "logical_and"), tests)
        return ir.Select(inside, x[indices], ir.literal(outside, x.dtype))

    def to_kernel(self, name: str, outputs: Sequence[Buffer]) -> ir.Kernel:
        params = (*self.inputs, *outputs)
        made = {output.name for output in outputs}
        scratch = tuple([t for stage in self.stages for t in stage.tensors if t.name not in made])
        body = tuple([stmt for stage in self.stages for stmt in stage.lower()])
        unbound = self._sizes and self._sizes - ir.bound_variables(*(b.type for b in params))
        return ir.Kernel(name, params, scratch, body, tuple(sorted(unbound)))

    def _loops(self, prefix: str, extents: Shape) -> ir.Loops:
        return tuple(zip(_loop_names(prefix, len(extents), self._sizes), extents, strict=True))


@functools.lru_cache(maxsize=1024)
def _loop_names(prefix: str, count: int, sizes: frozenset[str]) -> tuple[str, ...]:
    while any(size.startswith(prefix) and size[len(prefix) :].isdigit() for size in sizes):
        prefix += "_"
    return tuple(f"{prefix}{n}" for n in range(count))


def compare(op: str, a: ir.Index, b: ir.Index) -> ir.Prim:
    return ir.prim(op, ir.IndexValue(a), ir.IndexValue(b))


def as_number(index: ir.Index, dtype: str) -> Expr:
    return ir.cast(ir.IndexValue(index), dtype)


def with_index(point: Shape, axis: int, index: ir.Index) -> Shape:
    changed = list(point)
    changed[axis] = index
    return tuple(changed)


def split_index(index: ir.Index, groups: int, each: ir.Index) -> tuple[ir.Index, ir.Index]:
    """Which of `groups` runs of length `each` the index is in, and where in it."""
    return (0, index) if groups == 1 or each == 0 else (index // each, index % each)


def widened(value: Expr) -> Expr:
    """16-bit floats are accumulated, and their compound formulas worked out, in float32."""
    return ir.cast(value, "float32") if value.dtype in ir.HALVES else value


def broadcast_index(shape: Shape, point: Shape) -> Shape:
    """The element of an operand of that shape which meets `point` of the broadcast result."""
    trailing = point[len(point) - len(shape) :]
    if 1 not in shape:
        return trailing
    return tuple([0 if size == 1 else i for size, i in zip(shape, trailing, strict=True)])


def _point(loops: ir.Loops) -> Shape:
    return tuple([ir.var(name) for name, _ in loops])
