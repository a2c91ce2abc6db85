"""Many small expressions of one family at once, so that a rule meets what it must leave alone."""

import itertools

import numpy as np

from fuzzir.generate.graph import Graph
from fuzzir.generate.operands import SPECIAL_NUMBERS, draw_shape, draw_size, filled, fresh
from fuzzir.generate.operators import apply_operator
from fuzzir_compiler import ir
from fuzzir_oracles.bounded import format_of

_ARITHMETIC = ("add", "subtract", "multiply", "divide")
_SIGNS = ("negative", "abs", "square", "relu", "sign", "floor", "round", "bitwise_not")
_MOVES = ("permute_dims", "strided_slice", "flip", "tile", "broadcast_to", "reshape", "flatten")
_SWEPT = tuple(n for n, each in ir.OPERATORS.items() if each.family in ("elementwise", "reduction"))
_BINARY = tuple(
    name
    for name, each in ir.OPERATORS.items()
    if each.family == "elementwise" and len(each.operands) == 2 and name not in ir.COMPARISONS
)
_NUMBERS = (*SPECIAL_NUMBERS, 1, -1, 3, -6, -4, 0.25, 2.0**14, 2.0**15, 2.0**-15)
# Which of three factors, and how.
_ODD_FACTORS = (*itertools.product(range(3), ("vector", "batch")), (0, "order"), (0, "scale"))


def _usable(names: tuple[str, ...], dtype: str) -> list[str]:
    return [name for name in names if dtype in ir.OPERATORS[name].dtypes]


def add_sweep(graph: Graph) -> None:
    """Several operators of one dtype, each straight on an input or on a constant."""
    draw, (dtype,) = graph.draw, graph.features.dtypes
    value_class = draw.choice(("edges", "edges", "ordinary", "ties"))
    x = fresh(graph, (2, 12), dtype, constant=0.6, value_class=value_class)
    for name in draw.run_of(_usable(_SWEPT, dtype), 6):
        with graph.attempt():
            apply_operator(graph, name, x)


def add_repeats(graph: Graph) -> None:
    """One operator on its own result, again and again, which shows costs that grow with depth."""
    draw, (dtype,) = graph.draw, graph.features.dtypes
    (name,) = draw.run_of(_usable(_BINARY, dtype), 1)
    x, y = (fresh(graph, (4,), dtype, value_class=each) for each in ("ordinary", "nonzero"))
    for _ in range(draw.integer(8, 16)):
        with graph.attempt():
            x = graph.add_operator(name, x, y)


def add_identities(graph: Graph, dtype: str) -> None:
    """Arithmetic on one tensor, with constants and with its own negative, from either side."""
    draw, shape = graph.draw, (graph.draw.integer(1, 2), 24)
    x = fresh(graph, shape, dtype, constant=0, value_class="edges")
    for number in draw.run_of(_NUMBERS, 5):
        if ir.is_float(dtype) and draw.chance(0.25):
            limits = format_of(dtype)
            tiny = limits.smallest_normal
            number = draw.choice((limits.smallest, tiny / 4, tiny, 2 / tiny))
        other = _constant(graph, number, shape, dtype)
        # Zero is special to sums and products, and the others to products and quotients.
        names = _ARITHMETIC[2:] if number else _ARITHMETIC[:3]
        for name in draw.some(_usable(names, dtype), 0.8):
            with graph.attempt():
                graph.add_operator(name, *((other, x) if draw.chance(0.3) else (x, other)))
    with graph.attempt():
        signs = _usable(_SIGNS, dtype)
        inner = graph.add_operator(draw.choice(("negative", draw.choice(signs))), x)
        for name in draw.some(signs, 0.5):
            graph.add_operator(name, inner)
        y = fresh(graph, shape, dtype, constant=0, value_class="ordinary")
        graph.add_operator(draw.choice(_ARITHMETIC[:3]), *draw.shuffled((y, inner)))


def _constant(graph: Graph, number: float, shape: tuple[int, ...], dtype: str) -> str:
    """It may do the broadcasting, and one element may differ from the rest."""
    draw = graph.draw
    own = draw.choice(((), (), shape, shape, (2, *shape)))
    if not own or draw.chance(0.7):
        return filled(graph, number, own, dtype)
    values = np.full(own, number if ir.is_float(dtype) else int(number)).astype(dtype)
    values.flat[draw.choice((0, 1, -1))] = 5
    return graph.add(ir.Constant(ir.TensorData.of(values)), "c")


def add_conversions(graph: Graph, dtype: str) -> None:
    """A cast, moves and casts again, and the same moves on their own results."""
    draw = graph.draw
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


def add_projections(graph: Graph, dtype: str) -> None:
    """One tensor by several weights, some of which are worked out on the way."""
    draw, depth = graph.draw, graph.draw.integer(2, 3)
    x = fresh(graph, (*draw.choice(((), (2,), (2, 3))), depth), dtype)
    for _ in range(draw.integer(3, 5)):
        shape = (depth, draw_size(graph))
        weight = fresh(graph, draw.choice((shape, shape, shape, shape[:1], (2, *shape))), dtype)
        weight = graph.add_operator("negative", weight) if draw.chance(0.25) else weight
        graph.add_operator("matmul", x, weight)


def add_products(graph: Graph, dtype: str) -> None:
    """Random trees of matrix products and transposes, with vectors and batches among them."""
    for _ in range(2):
        with graph.attempt():
            _add_tree(graph, dtype)
    for odd in graph.draw.run_of(_ODD_FACTORS, 2):
        with graph.attempt():
            _add_chain(graph, dtype, odd)
    with graph.attempt():
        _add_turned_pair(graph, dtype)


def _add_turned_pair(graph: Graph, dtype: str) -> None:
    """Two cubes, each with its own order of axes or both with one, under one operator."""
    draw = graph.draw
    orders = [draw.shuffled(range(3)) for _ in range(2)]
    operands = [
        graph.add_operator("permute_dims", fresh(graph, (2, 2, 2), dtype), axes=draw.choice(orders))
        for _ in range(2)
    ]
    graph.add_operator(draw.choice(("subtract", "matmul")), *operands)


def _add_chain(graph: Graph, dtype: str, odd: tuple[int, str]) -> None:
    """Three factors with a narrow waist, of which one is unlike the others."""
    draw, (place, quirk) = graph.draw, odd
    size = draw.integer(3, 4)
    batch = (size,) if quirk == "order" else (2,) * draw.chance(0.3)
    shapes = [(*batch, *sizes) for sizes in ((draw.integer(1, 2), size), (size, 1), (1, size))]
    if quirk == "vector":
        shapes[place] = (size,)
        if place:
            shapes[3 - place] = (size, size, size)
    elif quirk == "batch":
        shapes[place] = (*draw.choice(((), (1,), (2,), (3, 1))), *shapes[place][-2:])
    # Such floats overflow in one order of multiplying, and not in the other.
    classes = ("huge", "tiny", "huge") if quirk == "scale" else ("ordinary",) * 3
    x, b, c = (
        fresh(graph, shape, dtype, value_class=each)
        for shape, each in zip(shapes, classes, strict=True)
    )
    product = graph.add_operator("matmul", b, c)
    *outer, rows, columns = range(graph.tensor_type(product).rank)
    axes = draw.shuffled(range(3)) if quirk == "order" else [*outer, columns, rows]
    graph.add_operator("matmul", x, graph.add_operator("permute_dims", product, axes=axes))


def _add_tree(graph: Graph, dtype: str) -> None:
    draw = graph.draw
    # Where all sizes are equal, any order of the axes has the right shape.
    only = 2 * draw.chance(0.25)
    batch = (2,) if only or draw.chance(0.4) else ()
    order = draw.shuffled(range(3)) if only else None

    def leaf(*shape: int) -> str:
        if draw.chance(0.12):
            return fresh(graph, (max(shape),), dtype)
        own = draw.choice(((), (1,), (2,))) if not only and draw.chance(0.15) else batch
        return fresh(graph, (*own, *shape), dtype)

    def turned(x: str) -> str:
        rank = graph.tensor_type(x).rank
        swap = [*range(rank - 2), rank - 1, rank - 2] if rank > 1 else range(rank)
        return graph.add_operator("permute_dims", x, axes=list(order or swap))

    def matrix(rows: int, columns: int, product_share: float) -> str:
        is_turned = draw.chance(0.7)
        rows, columns = (columns, rows) if is_turned else (rows, columns)
        if draw.chance(product_share):
            shared = only or draw.choice((1, 1, 2, 5))
            x = graph.add_operator("matmul", leaf(rows, shared), leaf(shared, columns))
        else:
            x = leaf(rows, columns)
        return turned(x) if is_turned else x

    rows, shared, columns = (only or draw.choice(s) for s in ((1, 2, 3), (4, 5), (3, 4)))
    left = matrix(rows, shared, 0.1) if only or draw.chance(0.3) else leaf(rows, shared)
    graph.add_operator("matmul", left, matrix(shared, columns, 0.2 if only else 0.8))
