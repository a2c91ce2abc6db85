"""Random kernels that gather through affine, floordiv and floormod indices.

The input is made to fit the indices, and its elements differ, so that any wrong index shows.
"""

import math

from fuzzir.generate import config
from fuzzir.generate.constants import draw_number, draw_position
from fuzzir.generate.draw import Draw
from fuzzir.generate.graph import Graph, RejectedError
from fuzzir.generate.intervals import interval_of
from fuzzir.generate.kernels import neutral
from fuzzir.generate.operands import draw_dtype, draw_size, fresh, operand
from fuzzir_compiler import ir
from fuzzir_compiler.ir import Index, symbolic

_LONGEST_AXIS, _MOST_LANES = 200, 17


def add_affine_kernel(graph: Graph) -> None:
    draw, state = graph.draw, graph.state
    sizes = [draw_size(graph) for _ in range(draw.weighted(config.Gathers.loops))]
    loops = tuple((f"i{number}", size) for number, size in enumerate(sizes))
    graph.check_bound(sizes)
    graph.check_size(tuple(sizes))
    if draw.chance(config.Gathers.from_existing_tensor):
        x = operand(graph, ir.NUMBERS, min_rank=1)
        shape = graph.tensor_type(x).shape
        at = tuple(_within(draw, draw_index(draw, loops, 1), size, loops) for size in shape)
    else:
        indices = [
            draw_index(draw, loops, 2) for _ in range(draw.weighted(config.Gathers.source_rank))
        ]
        at, shape = zip(*(_with_axis(draw, index, loops) for index in indices), strict=True)
        x = fresh(
            graph,
            shape,
            draw_dtype(graph, ir.NUMBERS),
            constant=config.Operands.first_is_constant,
            value_class="ordinary",
        )
    source = ir.Buffer("a", shape, graph.tensor_type(x).dtype)
    kept = len(loops) - (draw.integer(1, len(loops)) if draw.chance(config.Gathers.reduces) else 0)
    out = ir.Buffer("out", tuple(sizes[:kept]), source.dtype)
    block = _block(graph, out, loops, kept, source[at])
    body = ir.loop_nest(loops, block)
    irregular_share = config.Gathers.scatters
    if graph.features.tensor_expressions:
        irregular_share = config.Gathers.scatters_under_gradient
    if "lowered" in graph.capabilities.features and draw.chance(irregular_share):
        body = _irregular(draw, out, loops, block)
    passed = sorted(ir.variables(*sizes, *shape) - ir.bound_variables(source.type, out.type))
    kernel = ir.Kernel(f"gather{len(state.callees.kernels)}", (source, out), (), body, (*passed,))
    graph.add_kernel_call(kernel, (x,), out.type, tuple(map(ir.var, passed)))


def _literal(draw: Draw, dtype: str) -> ir.Literal:
    return ir.literal(draw_number(draw, dtype), dtype)


def _block(graph: Graph, out: ir.Buffer, loops: ir.Loops, kept: int, value: ir.Expr) -> ir.Block:
    """The loops after the first `kept` reduce."""
    draw, names = graph.draw, tuple(name for name, _ in loops)
    point = tuple(map(ir.var, names[:kept]))
    if draw.chance(config.Gathers.conditional):
        sides = (ir.IndexValue(draw_index(draw, loops, 1)), ir.IndexValue(draw.integer(0, 3)))
        condition = ir.prim(draw.choice(ir.COMPARISONS), *sides)
        value = ir.Select(condition, value, _literal(draw, out.dtype))
    if draw.chance(config.Gathers.adds_index):
        value += ir.cast(ir.IndexValue(draw_index(draw, loops, 2) % 64), out.dtype)
    if kept == len(loops):
        return ir.Block("out", names, (), (), (ir.Store("out", point, value),))
    start = _literal(draw, out.dtype)
    update = ir.prim(draw.weighted(config.Gathers.folds), out[point], value)
    start = neutral(update.op, out.dtype) if graph.features.tensor_expressions else start
    init = ir.Store("out", point, start)
    return ir.Block("out", names[:kept], names[kept:], (init,), (ir.Store("out", point, update),))


def _irregular(draw: Draw, out: ir.Buffer, loops: ir.Loops, block: ir.Block) -> tuple[ir.Stmt, ...]:
    """The output is filled first, and then the block may skip elements or write some twice."""
    (store,) = block.body
    fill = ir.Store(out.name, store.indices, _literal(draw, out.dtype))
    filling = ir.loop_nest(loops[: out.rank], ir.Block("fill", block.spatial, (), (), (fill,)))
    at = store.indices
    if at and draw.chance(config.Scatters.moved_store):
        axis = draw.integer(0, len(at) - 1)
        at = (
            *at[:axis],
            _within(draw, draw_index(draw, loops, 1), out.shape[axis], loops),
            *at[axis + 1 :],
        )
    value = store.value.args[1] if block.init and isinstance(store.value, ir.Prim) else store.value
    if block.reduce or draw.chance(config.Scatters.accumulates):
        value = ir.prim(draw.weighted(config.Scatters.folds), out[at], value)
    guard = draw_index(draw, loops, 1) - draw.integer(0, 2)
    guards = (guard,) if isinstance(guard, ir.Sym) and draw.chance(config.Scatters.guarded) else ()
    body: tuple[ir.Stmt, ...] = (
        ir.Block(
            block.name, block.spatial, block.reduce, (), (ir.Store(out.name, at, value),), guards
        ),
    )
    for depth, (name, extent) in reversed(list(enumerate(loops))):
        kinds = [ir.LoopKind.SERIAL]
        if depth and draw.chance(config.Scatters.triangular_loop):
            extent = symbolic.minimum(ir.var(loops[depth - 1][0]) + 1, extent)
        elif depth == len(loops) - 1 and isinstance(extent, int) and 1 <= extent <= _MOST_LANES:
            kinds.append(ir.LoopKind.UNROLLED)
            if name in block.spatial and name in ir.variables(*at):
                kinds.append(ir.LoopKind.VECTORIZED)
        kind = draw.weighted({each: config.Scatters.loop_kinds[each] for each in kinds})
        body = (ir.For(name, extent, body, kind),)
    return (*filling, *body)


def draw_index(draw: Draw, loops: ir.Loops, depth: int) -> Index:
    """Strides and divisors share factors, since that is what simplifiers have rules for."""
    base = draw.weighted(config.Indices.bases)

    def stride(weights: dict[tuple[int, int], int]) -> int:
        number, power = draw.weighted(weights)
        return number * base if power else number

    index: Index = 0
    if draw.chance(config.Indices.offset):
        index = draw_position(draw, draw.integer(-base, base))
    for name, _ in draw.some(loops, config.Indices.each_loop):
        term: Index = ir.var(name)
        if depth > 1 and draw.chance(config.Indices.nested):
            term = draw_index(draw, loops, depth - 1)
        elif draw.chance(config.Indices.both_digits):
            # Both digits of one variable, as a split or a change of layout leaves them.
            index += term // base * stride(config.Indices.quotient_strides)
            term %= base
        index += term * stride(config.Indices.strides)
    divisor = base * draw.weighted(config.Indices.divisor_multiples)
    match draw.weighted(config.Indices.outermost_operation):
        case "floormod":
            return index % divisor
        case "floordiv":
            return index // divisor
        case "both":
            return index // base % draw.weighted(config.Indices.bases)
        case "min" | "max" as operation:
            return symbolic.OPERATIONS[operation](index, draw.integer(0, base))
    return index


def _with_axis(draw: Draw, index: Index, loops: ir.Loops) -> tuple[Index, int]:
    """The index moved to start at about 0, and a size that holds it."""
    low, high = interval_of(index, dict(loops))
    if not math.isfinite(high - low) or high - low >= _LONGEST_AXIS:
        size = draw.weighted(config.Indices.bases)
        return index % size, size
    # With room to spare, a wrong index may pass the verifier and go on to give a wrong value.
    before, after = (
        draw.weighted(config.Indices.spare_room),
        draw.weighted(config.Indices.spare_room),
    )
    return index - int(low) + before, int(high - low) + 1 + before + after


def _within(draw: Draw, index: Index, size: Index, loops: ir.Loops) -> Index:
    if not isinstance(size, int) or size == 0:
        raise RejectedError
    low, high = interval_of(index, dict(loops))
    if low >= 0 and high < size:
        return index
    clamped = symbolic.minimum(symbolic.maximum(index, 0), size - 1)
    return clamped if draw.chance(config.Indices.clamped) else index % size
