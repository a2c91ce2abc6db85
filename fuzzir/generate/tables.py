"""Kernels that work out many random expressions at once, each into a row of their output."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fuzzir.generate.affine import draw_index
from fuzzir.generate.draw import Draw
from fuzzir.generate.graph import Graph
from fuzzir.generate.operands import draw_dtype, draw_size, fresh
from fuzzir.generate.terms import (
    Term,
    as_condition,
    as_index,
    draw_condition,
    draw_near_identity,
    draw_term,
)
from fuzzir_compiler import ir
from fuzzir_compiler.ir.kernel import result_dtype
from fuzzir_compiler.ir.text.printer import INFIX
from fuzzir_compiler.ir.verifier.declarations import check_divisors
from fuzzir_compiler.kernel.simplify_indices import simplify_index
from fuzzir_oracles.reference.sizes import index_value

_INDEX_ROWS, _SCALAR_ROWS, _INDICES_ASKED = 8, 4, 40


def add_index_table(graph: Graph) -> None:
    """Indices as values, so that any of them will do, and every wrong one shows."""
    draw = graph.draw
    if kernel := _missimplified(draw):
        graph.add_kernel_call(kernel, (), kernel.params[0].type)
        return
    loops = tuple((name, draw_size(graph)) for name in "ij"[: draw.weighted({1: 1, 2: 3})])
    lengths = 0, 1, 3, draw_size(graph), *map(ir.var, [*graph.sizes[0]] * 4)
    reduce = (("k", draw.choice(lengths)),) if draw.chance(0.4) else ()
    extents = [extent for _, extent in loops + reduce]
    for name in sorted(ir.variables(*extents)):
        fresh(graph, (ir.var(name),), graph.features.dtypes[0])
    sizes = sorted(ir.variables(*extents))
    out = ir.Buffer("out", (_INDEX_ROWS, *dict(loops).values()), "int64")
    graph.check_size(out.shape[1:])

    def value(around: ir.Loops) -> ir.Expr:
        names = [*dict(around), *dict(around), *sizes]
        divisors: list[Term] = [("+", name, 1) for name in names]
        divisors += filter(None, (ir.as_variable(extent) for _, extent in around))
        if draw.chance(0.35):
            return ir.IndexValue(draw_index(draw, around, 2))
        index = ir.IndexValue(as_index(draw_term(draw, names, divisors, draw.integer(1, 4))))
        if not draw.chance(0.1):
            return index
        return ir.Select(as_condition(draw_condition(draw, names)), index, value(around))

    points: list[ir.Shape] = [(row, *map(ir.var, dict(loops))) for row in range(_INDEX_ROWS)]
    stores = tuple(ir.Store(out.name, point, value(loops)) for point in points)
    block = ir.Block(out.name, tuple(dict(loops)), (), (), stores)
    if reduce:
        step = ir.Store(out.name, points[0], out[points[0]] + value(loops + reduce))
        block = ir.Block(out.name, block.spatial, ("k",), stores, (step,))
    passed = tuple(size for size in sizes if size not in ir.bound_variables(out.type))
    kernel = ir.Kernel("indices", (out,), (), ir.loop_nest(loops + reduce, block), passed)
    graph.add_kernel_call(kernel, (), out.type, tuple(map(ir.var, passed)))


def _missimplified(draw: Draw) -> ir.Kernel | None:
    """The simplifier is asked about many indices. This holds one that it gets wrong, if any is.

    It stands alone, since the pass drops its work on a whole statement if one part has no proof.
    """
    shape = draw.integer(2, 9), draw.integer(1, 5)
    loops: ir.Loops = tuple(zip("ij", shape, strict=True))
    points, ranges = dict(zip(dict(loops), np.indices(shape), strict=True)), ir.Ranges(loops)
    for _ in range(_INDICES_ASKED):
        match draw.weighted({"affine": 2, "term": 2, "near identity": 1}):
            case "affine":
                index = draw_index(draw, loops, draw.integer(1, 2))
            case "term":
                index = as_index(draw_term(draw, list(points), (), draw.integer(2, 3)))
            case _:
                index = as_index(draw_near_identity(draw, list(points)))
        # Away from 0, a wrong rule is more likely to make something that can be proved.
        index = ir.substitute(index, {"i": ir.var("i") + draw.choice((0, 0, 1, 7))})
        try:
            simpler = simplify_index(index, ranges)
            if simpler == index or any(check_divisors(simpler, ranges)):
                continue
            if np.all(index_value(simpler, points) == index_value(index, points)):
                continue
        except Exception:  # The compiler will show it.
            pass
        store = ir.Store("out", tuple(map(ir.var, "ij")), ir.IndexValue(index))
        body = ir.loop_nest(loops, ir.Block("out", ("i", "j"), (), (), (store,)))
        return ir.Kernel("index", (ir.Buffer("out", shape, "int64"),), (), body)
    return None


def add_scalar_table(graph: Graph) -> None:
    """Trees of all the scalar operations, on a length that leaves a split loop a tail."""
    draw, dtype = graph.draw, draw_dtype(graph, ir.NUMBERS)
    shape: ir.Shape = (draw.choice((5, 7, 11)),)
    if sizes := graph.sizes[0]:
        fresh(graph, (size := ir.var(min(sizes)),), dtype)
        shape = (size * draw.choice((1, 2, 2, 3, 4)) + draw.choice((0, 0, 1, 2)),)
    classes = draw.choice(("edges", "ordinary", "ties")), "nonzero"
    args = tuple(fresh(graph, shape, dtype, constant=0.1, value_class=each) for each in classes)
    inputs = [ir.Buffer(name, shape, dtype) for name in "ab"]
    trees = _Trees(draw, dtype, [buffer[ir.var("i")] for buffer in inputs])
    values = [trees.of("bool" if draw.chance(0.3) else dtype, 3) for _ in range(_SCALAR_ROWS)]
    outputs = [ir.Buffer(f"out{n}", shape, value.dtype) for n, value in enumerate(values)]
    stores = (ir.Store(o.name, (ir.var("i"),), v) for o, v in zip(outputs, values, strict=True))
    body = ir.loop_nest((("i", shape[0]),), ir.Block("out", ("i",), (), (), tuple(stores)))
    out = ir.TupleType(tuple(buffer.type for buffer in outputs))
    passed = tuple(sorted(ir.variables(*shape) - ir.bound_variables(out)))
    kernel = ir.Kernel("scalars", (*inputs, *outputs), (), body, passed)
    graph.add_kernel_call(kernel, args, out, tuple(map(ir.var, passed)))


@dataclass(frozen=True)
class _Trees:
    draw: Draw
    dtype: str
    # The last is never zero.
    loads: Sequence[ir.Expr]

    def of(self, dtype: str, depth: int) -> ir.Expr:
        draw = self.draw
        if not depth or draw.chance(0.15):
            return self._leaf(dtype)
        if draw.chance(0.1):
            return ir.Select(*(self.of(each, depth - 1) for each in ("bool", dtype, dtype)))
        if draw.chance(0.1):
            # Few floats are in the range of an integer.
            source = draw.choice(("bool", *ir.INTEGERS, self.dtype, dtype, dtype))
            source = dtype if ir.is_float(source) and ir.is_integer(dtype) else source
            return ir.Cast(self.of(source, depth - 1), dtype)
        taken = self.dtype if dtype == "bool" and draw.chance(0.5) else dtype
        weights = {
            op: 4 if op in INFIX else 1
            for op, (_, dtypes) in ir.PRIMITIVES.items()
            if taken in dtypes and result_dtype(op, taken) == dtype
        }
        op, first = draw.weighted(weights), self.of(taken, depth - 1)
        if ir.PRIMITIVES[op][0] == 1:
            return ir.prim(op, first)
        if op.endswith("_shift"):
            return ir.prim(op, first, draw.integer(0, ir.bit_width(taken) - 1))
        if op in ir.DIVISIONS and ir.is_integer(taken) and draw.chance(0.5):
            # Only the condition keeps this from a division by zero.
            small: ir.Expr = ir.prim("bitwise_and", self._leaf(taken), 3)
            if ir.bit_width(taken) > 8 and draw.chance(0.5):
                first, small = self._leaf(taken), ir.cast(ir.IndexValue(ir.var("i")), taken)
            quotient = ir.prim(op, first, small)
            return ir.Select(ir.prim("not_equal", small, 0), quotient, self._leaf(taken))
        if op in ir.DIVISIONS:
            divisor = ir.cast(self.loads[-1], taken) if taken == self.dtype else 3
            return ir.prim(op, first, draw.choice((divisor, divisor, 2, 7)))
        return ir.prim(op, first, self.of(taken, depth - 1))

    def _leaf(self, dtype: str) -> ir.Expr:
        draw = self.draw
        if draw.chance(0.25):
            return ir.literal(draw.choice((0, 1, 2, 3, *ir.extremes(dtype))), dtype)
        if dtype == self.dtype:
            return draw.choice(self.loads)
        if dtype == "bool":
            return ir.prim(draw.choice(ir.COMPARISONS), *draw.shuffled(self.loads))
        return ir.cast(ir.IndexValue(ir.var("i")), dtype)
