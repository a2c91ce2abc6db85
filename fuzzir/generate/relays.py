"""Gathers in a row, each within one axis. Inlining composes their indices, and may lose a proof."""

from fuzzir.generate.draw import Draw
from fuzzir.generate.graph import Graph
from fuzzir.generate.operands import draw_dtype, fresh
from fuzzir_compiler import ir
from fuzzir_compiler.ir.symbolic import maximum, minimum
from fuzzir_compiler.ir.verifier.bounds import check_indexing


def add_relay(graph: Graph) -> None:
    draw, dtype = graph.draw, draw_dtype(graph, ir.NUMBERS)
    size: ir.Index = ir.var(min(graph.sizes[0])) if graph.sizes[0] else draw.integer(2, 9)
    x = fresh(graph, (size,), dtype, constant=0, value_class="ordinary")
    source, out = (ir.Buffer(name, (size,), dtype) for name in ("a", "out"))
    for _ in range(draw.integer(3, 4)):
        i = ir.var("i")
        store = ir.Store(out.name, (i,), source[_draw_place(draw, i, size)] + 1)
        body = ir.loop_nest((("i", size),), ir.Block(out.name, ("i",), (), (), (store,)))
        kernel = ir.Kernel(f"relay{len(graph.state.callees.kernels)}", (source, out), (), body)
        # The verifier may refuse what it cannot prove, and that would be no bug.
        if not any(check_indexing(body, kernel.buffers())):
            x = graph.add_kernel_call(kernel, (x,), out.type)


def _draw_place(draw: Draw, i: ir.Index, size: ir.Index) -> ir.Index:
    """In `[0, size)`, as `i` is."""
    step = draw.integer(1, 3)
    other = draw.choice((i, size - 1 - i, i // (step + 1)))
    return draw.choice(
        (
            size - 1 - i,
            i // (step + 1),
            (i * step + 1) % size,
            minimum(i + step, size - 1),
            maximum(i - step, 0),
            i * other // size,
            (i + other) // 2,
            i - i % (step + 1),
        )
    )
