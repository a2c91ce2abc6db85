"""Focused generators for an optimiser's algebra.

Each makes many small expressions of one family, so that a rule also meets what it must leave alone.
"""

import numpy as np

from fuzzir.generate import config
from fuzzir.generate.constants import SPECIAL_NUMBERS, as_value, draw_number
from fuzzir.generate.formulas import add_formula, add_inverses
from fuzzir.generate.graph import Graph
from fuzzir.generate.operands import draw_dtype, draw_shape, draw_size, filled, fresh
from fuzzir.generate.operators import apply_operator, usable
from fuzzir.generate.patterns import add_equal_constants, add_transformed_operands
from fuzzir_compiler import ir

_SIGNS = ("negative", "abs", "square", "relu", "sign", "floor", "round", "bitwise_not")
_MOVES = ("permute_dims", "strided_slice", "flip", "tile", "broadcast_to", "reshape", "flatten")


def add_formulas(graph: Graph) -> None:
    for _ in range(3):
        with graph.attempt():
            add_formula(graph, room=3)


def add_several_inverses(graph: Graph) -> None:
    add_inverses(graph, draw_dtype(graph, ir.NUMBERS))


def add_several_equal_constants(graph: Graph) -> None:
    for _ in range(2):
        with graph.attempt():
            add_equal_constants(graph, room=3)


def add_several_transformed_operands(graph: Graph) -> None:
    for _ in range(2):
        with graph.attempt():
            add_transformed_operands(graph, room=5)


def add_identities(graph: Graph) -> None:
    """Arithmetic on one tensor, with constants and with its own negative, from either side."""
    draw, dtype = graph.draw, draw_dtype(graph, ir.NUMBERS)
    shape = draw.integer(1, 2), 24
    x = fresh(graph, shape, dtype, constant=0, value_class="edges")
    numbers = [*draw.run_of(SPECIAL_NUMBERS, 2), *(draw_number(draw, dtype) for _ in range(2))]
    names = usable(graph, ("add", "subtract", "multiply", "divide", "floor_divide", "floor_mod"))
    for number in numbers:
        other = _constant(graph, number, shape, dtype)
        for name in draw.some(names, config.Algebra.each_operation):
            args = (other, x) if draw.chance(config.Algebra.constant_on_left) else (x, other)
            with graph.attempt():
                graph.add_operator(name, *args)
    with graph.attempt():
        signs = usable(graph, _SIGNS)
        inner = graph.add_operator(draw.choice(("negative", draw.choice(signs))), x)
        for name in draw.some(signs, config.Algebra.each_sign_function):
            graph.add_operator(name, inner)
        y = fresh(graph, shape, dtype, constant=0, value_class="ordinary")
        graph.add_operator(draw.choice(names), *draw.shuffled((y, inner)))


def _constant(graph: Graph, number: float, shape: tuple[int, ...], dtype: str) -> str:
    """A constant that may do the broadcasting, and of which one element may differ."""
    draw = graph.draw
    shapes = {"scalar": (), "same": shape, "larger": (2, *shape)}
    own = shapes[draw.weighted(config.Algebra.constant_shapes)]
    if not own or not draw.chance(config.Algebra.one_element_differs):
        return filled(graph, number, own, dtype)
    values = np.full(own, as_value(number, dtype)).astype(dtype)
    values.flat[draw.choice((0, 1, -1))] = draw_number(draw, dtype)
    return graph.add(ir.Constant(ir.TensorData.of(values)), "c")


def add_conversions(graph: Graph) -> None:
    """A cast, moves and casts again, and the same moves on their own results."""
    draw, dtype = graph.draw, draw_dtype(graph, ir.NUMBERS)
    value_class = draw.choice(("edges", "limits", "ordinary"))
    x = fresh(graph, draw_shape(graph, 2), dtype, constant=0, value_class=value_class)
    for _ in range(2):
        with graph.attempt():
            last = graph.add_operator("cast", x, dtype=draw.choice(ir.DTYPES))
            graph.add_operator("cast", last, dtype=draw.choice((dtype, draw.choice(ir.DTYPES))))
            move = draw.choice(_MOVES)
            for name in (move, draw.choice((move, "reshape"))):
                with graph.attempt():
                    last = apply_operator(graph, name, last)


def add_projections(graph: Graph) -> None:
    """One tensor by several weights, some of which are worked out on the way."""
    draw, dtype = graph.draw, draw_dtype(graph, ir.NUMBERS)
    depth = draw.integer(2, 3)
    x = fresh(graph, (*draw.choice(((), (2,), (2, 3))), depth), dtype)
    for _ in range(draw.integer(3, 5)):
        matrix = depth, draw_size(graph)
        shapes: dict[int, ir.Shape] = {1: matrix[:1], 2: matrix, 3: (2, *matrix)}
        weight = fresh(graph, shapes[draw.weighted(config.Algebra.weight_rank)], dtype)
        if draw.chance(config.Algebra.computed_weight):
            weight = graph.add_operator("negative", weight)
        graph.add_operator("matmul", x, weight)


def add_products(graph: Graph) -> None:
    """Random trees of matrix products and transposes, with vectors and batches among them."""
    for _ in range(2):
        with graph.attempt():
            _add_tree(graph, draw_dtype(graph, ir.NUMBERS))


def _add_tree(graph: Graph, dtype: str) -> None:
    draw = graph.draw
    # Where all sizes are equal, any order of the axes has the right shape.
    is_cube = draw.chance(config.Algebra.equal_sizes)
    batch = (2,) if is_cube or draw.chance(config.Algebra.batched) else ()

    def size() -> int:
        return 2 if is_cube else draw.weighted(config.Algebra.matrix_sizes)

    def leaf(rows: int, columns: int) -> str:
        if draw.chance(config.Algebra.vector_factor):
            return fresh(graph, (max(rows, columns),), dtype)
        has_own = draw.chance(config.Algebra.factor_with_own_batch)
        own = draw.choice(((), (1,), (2,))) if has_own else batch
        return fresh(graph, (*own, rows, columns), dtype)

    def transposed(x: str) -> str:
        axes = list(range(graph.tensor_type(x).rank))
        axes = draw.shuffled(axes) if is_cube else axes[:-2] + axes[-2:][::-1]
        return graph.add_operator("permute_dims", x, axes=axes)

    def factor(rows: int, columns: int, depth: int) -> str:
        make = product if depth and draw.chance(config.Algebra.nested_product) else None
        is_transposed = draw.chance(config.Algebra.transposed_factor)
        shape = (columns, rows) if is_transposed else (rows, columns)
        x = make(*shape, depth - 1) if make else leaf(*shape)
        return transposed(x) if is_transposed else x

    def product(rows: int, columns: int, depth: int) -> str:
        shared = size()
        left, right = factor(rows, shared, depth), factor(shared, columns, depth)
        return graph.add_operator("matmul", left, right)

    product(size(), size(), depth=1)
