"""Kernels at the edge of sense: loops of no steps or of fewer, branches never taken, lost writes.

A pass is written with ordinary kernels in mind, and these are valid all the same.
"""

from collections.abc import Sequence
from dataclasses import replace

from fuzzir.generate.draw import Draw
from fuzzir.generate.edits import other_index
from fuzzir.generate.graph import Graph, RejectedError
from fuzzir.generate.operands import draw_dtype, fresh
from fuzzir_compiler import ir
from fuzzir_compiler.ir import symbolic
from fuzzir_compiler.ir.verifier.bounds import check_indexing

_ATTEMPTS = 6


def add_odd_kernel(graph: Graph) -> None:
    draw, dtype = graph.draw, draw_dtype(graph, ir.NUMBERS)
    size: ir.Index = ir.var(min(graph.sizes[0])) if graph.sizes[0] else draw.integer(2, 4)
    shapes = (size,), (draw.choice((1, 1, 2, 16)),)
    args = tuple(fresh(graph, each, dtype, constant=0, value_class="nonzero") for each in shapes)
    inputs = [ir.Buffer(name, shape, dtype) for name, shape in zip("ab", shapes, strict=True)]
    shape = draw.choice(((size,), (size,), (draw.integer(1, 3), size)))
    scratch, out = (ir.Buffer(name, shape, dtype) for name in ("tmp", "out"))
    stages: list[tuple[ir.Buffer, Sequence[ir.Buffer]]] = [(out, inputs)]
    if is_staged := draw.chance(0.6):
        stages = [(scratch, inputs), (out, [scratch])]
    if draw.chance(0.2):
        stages.insert(draw.integer(0, len(stages)), (draw.choice(stages)[0], inputs))
    body = tuple(_stage(draw, target, sources, size) for target, sources in stages)
    name = f"odd{len(graph.state.callees.kernels)}"
    kernel = ir.Kernel(name, (*inputs, out), (scratch,) * is_staged, body)
    graph.add_kernel_call(kernel, args, out.type)


def with_orphan(draw: Draw, module: ir.Module) -> ir.Module:
    """Nothing calls this kernel, so it need not write anything, nor have anything to write."""
    buffers = tuple(ir.Buffer(name, (2,), "float32") for name in "abc"[: draw.integer(0, 3)])
    body: list[ir.Stmt] = [ir.For("i", draw.integer(0, 2), ())] * draw.chance(0.6)
    if buffers and draw.chance(0.4):
        body.append(_stage(draw, buffers[-1], buffers, 2))
    return replace(module, kernels=(*module.kernels, ir.Kernel("orphan", buffers, (), tuple(body))))


def _stage(draw: Draw, target: ir.Buffer, sources: Sequence[ir.Buffer], size: ir.Index) -> ir.Stmt:
    """The verifier may refuse what it cannot prove, and that would be no bug."""
    buffers = {buffer.name: buffer for buffer in (target, *sources)}
    for _ in range(_ATTEMPTS):
        loops = tuple(zip("ij", target.shape, strict=False))
        spatial, point = tuple(dict(loops)), tuple(map(ir.var, dict(loops)))
        kind = draw.weighted({"map": 4, "sum": 4, "rewrite": 2})
        if kind != "map":
            # A point that is never written would be undefined.
            steps = _draw_extent(draw, size, point[-1]) if kind == "sum" else 2
            loops += (("k", steps),)
        value = _term(draw, draw.choice(sources), loops, size)
        store = ir.Store(target.name, point, value + 1)
        block = ir.Block(target.name, tuple(dict(loops)), (), (), (store,))
        if kind == "sum":
            start = replace(store, value=ir.literal(0, target.dtype))
            step = replace(store, value=target[point] + value)
            block = ir.Block(target.name, spatial, ("k",), (start,), (step,))
        nest = ir.loop_nest(loops, block)
        if not any(check_indexing(nest, buffers)):
            return nest[0]
    raise RejectedError


def _draw_extent(draw: Draw, size: ir.Index, outer: ir.Index) -> ir.Index:
    shorter = size - 1, size - 2, size // 2, size % 2, 2 - size, symbolic.minimum(size, 2)
    return draw.choice((-1, 0, 0, 1, 1, 2, 2 * size, 2 * size - 1, outer, *shorter))


def _term(draw: Draw, source: ir.Buffer, loops: ir.Loops, size: ir.Index) -> ir.Expr:
    """A load, mostly under a condition that keeps it in bounds or that never holds."""
    point: list[ir.Index] = [ir.var(name) for name, _ in loops[: source.rank - 1]]
    name, extent = draw.choice(loops[source.rank - 1 :])
    index: ir.Index = ir.var(name)
    length = source.shape[-1]
    for _ in range(draw.weighted({0: 3, 1: 3, 2: 1})):
        index = other_index(draw, index, loops)
    if not ir.variables(index) <= {*dict(loops), *ir.variables(size)}:
        index = ir.var(name)
    # Each is a list of what must be at least 0.
    conditions: list[Sequence[ir.Index]] = [(), (), (index, length - 1 - index)] * 2
    conditions += [length - extent], [length - size], [ir.var(name) - extent]
    if not (margins := draw.choice(conditions)):
        return source[(*point, index)]
    if margins == conditions[-1] and draw.chance(0.5):
        index = draw.choice((symbolic.floordiv, symbolic.floormod))(index, 0)
        index = other_index(draw, index, loops) if draw.chance(0.5) else index
        index = index if ir.variables(index) <= dict(loops).keys() else length
    value: ir.Expr = source[(*point, index)]
    for margin in margins:
        holds = ir.prim("less_equal", ir.IndexValue(0), ir.IndexValue(margin))
        value = ir.Select(holds, value, ir.literal(0, source.dtype))
    return value
