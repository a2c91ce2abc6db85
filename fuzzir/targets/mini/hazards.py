"""Kernels of plain stages with a quirk or two, each of which rules out some schedule.

With many quirks at once, one check would refuse the step and hide the loss of another. Every axis
of every buffer has one size, so any loop variable is a valid index anywhere.
"""

from collections.abc import Sequence

from fuzzir.generate.draw import Draw
from fuzzir.generate.graph import Graph
from fuzzir.generate.kernels import neutral
from fuzzir.generate.operands import draw_dtype, fresh
from fuzzir.targets.mini import config
from fuzzir_compiler import ir
from fuzzir_compiler.ir import symbolic

_OF_REDUCTIONS = "odd inits", "odd folds", "short reductions"


def add_hazard_kernel(graph: Graph) -> None:
    draw, dtype = graph.draw, draw_dtype(graph, ir.NUMBERS)
    shape = draw.choice(((2, 2), (2, 2), (3, 3), (3,), (4,)))
    x = fresh(graph, shape, dtype, constant=0, value_class="nonzero")
    quirks = draw.evenly(config.Hazards.quirks) + (
        draw.weighted(config.Hazards.quirks)
        if draw.chance(config.Hazards.second_set_of_quirks)
        else ()
    )
    writer = _Writer(draw, ir.Buffer("a", shape, dtype), quirks)
    writer.starts_neutral = graph.features.tensor_expressions
    for _ in range(
        draw.weighted(config.Hazards.early_stages_with_overwrite)
        if "overwrite" in quirks
        else draw.integer(1, 2)
    ):
        writer.stage(is_last=False)
    writer.stage(is_last=True)
    kernel = writer.finish(f"hazards{len(graph.state.callees.kernels)}")
    graph.add_kernel_call(kernel, (x,), kernel.params[-1].type)


class _Writer:
    # Whether a fold starts from its identity, and not from 1.
    starts_neutral = False

    def __init__(self, draw: Draw, source: ir.Buffer, quirks: Sequence[str]) -> None:
        self._draw, self._source, self._quirks = draw, source, quirks
        self._size, self._axes = source.shape[0], tuple("ij"[: source.rank])
        self._out = ir.Buffer("out", source.shape, source.dtype)
        self._written: list[ir.Buffer] = []
        self._unread: list[ir.Buffer] = []
        self._body: list[ir.Stmt] = []

    def finish(self, name: str) -> ir.Kernel:
        scratch = tuple(buffer for buffer in self._written if buffer is not self._out)
        return ir.Kernel(name, (self._source, self._out), scratch, tuple(self._body))

    def stage(self, *, is_last: bool) -> None:
        draw = self._draw
        reduces = draw.chance(
            config.Hazards.reduces_for_quirk
            if set(self._quirks) & set(_OF_REDUCTIONS)
            else config.Hazards.reduces
        )
        reduce = tuple("kl"[: draw.weighted(config.Hazards.reduction_axes)]) if reduces else ()
        init: list[ir.Store] = []
        body: list[ir.Store] = []
        before = list(self._written)
        for number in range(1 + (self._has("two stores") and not is_last)):
            target = self._out if is_last else self._draw_target(may_be_old=not number)
            is_old = target in before
            at = self._draw_store(reduce, is_old=is_old)
            is_update = is_old and self._has("update")
            value = self._value(reduce, [*before, target] if is_update else before, is_last=is_last)
            fold = draw.weighted(config.Hazards.folds)
            if reduce and not is_update and ir.variables(*at).isdisjoint(reduce):
                start = self._load((), before) if self._has("odd inits") else self._start(fold)
                init.append(ir.Store(target.name, at, start))
            if reduce or is_update:
                value = self._folded(fold, target[at], value)
            body.append(ir.Store(target.name, at, value))
            for buffers in (self._written, self._unread):
                if target not in buffers:
                    buffers.append(target)
        # The points that a guard skips must hold something all the same.
        guarded = reduce + self._axes if self._written == before else reduce
        guards = (self._draw_guard(guarded),) if guarded and self._has("guards") else ()
        self._add(ir.Block(body[0].buffer, self._axes, reduce, tuple(init), tuple(body), guards))

    def _has(self, quirk: str, share: float = 0) -> bool:
        """Whether it shows at this place. Now and then one does that the kernel was not given."""
        share = share or config.Hazards.shows[quirk]
        return self._draw.chance(share if quirk in self._quirks else config.Hazards.stray_quirk)

    def _start(self, fold: str) -> ir.Expr:
        dtype = self._out.dtype
        return neutral(fold, dtype) if self.starts_neutral else ir.literal(1, dtype)

    def _draw_target(self, *, may_be_old: bool) -> ir.Buffer:
        if may_be_old and self._written and self._has("overwrite"):
            return self._draw.choice((self._written[0], *self._written))
        if self._out not in self._written and self._has("early output"):
            return self._out
        return ir.Buffer(f"tmp{len(self._written)}", self._out.shape, self._out.dtype)

    def _draw_store(self, reduce: Sequence[str], *, is_old: bool) -> ir.Shape:
        """A new buffer must be written whole."""
        if is_old and self._has("odd stores"):
            return self._draw_point(
                reduce,
                is_odd=not reduce or self._draw.chance(config.Hazards.odd_store_in_reduction),
            )
        point = tuple(map(ir.var, self._axes))
        if not self._has("turned stores"):
            return point
        return point[::-1] if point[1:] else (self._size - 1 - point[0],)

    def _draw_point(self, reduce: Sequence[str], *, is_odd: bool) -> ir.Shape:
        draw, size = self._draw, self._size
        point: list[ir.Index] = [ir.var(name) for name in self._axes]
        point = point[::-1] if draw.chance(config.Hazards.transposed_point) else point
        for name in draw.some(reduce, config.Hazards.each_reduction_axis_used):
            point[draw.integer(0, len(point) - 1)] = ir.var(name)
        if is_odd:
            i = point[axis := draw.integer(0, len(point) - 1)]
            near = symbolic.maximum(i - 1, 0), symbolic.minimum(i + 1, size - 1), (i + 1) % size
            point[axis] = draw.choice((*near, size - 1 - i, i // 2, 0, point[axis - 1]))
        return tuple(point)

    def _draw_guard(self, names: Sequence[str]) -> ir.Index:
        a, b = (ir.var(self._draw.choice(each)) for each in (names, self._axes))
        return self._draw.choice((a - 1, self._size - 2 - a, a - b if a != b else -a))

    def _load(self, reduce: Sequence[str], buffers: Sequence[ir.Buffer]) -> ir.Expr:
        buffer = self._draw.choice(buffers) if buffers else self._source
        is_odd = self._has("odd loads") or self._has(
            "update", config.Hazards.odd_load_beside_update
        )
        return buffer[self._draw_point(reduce, is_odd=is_odd)]

    def _value(self, reduce: Sequence[str], ready: list[ir.Buffer], *, is_last: bool) -> ir.Expr:
        """The last stage reads all that is unread, so that no stage is dead."""
        draw = self._draw
        read = [
            each
            for each in self._unread
            if each in ready and (is_last or draw.chance(config.Hazards.each_unread_buffer_read))
        ]
        self._unread = [each for each in self._unread if each not in read]
        if not read or draw.chance(config.Hazards.extra_load):
            read.append(draw.choice([self._source, *ready]))
        value, *others = (self._load(reduce, [each]) for each in read)
        for other in others:
            value = value * 3 - other
        return value + 1

    def _folded(self, fold: str, own: ir.Expr, term: ir.Expr) -> ir.Expr:
        if not self._has("odd folds"):
            return ir.prim(fold, own, term)
        odd = ir.prim(fold, own * 2, term), ir.prim(fold, term, own), ir.prim(fold, own, term - own)
        return self._draw.choice((*odd, term - own))

    def _add(self, block: ir.Block) -> None:
        draw, names = self._draw, block.spatial + block.reduce
        order = draw.shuffled(names) if self._has("shuffled loops") else names
        loops = tuple(
            (name, 1 if name in block.reduce and self._has("short reductions") else self._size)
            for name in order
        )
        (nest,) = ir.loop_nest(loops, block)
        if self._body and self._has("shared loops") and (joined := _joined(self._body[-1], nest)):
            self._body[-1] = joined
        else:
            self._body.append(nest)


def _joined(first: ir.Stmt, second: ir.Stmt) -> ir.For | None:
    """Both under one outermost loop, if theirs are the same."""
    if not (isinstance(first, ir.For) and isinstance(second, ir.For)):
        return None
    is_same = first.around(()) == second.around(()) == ir.For("i", first.extent, ())
    return first.around(first.body + second.body) if is_same else None
