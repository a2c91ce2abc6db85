"""Small changes to any node of a module, made blindly. The result may or may not be valid."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from fuzzir.generate.draw import Draw
from fuzzir_compiler import ir
from fuzzir_compiler.ir import Index, symbolic

_T = TypeVar("_T")
_Owner = TypeVar("_Owner", ir.Kernel, ir.Function)
# Nothing inside these is a node.
_LEAVES = ir.Sym, ir.TensorData, ir.OpCall, str, int, float, type(None)
_INDICES = "indices", "shape", "guards", "spatial", "reduce"
# No module has this name.
_STRAY = "undefined"
_OPERATIONS = ("add", "multiply", "subtract", "maximum", "less", "negative", "logical_and")


@dataclass(frozen=True)
class _Place:
    """A node, what is in scope there, and how to put another node in its place."""

    node: Any
    put: Callable[[Any], Any]
    owner: ir.Kernel | ir.Function
    loops: ir.Loops = ()


def edits(draw: Draw, owner: _Owner) -> Iterator[_Owner]:
    """Endless copies, each with one node changed. Each kind of node has its own share."""
    places: dict[type, list[_Place]] = {}
    for place in _places(_Place(owner, lambda new: new, owner)):
        places.setdefault(type(place.node), []).append(place)
    while True:
        kind = draw.weighted({kind: _EDITS[kind][1] for kind in places})
        place = draw.choice(places[kind])
        yield place.put(_EDITS[kind][0](draw, place.node, place))


def _places(place: _Place) -> Iterator[_Place]:
    node, put, loops = place.node, place.put, place.loops
    if type(node) in _EDITS:
        yield place
    if isinstance(node, ir.For):
        loops = (*loops, (node.variable, node.extent))
    parts = (
        enumerate(node)
        if isinstance(node, tuple)
        else ((field.name, getattr(node, field.name)) for field in dataclasses.fields(node))
    )
    for key, part in parts:
        if not isinstance(part, _LEAVES) and key not in _INDICES:

            def put_part(new: Any, key: Any = key) -> Any:
                is_tuple = isinstance(node, tuple)
                return put(with_item(node, key, new) if is_tuple else replace(node, **{key: new}))

            yield from _places(_Place(part, put_part, place.owner, loops))


def with_item(items: tuple[_T, ...], at: int, new: _T) -> tuple[_T, ...]:
    return (*items[:at], new, *items[at + 1 :])


def _rearranged(draw: Draw, items: tuple[_T, ...]) -> tuple[_T, ...]:
    """One item dropped, repeated or moved."""
    if not items:
        return items
    changed, at = list(items), draw.integer(0, len(items) - 1)
    way = draw.choice(("drop", "repeat", "move"))
    item = changed[at] if way == "repeat" else changed.pop(at)
    if way != "drop":
        changed.insert(draw.integer(0, len(changed)), item)
    return tuple(changed)


def _one_changed(draw: Draw, items: tuple[_T, ...], change: Callable[[_T], _T]) -> tuple[_T, ...]:
    if not items or draw.chance(0.1):
        return _rearranged(draw, items)
    at = draw.integer(0, len(items) - 1)
    return with_item(items, at, change(items[at]))


def other_index(draw: Draw, index: Index, loops: ir.Loops) -> Index:
    if draw.chance(0.06):
        return _with_stray(draw, index)
    name, extent = draw.choice(loops) if loops else ("", 2)
    other, step = ir.var(name) if name else 1, draw.integer(1, 3)
    ways: Sequence[Callable[[], Index]] = (
        lambda: index + 1,
        lambda: index - 1,
        lambda: 0,
        lambda: other,
        lambda: extent - 1 - index,
        lambda: (index + draw.choice((step, -step, other, -other))) // (step + 1),
        lambda: (index + draw.choice((step, -step, other))) % draw.choice((step + 1, extent or 1)),
        lambda: symbolic.minimum(index + step, extent - draw.integer(0, 1)),
        lambda: symbolic.maximum(index - step, draw.integer(-1, 0)),
        lambda: index * draw.choice((2, other)) // draw.choice((step, extent or 1, other)),
    )
    # No case file could hold a larger number.
    return changed if symbolic.fits_in_64_bits(changed := draw.choice(ways)()) else index


def _with_stray(draw: Draw, index: Index) -> Index:
    """With a variable that may not be in scope. It keeps its value, so its bounds hide nothing."""
    return index + symbolic.minimum(ir.var(draw.choice((_STRAY, *"ijkl"))), 0)


def _size(draw: Draw, size: Index) -> Index:
    if draw.chance(0.06):
        return _with_stray(draw, size)
    return draw.choice((size + 1, size - 1, size - 1, 2 * size, size // 2, 1, 0, -1))


def _kernel(draw: Draw, kernel: ir.Kernel, place: _Place) -> ir.Kernel:
    match draw.weighted({"body": 7, "idle": 3, "scratch": 2, "params": 1, "sizes": 1}):
        case "idle":
            return _with_idle_loop(draw, kernel)
        case "scratch":
            return replace(kernel, scratch=_rearranged(draw, kernel.scratch))
        case "params":
            return replace(kernel, params=_rearranged(draw, kernel.params))
        case "sizes":
            return replace(kernel, size_params=_rearranged(draw, kernel.size_params))
    return replace(kernel, body=_rearranged(draw, kernel.body))


def _with_idle_loop(draw: Draw, kernel: ir.Kernel) -> ir.Kernel:
    """Code that never runs may index as it likes, and must not change what the rest does."""
    loops = (("idle", draw.choice((0, 0, -1))),)
    spare = ir.Buffer(f"spare{len(kernel.scratch)}", (4,), "int32")
    buffer = draw.choice((spare, *kernel.scratch[:2]))
    at = tuple(
        other_index(draw, ir.var("idle") * draw.choice((1, 2**62)), loops) for _ in buffer.shape
    )
    store = ir.Store(buffer.name, at, ir.literal(1, buffer.dtype))
    nest = ir.loop_nest(loops, ir.Block("idle", ("idle",), (), (), (store,)))
    cut, scratch = draw.integer(0, len(kernel.body)), kernel.scratch + (spare,) * (buffer is spare)
    return replace(kernel, scratch=scratch, body=kernel.body[:cut] + nest + kernel.body[cut:])


def _loop(draw: Draw, loop: ir.For, place: _Place) -> ir.For:
    match draw.weighted({"extent": 6, "triangle": 4 * bool(place.loops), "kind": 6, "body": 3}):
        case "extent":
            return replace(loop, extent=_size(draw, loop.extent))
        case "triangle":
            outer = ir.var(draw.choice(place.loops)[0])
            return replace(loop, extent=symbolic.minimum(outer + 1, loop.extent))
        case "kind":
            kind = draw.choice((ir.LoopKind.UNROLLED, *[ir.LoopKind.VECTORIZED] * 2))
            extent = _size(draw, loop.extent) if draw.chance(0.3) else loop.extent
            return replace(loop, kind=kind, extent=extent)
    return loop.around(_rearranged(draw, loop.body))


def _block(draw: Draw, block: ir.Block, place: _Place) -> ir.Block:
    axes = block.spatial + block.reduce
    match draw.weighted({"guard": 3 * bool(axes), "axes": 2, "init": 1, "body": 1}):
        case "guard":
            guard = other_index(draw, ir.var(draw.choice(axes)), place.loops) - draw.integer(0, 1)
            return replace(block, guards=(*block.guards[1:], guard))
        case "axes":
            axes = _rearranged(draw, axes) if draw.chance(0.4) else axes
            cut = draw.integer(0, len(axes))
            return replace(block, spatial=axes[:cut], reduce=axes[cut:])
        case "init":
            return replace(block, init=_rearranged(draw, block.init) or block.body[:1])
    return replace(block, body=_rearranged(draw, block.body))


def _access(draw: Draw, access: ir.Load | ir.Store, place: _Place) -> ir.Load | ir.Store:
    assert isinstance(place.owner, ir.Kernel)
    if draw.chance(0.35):
        return replace(access, buffer=draw.choice(list(place.owner.buffers())))
    indices = _one_changed(
        draw, access.indices, lambda index: other_index(draw, index, place.loops)
    )
    return replace(access, indices=indices)


def _index_value(draw: Draw, value: ir.IndexValue, place: _Place) -> ir.IndexValue:
    if draw.chance(0.15):
        return ir.IndexValue(_with_stray(draw, value.index))
    return ir.IndexValue(other_index(draw, value.index, place.loops))


def _prim(draw: Draw, prim: ir.Prim, place: _Place) -> ir.Expr:
    if draw.chance(0.25):
        # Few kernels have a choice to edit, and none has a cast to the same dtype.
        test = ir.prim("equal", prim, prim) if draw.chance(0.7) else prim
        other = ir.literal(1, prim.dtype if draw.chance(0.7) else draw.choice(ir.DTYPES))
        return ir.Select(test, prim, other) if draw.chance(0.6) else ir.Cast(prim, prim.dtype)
    if draw.chance(0.2):
        return replace(prim, args=draw.choice((prim.args[::-1], _rearranged(draw, prim.args))))
    op = draw.choice(ir.COMPARISONS if prim.op in ir.COMPARISONS else _OPERATIONS)
    return ir.prim(op, *prim.args)


def _select(draw: Draw, select: ir.Select, place: _Place) -> ir.Expr:
    condition, then, otherwise = select.condition, select.then, select.otherwise
    return draw.choice(
        (
            ir.Select(condition, otherwise, then),
            ir.Select(then, then, otherwise),
            ir.Select(condition, then, condition),
            ir.Select(condition, condition, otherwise),
            then,
        )
    )


def _literal(draw: Draw, literal: ir.Literal, place: _Place) -> ir.Expr:
    """Another dtype, or an element in the place of a number."""
    assert isinstance(place.owner, ir.Kernel)
    if draw.chance(0.25):
        return ir.literal(1, draw.choice(ir.DTYPES))
    if ir.is_integer(literal.dtype) and draw.chance(0.3):
        return ir.literal(draw.choice(ir.extremes(literal.dtype)), literal.dtype)
    if draw.chance(0.2):
        return ir.cast(ir.IndexValue(other_index(draw, 1, place.loops)), literal.dtype)
    buffer = draw.choice(list(place.owner.buffers().values()))
    point: list[Index] = [*(ir.var(name) for name, _ in place.loops), *[0] * buffer.rank]
    return buffer[point[: buffer.rank]]


def _shaped(draw: Draw, node: Any, place: _Place) -> Any:
    if draw.chance(0.15):
        return replace(node, dtype=draw.choice(ir.DTYPES))
    return replace(node, shape=_one_changed(draw, node.shape, lambda size: _size(draw, size)))


def _tuple_type(draw: Draw, type_: ir.TupleType, place: _Place) -> ir.TupleType:
    return ir.TupleType(_rearranged(draw, type_.fields))


def _function(draw: Draw, function: ir.Function, place: _Place) -> ir.Function:
    match draw.weighted({"body": 5, "result": 3, "params": 1, "sizes": 1}):
        case "result":
            return replace(function, result=draw.choice([*function.types(), _STRAY]))
        case "params":
            return replace(function, params=_rearranged(draw, function.params))
        case "sizes":
            return replace(function, size_params=_rearranged(draw, function.size_params))
    return replace(function, body=_rearranged(draw, function.body))


def _binding(draw: Draw, binding: ir.Binding, place: _Place) -> ir.Binding:
    """Other operands, or a view whose type follows its shape."""
    value = binding.value
    if isinstance(value, ir.View) and isinstance(binding.type, ir.TensorType):
        type_ = _shaped(draw, binding.type, place)
        return ir.Binding(binding.name, type_, replace(value, shape=type_.shape))
    assert isinstance(place.owner, ir.Function)
    if draw.chance(0.1):
        return replace(binding, type=draw.choice(list(place.owner.types().values())))
    if not value.args:
        return binding
    at, name = draw.integer(0, len(value.args) - 1), draw.choice([*place.owner.types(), _STRAY])
    if draw.chance(0.3):
        # Another kind of value, which may be given a tuple where it needs a tensor.
        shape = ir.tensors_in(binding.type, ir.TensorType((), "bool"))[0].shape
        name = draw.choice((name, value.args[0]))
        others: list[ir.Value] = [ir.View((name,), shape), ir.GetItem((name,), 0)]
        others += ir.MakeTuple(value.args), ir.Alias((name,))
        return replace(binding, value=draw.choice(others))
    return replace(binding, value=ir.with_args(value, with_item(value.args, at, name)))


def _field(draw: Draw, field: ir.GetItem, place: _Place) -> ir.GetItem:
    return replace(field, index=draw.choice((field.index + 1, field.index - 1, -1, -2)))


def _call(draw: Draw, call: ir.Call | ir.CallTIR, place: _Place) -> ir.Call | ir.CallTIR:
    match draw.weighted({"args": 3, "sizes": 8 if call.sizes else 1, "flag": 2, "callee": 1}):
        case "args":
            return replace(call, args=() if draw.chance(0.3) else _rearranged(draw, call.args))
        case "flag" if isinstance(call, ir.Call):
            return replace(call, gradient=not call.gradient)
        case "flag" if isinstance(call, ir.CallTIR):
            return replace(call, in_place=True)
        case "sizes":
            sizes = _one_changed(draw, call.sizes, lambda size: draw.choice((size + 1, -1)))
            return replace(call, sizes=sizes if call.sizes else (1,))
    return replace(call, callee=draw.choice((place.owner.name, _STRAY)))


# For each kind of node, its edit and its weight.
_EDITS: dict[type, tuple[Callable[[Draw, Any, _Place], Any], int]] = {
    ir.Kernel: (_kernel, 2),
    ir.For: (_loop, 3),
    ir.Block: (_block, 4),
    ir.Store: (_access, 3),
    ir.Load: (_access, 6),
    ir.IndexValue: (_index_value, 3),
    ir.Prim: (_prim, 2),
    ir.Select: (_select, 1),
    ir.Literal: (_literal, 2),
    ir.Buffer: (_shaped, 2),
    ir.Function: (_function, 1),
    ir.Binding: (_binding, 3),
    ir.TensorType: (_shaped, 2),
    ir.TupleType: (_tuple_type, 2),
    ir.GetItem: (_field, 2),
    ir.Call: (_call, 3),
    ir.CallTIR: (_call, 2),
}
