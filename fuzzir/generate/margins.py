"""Accesses that miss their buffer by one element, to find the edge of what the verifier proves.

Every point of a small loop nest is listed, so an index's true extremes are known. The verifier is
asked about many such accesses. The case is one that it lets pass, or else the last.
"""

from collections.abc import Iterator

import numpy as np

from fuzzir.case import Case
from fuzzir.generate.capabilities import Capabilities
from fuzzir.generate.draw import Draw
from fuzzir.generate.nests import Nest, draw_nest
from fuzzir.generate.terms import as_condition, as_index, draw_term, value_of
from fuzzir_compiler import ir
from fuzzir_compiler.ir.verifier.bounds import check_indexing
from fuzzir_oracles.judge import Expectation, expect

_NESTS, _ACCESSES = 4, 5
# An extreme of all listed points that is met at sizes up to this is taken to hold for all sizes.
_SMALL_SIZE = 3
_OUT = ir.Buffer("out", (), "float32")


def draw_margin(draw: Draw, capabilities: Capabilities) -> tuple[Case, Expectation] | None:
    found = None
    for found in _candidates(draw, capabilities):
        if _is_let_pass(found[0]):
            break
    if found is None:
        return None
    case = _case(*found)
    expectation = expect(case.module, case.arrays())
    return (case, expectation) if expectation.defect else None


def _is_let_pass(kernel: ir.Kernel) -> bool:
    try:
        return not any(check_indexing(kernel.body, kernel.buffers()))
    except Exception:  # The compiler will show it.
        return True


def _candidates(
    draw: Draw, capabilities: Capabilities
) -> Iterator[tuple[ir.Kernel, dict[str, int]]]:
    """Each with the sizes at which it goes wrong."""
    for _ in range(_NESTS if "kernels" in capabilities.features else 0):
        nest = draw_nest(draw)
        names, divisors = nest.names, nest.divisors
        is_small = np.ones(len(nest.points[names[0]]), bool)
        for name in nest.sizes:
            is_small &= nest.points[name] <= _SMALL_SIZE
        for _ in range(_ACCESSES if is_small.any() else 0):
            term = draw_term(draw, names, divisors, draw.weighted({0: 1, 1: 4, 2: 5, 3: 2}))
            term = ("-", draw.choice((0, 0, 0, *divisors)), term) if draw.chance(0.5) else term
            values = np.broadcast_to(value_of(term, nest.points), is_small.shape)
            if (least := int(values.min())) == values[is_small].min():
                at, span = int(values.argmin()), int(values.max()) - least
                kernel = _kernel(draw, nest, as_index(term) - least - 1, span)
                yield kernel, {name: int(nest.points[name][at]) for name in nest.sizes}


def _kernel(draw: Draw, nest: Nest, index: ir.Index, span: int) -> ir.Kernel:
    """`index` is -1 at its least. It goes where that is too little, with room on the other side."""
    room = min(2 * span + 8, 64) * ir.product(ir.var(name) + 1 for name in nest.sizes)
    source = ir.Buffer("a", (room,), _OUT.dtype)
    value: ir.Expr
    match draw.weighted({"before": 5, "past": 4, "divisor": 1}):
        case "before":
            value = source[index]
        case "past":
            value = source[room - 1 - index]
        case _:
            value = ir.cast(ir.IndexValue(ir.var("i") // (index + 1)), _OUT.dtype)
    zero = ir.literal(0, _OUT.dtype)
    if nest.condition:
        test, holds = nest.condition
        value = ir.Select(as_condition(test), *((value, zero) if holds else (zero, value)))
    loops = tuple((name, as_index(extent)) for name, extent in nest.loops)
    start, step = (ir.Store(_OUT.name, (), each) for each in (zero, _OUT[()] + value))
    guards = tuple(map(as_index, nest.guards))
    total = ir.loop_nest(loops, ir.Block("total", (), tuple(dict(loops)), (), (step,), guards))
    body = (ir.Block("start", (), (), (), (start,)), *total)
    return ir.Kernel("margin", (source, _OUT), (), body, nest.sizes)


def _case(kernel: ir.Kernel, sizes: dict[str, int]) -> Case:
    count = ir.substitute(kernel.params[0].shape[0], sizes)
    assert isinstance(count, int)
    data = ir.TensorData.of(np.zeros(count, _OUT.dtype))
    call = ir.CallTIR(kernel.name, ("x",), _OUT.type, tuple(sizes.values()))
    body = (ir.Binding("y", _OUT.type, call),)
    main = ir.Function(ir.ENTRY, (ir.Param("x", data.type),), body, "y")
    return Case(ir.Module((main,), (kernel,)), ((data,),), expect="refuse")
