"""Tensor expressions: a DAG of stages, each of which defines a tensor element by element."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from fuzzir_compiler import ir
from fuzzir_compiler.ir import Buffer, Expr, Shape

# From the accumulators' values, a spatial point and a reduction point, to their next values.
Update: TypeAlias = Callable[[Sequence[Expr], Shape, Shape], Sequence[Expr]]


@dataclass(frozen=True)
class Stage:
    """Defines `tensors`, which share the shape that `spatial` spans."""

    tensors: tuple[Buffer, ...]
    spatial: ir.Loops
    reduce: ir.Loops
    init: tuple[Expr, ...]
    body: tuple[Expr, ...]

    def lower(self) -> tuple[ir.Stmt, ...]:
        point = _point(self.spatial)

        def stores(values: Sequence[Expr]) -> tuple[ir.Store, ...]:
            pairs = zip(self.tensors, values, strict=False)
            return tuple(ir.Store(tensor.name, point, value) for tensor, value in pairs)

        spatial, reduce = (tuple(n for n, _ in loops) for loops in (self.spatial, self.reduce))
        block = ir.Block(
            self.tensors[0].name, spatial, reduce, stores(self.init), stores(self.body)
        )
        return ir.loop_nest(self.spatial + self.reduce, block)


class Dag:
    """`sizes` names the size variables in use, which loop variables must avoid."""

    def __init__(self, sizes: Iterable[str] = ()) -> None:
        self.inputs: list[Buffer] = []
        self.stages: list[Stage] = []
        self._sizes = frozenset(sizes)
        self._names = ir.Namer()

    def placeholder(self, name: str, type_: ir.TensorType) -> Buffer:
        self.inputs.append(Buffer(self._names.fresh(name), type_.shape, type_.dtype))
        return self.inputs[-1]

    def compute(self, name: str, shape: Shape, element: Callable[[Shape], Expr]) -> Buffer:
        spatial = self._loops("i", shape)
        value = element(_point(spatial))
        tensor = Buffer(self._names.fresh(name), shape, value.dtype)
        self.stages.append(Stage((tensor,), spatial, (), (), (value,)))
        return tensor

    def reduce(
        self, name: str, shape: Shape, over: Shape, op: str, term: Callable[[Shape, Shape], Expr]
    ) -> Buffer:
        """Combine `term(i, k)` by the scalar operation `op`, for each `k` in the shape `over`."""
        if not over:
            return self.compute(name, shape, lambda i: term(i, ()))
        value = term(_point(self._loops("i", shape)), _point(self._loops("k", over)))
        start = [identity(op, value.dtype)]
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

    def to_kernel(self, name: str, outputs: Sequence[Buffer]) -> ir.Kernel:
        params = (*self.inputs, *outputs)
        scratch = tuple(t for stage in self.stages for t in stage.tensors if t not in outputs)
        body = tuple(stmt for stage in self.stages for stmt in stage.lower())
        unbound = self._sizes - ir.bound_variables(*(buffer.type for buffer in params))
        return ir.Kernel(name, params, scratch, body, tuple(sorted(unbound)))

    def _loops(self, prefix: str, extents: Shape) -> ir.Loops:
        while any(
            size.startswith(prefix) and size[len(prefix) :].isdigit() for size in self._sizes
        ):
            prefix += "_"
        return tuple([(f"{prefix}{n}", extent) for n, extent in enumerate(extents)])


def identity(op: str, dtype: str) -> ir.Literal:
    lowest, highest = ir.extremes(dtype)
    neutral = {"multiply": 1, "logical_and": 1, "maximum": lowest, "minimum": highest}
    return ir.literal(neutral.get(op, 0), dtype)


def widened(value: Expr) -> Expr:
    """float16 is accumulated, and its compound formulas are worked out, in float32."""
    return ir.cast(value, "float32") if value.dtype == "float16" else value


def broadcast_index(shape: Shape, point: Shape) -> Shape:
    """The element of an operand of that shape which meets `point` of the broadcast result."""
    trailing = point[len(point) - len(shape) :]
    return tuple(0 if size == 1 else i for size, i in zip(shape, trailing, strict=True))


def _point(loops: ir.Loops) -> Shape:
    return tuple(ir.var(name) for name, _ in loops)
