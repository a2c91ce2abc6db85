"""A module at each limit that the IR states must work, and one past it must be refused."""

import itertools
from dataclasses import replace

import pytest

from fuzzir_compiler import ir
from fuzzir_oracles import Reference
from support import assert_within, ramp, run

_X = ir.TensorType((2, 3), "float32")


def _function(name: str, *body: ir.Binding) -> ir.Function:
    return ir.Function(name, (ir.Param("x", _X),), body, body[-1].name, private=name != ir.ENTRY)


def _of_rank(count: int) -> ir.Module:
    shape = (1,) * (count - _X.rank) + _X.shape
    call = ir.op_call("reshape", ["x"], {"shape": shape})
    return ir.Module((_function(ir.ENTRY, ir.Binding("y", ir.TensorType(shape, _X.dtype), call)),))


def _of_tuple_depth(count: int) -> ir.Module:
    body = [ir.Binding("t0", _X, ir.OpCall("negative", ("x",)))]
    for depth in range(count):
        type_ = ir.TupleType((body[-1].type,))
        body.append(ir.Binding(f"t{depth + 1}", type_, ir.MakeTuple((body[-1].name,))))
    return ir.Module((_function(ir.ENTRY, *body),))


def _of_tuple_width(count: int) -> ir.Module:
    """As a square, since the limit counts all the fields at one depth."""
    rows, rest = divmod(count, 64)
    row, last = ir.TupleType((_X,) * 64), ir.TupleType((_X,) * rest)
    table = ir.TupleType((row,) * rows + (last,))
    body = (
        ir.Binding("row", row, ir.MakeTuple(("x",) * 64)),
        ir.Binding("last", last, ir.MakeTuple(("x",) * rest)),
        ir.Binding("table", table, ir.MakeTuple(("row",) * rows + ("last",))),
        ir.Binding("y", _X, ir.OpCall("negative", ("x",))),
    )
    return ir.Module((_function(ir.ENTRY, *body),))


def _of_call_depth(count: int) -> ir.Module:
    """Each function has work for the passes, none of which may add a level."""
    names = [*(f"f{depth}" for depth in range(1, count)), ir.ENTRY]
    steps = ("y", ir.OpCall("negative", ("x",))), ("z", ir.OpCall("abs", ("y",)))
    last = _function(names[0], *(ir.Binding(name, _X, value) for name, value in steps))
    callers = (
        _function(name, ir.Binding("y", _X, ir.Call(callee, ("x",))), last.body[-1])
        for callee, name in itertools.pairwise(names)
    )
    return ir.Module((last, *callers))


def _of_loops(kind: ir.LoopKind, *extents: int) -> ir.Module:
    source, out = ir.Buffer("a", _X.shape, _X.dtype), ir.Buffer("out", extents, _X.dtype)
    names = tuple("ij"[: len(extents)])
    point = tuple(map(ir.var, names))
    store = ir.Store(out.name, point, source[point[0] % 2, point[-1] % 3])
    stmt: ir.Stmt = ir.Block(out.name, names, (), (), (store,))
    for name, extent in zip(names[::-1], extents[::-1], strict=True):
        stmt = ir.For(name, extent, (stmt,), kind)
    main = _function(ir.ENTRY, ir.Binding("y", out.type, ir.CallTIR("spread", ("x",), out.type)))
    return ir.Module((main,), (ir.Kernel("spread", (source, out), (), (stmt,)),))


def _of_lanes(count: int) -> ir.Module:
    return _of_loops(ir.LoopKind.VECTORIZED, count)


def _of_copies(count: int) -> ir.Module:
    factor = next(each for each in range(2, count + 1) if count % each == 0)
    return _of_loops(ir.LoopKind.UNROLLED, factor, count // factor)


def _of_dividend(largest: int) -> ir.Module:
    out, i = ir.Buffer("out", (2,), "int64"), ir.var("i")
    store = ir.Store(out.name, (i,), ir.IndexValue((2**62 * i + (largest - 2**62)) // 7))
    body = ir.loop_nest((("i", 2),), ir.Block(out.name, ("i",), (), (), (store,)))
    main = _function(ir.ENTRY, ir.Binding("y", out.type, ir.CallTIR("divide", (), out.type)))
    return ir.Module((main,), (ir.Kernel("divide", (out,), (), body),))


def _of_size_below_zero(distance: int) -> ir.Module:
    callee = _function("f", ir.Binding("y", _X, ir.OpCall("abs", ("x",))))
    main = _function(ir.ENTRY, ir.Binding("y", _X, ir.Call("f", ("x",), sizes=(-distance,))))
    return ir.Module((replace(callee, size_params=("n",)), main))


# As docs/case-format.md states them. They are kept apart from the IR's own, so as to check those.
LIMITS = {
    _of_rank: 8,
    _of_tuple_depth: 16,
    _of_tuple_width: 4096,
    _of_call_depth: 32,
    _of_lanes: 64,
    _of_copies: 64,
    _of_dividend: 2**63 - 1,
    _of_size_below_zero: 0,
}


@pytest.mark.parametrize("make", LIMITS, ids=lambda make: make.__name__)
def test_the_limit_holds_on_both_sides(make):
    module, x = make(LIMITS[make]), ramp(2, 3)
    assert_within(Reference(module)(x), run(module, x))
    assert ir.parse_module(ir.format_module(module)) == module
    with pytest.raises(ir.DiagnosticError):
        ir.verify(make(LIMITS[make] + 1))
