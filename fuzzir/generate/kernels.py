"""Random kernels of the kind that people write by hand: stages that pass data through scratch.

A stage maps over the whole shape, or reduces its trailing axes to one value for each row.
"""

import functools
from collections.abc import Callable

from fuzzir.generate import config
from fuzzir.generate.constants import draw_number
from fuzzir.generate.draw import Draw
from fuzzir.generate.graph import Graph
from fuzzir.generate.operands import companion, operand
from fuzzir.generate.operators.shape import draw_regrouping
from fuzzir_compiler import ir
from fuzzir_compiler.ir import Buffer, Expr, Shape, prim
from fuzzir_compiler.ir.symbolic import flat_index

# Reads some tensor for a point of the whole shape.
_Reader = Callable[[Shape], Expr]
_OPPOSITES = {
    "less": "greater_equal",
    "less_equal": "greater",
    "greater": "less_equal",
    "greater_equal": "less",
    "equal": "not_equal",
}


def add_kernel(graph: Graph) -> None:
    draw, state = graph.draw, graph.state
    args = [operand(graph, ir.NUMBERS, min_rank=not draw.chance(config.Kernels.may_take_scalar))]
    type_ = graph.tensor_type(args[0])
    args += [
        companion(graph, type_.shape, type_.dtype)
        for _ in range(draw.weighted(config.Kernels.further_inputs))
    ]
    args = draw.shuffled(args)

    # A kernel has its own names for sizes, and may be more general than its call.
    general = [
        size
        for size in dict.fromkeys(type_.shape)
        if isinstance(size, ir.Sym) or draw.chance(config.Kernels.general_size)
    ]
    names = {size: f"s{number}" for number, size in enumerate(general)}
    shape = tuple(ir.var(names[size]) if size in names else size for size in type_.shape)
    passed = (draw.choice([*type_.shape, 3]),) if draw.chance(config.Kernels.size_parameter) else ()

    writer = _Writer(draw, shape, type_.dtype, len(args), ("amount",) * len(passed))
    writer.is_irregular = graph.features.irregular_kernels
    writer.is_plain = graph.features.tensor_expressions
    if draw.chance(config.Kernels.regroups):
        writer.regroup(draw_regrouping(graph, shape))
    else:
        writer.stages()
    kernel = writer.finish(f"kernel{len(state.callees.kernels)}")

    actual = {name: size for size, name in names.items()}
    outputs = tuple(ir.substitute_type(t, actual) for t in kernel.param_types[len(args) :])
    out = (
        outputs[0]
        if len(outputs) == 1 and not draw.chance(config.Kernels.tuple_of_one)
        else ir.TupleType(outputs)
    )
    graph.add_kernel_call(kernel, tuple(args), out, passed)


def neutral(fold: str, dtype: str) -> ir.Literal:
    """Apart from the compiler's `identity`, so that a mistake there does not shape the cases."""
    least, greatest = ir.extremes(dtype)
    return ir.literal({"add": 0, "multiply": 1, "maximum": least, "minimum": greatest}[fold], dtype)


def _loops(prefix: str, shape: Shape, first: int = 0) -> ir.Loops:
    return tuple((f"{prefix}{axis}", size) for axis, size in enumerate(shape, first))


def _names(loops: ir.Loops) -> tuple[str, ...]:
    return tuple(name for name, _ in loops)


def _point(loops: ir.Loops) -> Shape:
    return tuple(map(ir.var, _names(loops)))


class _Writer:
    # Whether stages read scratch beside their own point, under guards of every form, and
    # share loops with only some of the others.
    is_irregular = False
    # Whether each stage has its own loops, fills its buffers, and folds from the identity.
    is_plain = False

    def __init__(
        self, draw: Draw, shape: Shape, dtype: str, inputs: int, size_params: tuple[str, ...]
    ) -> None:
        self._draw, self._shape, self._dtype, self._size_params = draw, shape, dtype, size_params
        self._inputs = [Buffer(f"a{number}", shape, dtype) for number in range(inputs)]
        self._outputs: list[Buffer] = []
        self._scratch: list[Buffer] = []
        self._blocks: list[tuple[ir.Loops, ir.Block]] = []
        self._readers: list[_Reader] = [
            functools.partial(self._rearranged, buffer)
            for buffer in draw.some(self._inputs, config.Kernels.each_input_read)
        ]
        self._unread = list(self._readers)
        self._row_rank = draw.integer(min(1, max(len(shape) - 1, 0)), max(len(shape) - 1, 0))

    def stages(self) -> None:
        draw = self._draw
        for _ in range(draw.weighted(config.Kernels.early_stages)):
            self._stage(
                reduces=draw.chance(config.Kernels.early_stage_reduces),
                output=draw.chance(config.Kernels.early_stage_is_output),
            )
        self._stage(reduces=draw.chance(config.Kernels.last_stage_reduces), output=True)

    def regroup(self, shape: Shape) -> None:
        """One stage over another shape, which finds its elements by floordiv and floormod."""
        loops = _loops("i", shape)
        flat = flat_index(_point(loops), shape)
        point = tuple(
            0 if 0 in self._shape else flat // ir.product(self._shape[axis + 1 :]) % size
            for axis, size in enumerate(self._shape)
        )
        value = (
            self._value(point)
            if self._draw.chance(config.Kernels.regrouping_computes)
            else self._readers[-1](point)
        )
        self._outputs.append(Buffer("out0", shape, self._dtype))
        store = ir.Store("out0", _point(loops), value)
        self._blocks.append((loops, ir.Block("out0", _names(loops), (), (), (store,))))

    def finish(self, name: str) -> ir.Kernel:
        """Stages may share their outermost loops, as they do once scheduled."""
        shared = self._draw.integer(0, self._row_rank) if len(self._blocks) > 1 else 0
        count = 1 if self.is_plain else len(self._blocks)
        if self.is_irregular and not self.is_plain:
            count = self._draw.weighted(config.Kernels.stages_sharing_loops)
        together, apart = self._blocks[:count], self._blocks[count:]
        nests = [s for loops, block in together for s in ir.loop_nest(loops[shared:], block)]
        body = ir.loop_nest(self._blocks[0][0][:shared], *nests)
        body += tuple(s for loops, block in apart for s in ir.loop_nest(loops, block))
        params = (*self._inputs, *self._outputs)
        return ir.Kernel(name, params, tuple(self._scratch), body, self._size_params)

    def _stage(self, *, reduces: bool, output: bool) -> None:
        draw = self._draw
        rank = self._row_rank if reduces else len(self._shape)
        spatial, reduce = _loops("i", self._shape[:rank]), _loops("k", self._shape[rank:], rank)
        point = _point(spatial + reduce)
        init, body, readers = [], [], []
        for _ in range(draw.weighted(config.Kernels.stores_in_stage)):
            reader = self._declare(rank, output=output)
            target, value = reader(point), self._value(point)
            if reduce:
                op = draw.weighted(config.Kernels.folds)
                start = neutral(op, self._dtype) if self.is_plain else self._literal()
                init.append(ir.Store(target.buffer, target.indices, start))
                # Scaling the accumulator makes the order of the loop matter.
                value = prim(
                    op,
                    target * self._literal()
                    if draw.chance(config.Kernels.scaled_accumulator)
                    else target,
                    value,
                )
            body.append(ir.Store(target.buffer, target.indices, value))
            is_shifted = self.is_irregular and draw.chance(config.Stencils.share)
            readers.append(functools.partial(self._beside, reader) if is_shifted else reader)
        block = ir.Block(body[0].buffer, _names(spatial), _names(reduce), tuple(init), tuple(body))
        self._blocks.append((spatial + reduce, block))
        self._readers += readers
        self._unread += readers

    def _declare(self, rank: int, *, output: bool) -> Callable[[Shape], ir.Load]:
        """Scratch may be larger than its use, which leaves compaction something to do."""
        is_whole = output or self.is_plain
        small = [
            0 if is_whole else self._draw.weighted(config.Kernels.scratch_margins)
            for _ in range(rank)
        ]
        starts: list[ir.Index] = [self._draw.integer(0, margin) for margin in small]
        margins: list[ir.Index] = [*small]
        if (
            self.is_irregular
            and rank
            and not is_whole
            and self._draw.chance(config.Kernels.scratch_twice_as_long)
        ):
            margins[-1] = self._shape[rank - 1]
            starts[-1] = margins[-1] * self._draw.integer(0, 1)
        shape = tuple(size + margin for size, margin in zip(self._shape, margins, strict=False))
        group, prefix = (self._outputs, "out") if output else (self._scratch, "tmp")
        group.append(buffer := Buffer(f"{prefix}{len(group)}", shape, self._dtype))
        return lambda point: buffer[[i + start for i, start in zip(point, starts, strict=False)]]

    def _rearranged(self, buffer: Buffer, point: Shape) -> Expr:
        draw = self._draw
        if not point or 0 in self._shape or not draw.chance(config.KernelValues.rearranged_load):
            return buffer[point]
        axis, step = draw.integer(0, len(point) - 1), draw.integer(1, 3)
        i, size = point[axis], self._shape[axis]

        def at(index: ir.Index) -> Expr:
            return buffer[(*point[:axis], index, *point[axis + 1 :])]

        if draw.chance(config.KernelValues.looked_up_load):
            # An index that depends on data, and that may lie past either end.
            near = ir.IndexValue(i - step), ir.IndexValue(i + step)
            index = ir.Select(prim("less", buffer[point], self._literal()), *near)
            return buffer.look_up([*point[:axis], index, *point[axis + 1 :]])
        if draw.chance(config.KernelValues.guarded_load) and ir.as_variable(i):
            inside = prim("greater_equal", ir.IndexValue(i), ir.IndexValue(step))
            return ir.Select(inside, at(i - step), self._literal())
        wrapped = draw.choice((i + step, i - step, step - 2 * i, i * step)) % size
        return at(draw.choice((size - 1 - i, wrapped, i // (step + 1), i % (step + 1), wrapped)))

    def _beside(self, reader: _Reader, point: Shape) -> Expr:
        """A stencil: the point itself, and perhaps a neighbour under a guard."""
        draw = self._draw
        if not point:
            return reader(point)
        axis, step = draw.integer(0, len(point) - 1), draw.choice((1, -1, 2, -2))
        i, size = point[axis], self._shape[axis]
        if draw.chance(config.Stencils.mirrored):
            return reader((*point[:axis], size - 1 - i, *point[axis + 1 :]))
        low, high = (i + step, size - 1) if step > 0 else (0, i + step)
        forms = [("less_equal", low, high), ("less", low, high + 1), ("greater", high + 1, low)]
        forms += [("greater_equal", high, low), ("equal", low, high), ("equal", high, low)]
        op, left, right = draw.choice(forms)
        is_negated = draw.chance(config.Stencils.opposite_comparison)
        test = prim(_OPPOSITES[op] if is_negated else op, ir.IndexValue(left), ir.IndexValue(right))
        if draw.chance(config.Stencils.second_condition):
            other = prim(draw.choice(ir.COMPARISONS), ir.IndexValue(point[0]), ir.IndexValue(1))
            test = prim(
                "logical_or" if is_negated else "logical_and", *draw.shuffled((test, other))
            )
        if draw.chance(config.Stencils.negated_condition):
            test, is_negated = prim("logical_not", test), not is_negated
        values = reader((*point[:axis], i + step, *point[axis + 1 :])), self._literal()
        guarded = ir.Select(test, *(values[::-1] if is_negated else values))
        return guarded + reader(point) if draw.chance(config.Stencils.adds_own_point) else guarded

    def _literal(self) -> ir.Literal:
        return ir.literal(draw_number(self._draw, self._dtype), self._dtype)

    def _value(self, point: Shape) -> Expr:
        """Reads all that nothing has read yet, so that no stage is dead."""
        draw = self._draw
        terms = [reader(point) for reader in self._unread or [draw.choice(self._readers)]]
        self._unread = []
        if draw.chance(config.KernelValues.extra_term):
            terms.append(self._leaf(point))
        value = self._wrapped(terms[0])
        for term in terms[1:]:
            op = draw.weighted(config.KernelValues.operations)
            combined = prim(op, value, term)
            value = ir.Select(combined, term, self._literal()) if op == "less" else combined
        return self._wrapped(value)

    def _leaf(self, point: Shape) -> Expr:
        indices = [*point, *map(ir.var, self._size_params * 3)]
        if indices and self._draw.chance(config.KernelValues.term_is_index):
            return ir.cast(ir.IndexValue(self._draw.choice(indices)), self._dtype)
        return (
            self._literal()
            if self._draw.chance(config.KernelValues.term_is_literal)
            else self._draw.choice(self._readers)(point)
        )

    def _wrapped(self, value: Expr) -> Expr:
        draw = self._draw
        if not draw.chance(config.KernelValues.wrapped):
            return value
        floating = ir.is_float(self._dtype)
        ops = ("divide", "tanh", "floor") if floating else ("floor_divide", "floor_mod")
        op = draw.choice(("negative", "abs", *ops))
        if ir.PRIMITIVES[op][0] == 1:
            return prim(op, value)
        return prim(op, value, draw_number(draw, self._dtype) or 3)
