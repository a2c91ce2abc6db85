"""Kernels that copy a tensor into another shape, in its order or in one that is nearly that."""

from fuzzir.generate.draw import Draw
from fuzzir.generate.graph import Graph, RejectedError
from fuzzir.generate.operands import companion, operand
from fuzzir.generate.operators.shape import draw_regrouping
from fuzzir.targets.mini import config
from fuzzir_compiler import ir
from fuzzir_compiler.ir import symbolic


def add_copy_kernel(graph: Graph) -> None:
    draw, x = graph.draw, operand(graph, ir.NUMBERS, min_rank=1)
    type_ = graph.tensor_type(x)
    shape = list(
        draw_regrouping(graph, type_.shape) if draw.chance(config.Copies.regrouped) else type_.shape
    )
    if draw.chance(config.Copies.extra_axis):
        shape.insert(draw.integer(0, len(shape)), 1)
    if not shape or not isinstance(count := ir.product(shape), int) or not count:
        raise RejectedError
    loops = tuple((f"i{axis}", size) for axis, size in enumerate(shape))
    point = tuple(map(ir.var, dict(loops)))
    offset = _draw_offset(draw, point, tuple(shape), count)
    sizes = type_.shape
    at = [offset // ir.product(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)]
    args = (
        [x, companion(graph, sizes, type_.dtype)]
        if draw.chance(config.Copies.second_input)
        else [x]
    )
    inputs = [ir.Buffer(f"a{number}", sizes, type_.dtype) for number in range(len(args))]
    out = ir.Buffer("out", tuple(shape), type_.dtype)
    value: ir.Expr = draw.choice(inputs)[at]
    if draw.chance(config.Copies.through_bool):
        value = ir.Cast(ir.Cast(value, "bool"), out.dtype)
    stores = [ir.Store(out.name, point, value)]
    if draw.chance(config.Copies.second_store):
        stores.append(ir.Store(out.name, point, out[point] + 1))
    body = ir.loop_nest(loops, ir.Block(out.name, tuple(dict(loops)), (), (), tuple(stores)))
    kernel = ir.Kernel(f"copy{len(graph.state.callees.kernels)}", (*inputs, out), (), body)
    graph.add_kernel_call(kernel, tuple(args), out.type)


def _draw_offset(draw: Draw, point: ir.Shape, shape: ir.Shape, count: int) -> ir.Index:
    """Where in the source that point's element is."""
    plain, i = symbolic.flat_index(point, shape), draw.choice(point)
    if draw.chance(config.Copies.in_order):
        return plain
    step = draw.choice([each for each in (2, 3, 4) if count % each == 0] or [2])
    offsets = (
        symbolic.flat_index(point[::-1], shape[::-1]),
        count - 1 - plain,
        plain + draw.choice((1, -1, i, i + 1, -i)),
        plain // step * step,
        plain // step + plain % step * (count // step),
        plain % step + plain // (2 * step) * step,
        plain // 2 // step * step,
        symbolic.minimum(plain, count - draw.integer(1, 2)),
        symbolic.maximum(plain, draw.integer(0, 1)),
    )
    return draw.choice(offsets) % count
