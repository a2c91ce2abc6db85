"""Reductions over two axes that may be taken in any order, or that just miss being such.

One step of a schedule then meets a block whose freedom rests on a single property.
A scan is a fold that keeps every step, and has no such freedom.
"""

from collections.abc import Callable, Sequence

from fuzzir.generate.graph import Graph
from fuzzir.generate.kernels import neutral
from fuzzir.generate.operands import draw_dtype, fresh
from fuzzir.targets.mini import config
from fuzzir_compiler import ir

_I, _J, _K, _L = map(ir.var, "ijkl")
# Each makes an element's next value from its own and a term.
_UPDATES: dict[str, Callable[[ir.Expr, ir.Expr], ir.Expr]] = {
    "sum": lambda own, term: own + term,
    "product": lambda own, term: own * term,
    "maximum": lambda own, term: ir.prim("maximum", own, term),
    "doubled": lambda own, term: own * 2 + term,
    "alternating": lambda own, term: term - own,
    "own added twice": lambda own, term: own + (own + term),
    "own in product": lambda own, term: own * (own + term),
}
# The spatial axes, the place of the store, and the guards.
_PLACES: Sequence[tuple[str, ir.Shape, ir.Shape]] = (
    ("ij", (_I, _J), ()),
    ("ij", (_I, _J), (_K + _L - 1,)),
    ("ij", (1 - _I, _J), ()),
    ("i", (_I + 1, 0), ()),
    ("i", (_I, (_K + _L) % 2), ()),
    ("ij", (_I, _I), ()),
    ("ij", (_I + _J, 1), ()),
)
_ROW_QUIRKS = dict.fromkeys(
    ("place", "condition", "start", "update", "guard", "triangle", "shared"), 1
)
_CARRIED: Sequence[ir.Shape] = (_I, _J), (_J, _I), (0, _J), (_I, 2), (_J, _J)


def add_fold_kernel(graph: Graph) -> None:
    draw, dtype = graph.draw, draw_dtype(graph, ir.NUMBERS)
    update = _UPDATES[draw.evenly(config.Folds.updates)]
    spatial, at, guards = draw.evenly(dict.fromkeys(_PLACES, 1))
    a, out = ir.Buffer("a", (3, 2, 2), dtype), ir.Buffer("out", (3, 2), dtype)
    start = ir.Block("start", ("i", "j"), (), (), (ir.Store(out.name, (_I, _J), a[_I, _J, 0]),))
    term = a[_I, _K, _L] + a[2, _L, ir.var(spatial[-1])]
    # An init is what rfactor needs, and a store that moves with the reduction can have none.
    has_init = ir.variables(*at).isdisjoint("kl") and draw.chance(config.Folds.has_init)
    init = (ir.Store(out.name, at, a[_I, 1, 1]),) if has_init else ()
    step = ir.Store(out.name, at, update(out[at], term))
    fold = ir.Block("fold", tuple(spatial), ("k", "l"), init, (step,), guards)
    body = (
        *ir.loop_nest(tuple(zip("ij", out.shape, strict=True)), start),
        *ir.loop_nest(tuple((name, 2) for name in spatial + "kl"), fold),
    )
    kernel = ir.Kernel(f"fold{len(graph.state.callees.kernels)}", (a, out), (), body)
    # Products of whole numbers would be exact in any order.
    x = fresh(graph, a.shape, dtype, constant=0, value_class="ordinary")
    graph.add_kernel_call(kernel, (x,), out.type)


def add_row_kernel(graph: Graph) -> None:
    """A sum or a product of each row, which is a plain tensor expression but for one thing."""
    draw, dtype = graph.draw, draw_dtype(graph, ir.NUMBERS)
    a, out = ir.Buffer("a", (3, 3), dtype), ir.Buffer("out", (3,), dtype)
    quirk, fold = draw.evenly(_ROW_QUIRKS), draw.weighted(config.Folds.row_folds)
    at = (2 - _I if quirk == "place" else _I,)
    term: ir.Expr = a[_I, _K] * a[_K, 0]
    if quirk == "condition":
        # The second condition has a divisor only where the first holds.
        inner, outer = (
            ir.prim("greater", ir.IndexValue(each), ir.IndexValue(0)) for each in (_K // _I, _I)
        )
        term = ir.Select(outer, ir.Select(inner, term, a[0, 0]), a[1, 1])
    start = a[_I, 1] if quirk == "start" else neutral(fold, dtype)
    step = ir.prim(fold, out[at] * 2 if quirk == "update" else out[at], term)
    guards = (_K - _I,) if quirk == "guard" else ()
    init, update = (ir.Store(out.name, at, each) for each in (start, step))
    block = ir.Block(out.name, ("i",), ("k",), (init,), (update,), guards)
    body: tuple[ir.Stmt, ...] = (ir.For("k", _I + 1 if quirk == "triangle" else 3, (block,)),)
    outputs = [out]
    if quirk == "shared":
        outputs.append(second := ir.Buffer("second", out.shape, dtype))
        store = ir.Store(second.name, at, out[at] * a[_I, 2])
        body = (*body, ir.Block(second.name, ("i",), (), (), (store,)))
    name = f"rows{len(graph.state.callees.kernels)}"
    kernel = ir.Kernel(name, (a, outputs[-1]), tuple(outputs[:-1]), (ir.For("i", 3, body),))
    x = fresh(graph, a.shape, dtype, constant=0, value_class="ordinary")
    graph.add_kernel_call(kernel, (x,), out.type)


def add_carry_kernel(graph: Graph) -> None:
    """One nest, whose scratch may hold a value from one step of either loop to a later one."""
    draw, dtype = graph.draw, draw_dtype(graph, ir.NUMBERS)
    shape = 3, 3
    a, carry, out = (ir.Buffer(name, shape, dtype) for name in ("a", "carry", "out"))
    axes = draw.choice(_CARRIED)
    # It is read where the step before wrote it, along one of the loops.
    along = draw.choice("ij")
    earlier = carry[ir.substitute_all(axes, {along: ir.var(along) - 1})]
    has_earlier = ir.prim("greater", ir.IndexValue(ir.var(along)), ir.IndexValue(0))
    stores = (
        ir.Store(carry.name, axes, ir.Select(has_earlier, earlier * 2 + a[_I, _J], a[_I, _J])),
        ir.Store(out.name, (_I, _J), carry[axes] - 1),
    )
    blocks = (ir.Block(store.buffer, ("i", "j"), (), (), (store,)) for store in stores)
    body = ir.loop_nest(tuple(zip("ij", shape, strict=True)), *blocks)
    kernel = ir.Kernel(f"carry{len(graph.state.callees.kernels)}", (a, out), (carry,), body)
    x = fresh(graph, shape, dtype, constant=0, value_class="ordinary")
    graph.add_kernel_call(kernel, (x,), out.type)


def add_scan_kernel(graph: Graph) -> None:
    """Each element reads earlier ones of its own buffer, or of another that the block writes."""
    draw, dtype = graph.draw, draw_dtype(graph, ir.NUMBERS)
    shape = draw.integer(2, 3), draw.integer(2, 4)
    a, other, out = (ir.Buffer(name, shape, dtype) for name in ("a", "other", "out"))
    written = (
        draw.shuffled([other, out]) if draw.chance(config.Folds.scan_writes_two_buffers) else [out]
    )
    stores: list[ir.Store] = []
    for target in written:
        value: ir.Expr = a[_I, _J]
        for axis in draw.some((0, 1), config.Folds.scan_along_each_axis):
            step = draw.integer(1, shape[axis] - 1)
            at: list[ir.Index] = [_I, _J]
            has_earlier = ir.prim("greater_equal", ir.IndexValue(at[axis]), ir.IndexValue(step))
            at[axis] -= step
            if axis == 0 and draw.chance(config.Folds.scan_reads_mirrored):
                at[1] = shape[1] - 1 - _J
            update = _UPDATES[draw.weighted(config.Folds.updates)](draw.choice(written)[at], value)
            value = ir.Select(has_earlier, update, a[_I, _J])
        if stores:
            value += written[0][_I, _J]
        stores.append(ir.Store(target.name, (_I, _J), value))
    block = ir.Block("scan", ("i", "j"), (), (), tuple(stores))
    body = ir.loop_nest(tuple(zip("ij", shape, strict=True)), block)
    scratch = (other,) if other in written else ()
    kernel = ir.Kernel(f"scan{len(graph.state.callees.kernels)}", (a, out), scratch, body)
    x = fresh(graph, shape, dtype, constant=0, value_class="ordinary")
    graph.add_kernel_call(kernel, (x,), out.type)
