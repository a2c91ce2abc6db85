"""conv2d by Winograd's F(2x2, 3x3): each 2x2 tile of the result is A'[(G g G') * (B' d B)]A.

The matrices are those of Lavin and Gray (2015). A tile takes 16 products for each channel, not 36.
"""

from collections.abc import Callable, Sequence

from fuzzir_compiler import ir
from fuzzir_compiler.ir import Buffer, Expr, Shape
from fuzzir_compiler.legalize.te import Dag, compare, widened

_Matrix = Sequence[Sequence[float]]

_DATA: _Matrix = ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1))
_WEIGHT: _Matrix = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))
_INVERSE: _Matrix = ((1, 1, 1, 0), (0, 1, -1, -1))


def winograd_conv2d(
    dag: Dag, out: ir.TensorType, x: Buffer, weight: Buffer, padding: Sequence[int]
) -> Buffer:
    batch, filters, height, width = out.shape
    channels, dtype = x.shape[1], widened(ir.literal(0, x.dtype)).dtype
    down, across = (height + 1) // 2, (width + 1) // 2
    tiles = batch * down * across

    def tile_element(i: Shape) -> Expr:
        a, b, channel, tile = i
        row, column = tile // across % down * 2 + a, tile % across * 2 + b
        image = tile // (down * across)
        return widened(dag.read(x, (image, channel, row - padding[0], column - padding[1])))

    def transformed(
        name: str, matrix: _Matrix, rest: Shape, element: Callable[[Shape], Expr]
    ) -> Buffer:
        """`matrix` on both sides of the first two axes."""
        constant = _constant(dag, f"{name}_matrix", matrix, dtype)
        rows, columns = constant.shape

        def term(i: Shape, k: Shape) -> Expr:
            return element(k + i[2:]) * constant[i[0], k[0]] * constant[i[1], k[1]]

        return dag.reduce(name, (rows, rows, *rest), (columns, columns), "add", term)

    def product(i: Shape, k: Shape) -> Expr:
        return packed_weight[i[0], i[1], i[2], k[0]] * packed_data[i[0], i[1], k[0], i[3]]

    def result(i: Shape) -> Expr:
        image, filter_, row, column = i
        tile = (image * down + row // 2) * across + column // 2
        return ir.cast(inverse[row % 2, column % 2, filter_, tile], out.dtype)

    data = dag.compute("tiles", (4, 4, channels, tiles), tile_element)
    packed_data = transformed("packed_data", _DATA, (channels, tiles), lambda p: data[p])
    packed_weight = transformed(
        "packed_weight", _WEIGHT, (filters, channels), lambda p: widened(weight[p[2:] + p[:2]])
    )
    products = dag.reduce("products", (4, 4, filters, tiles), (channels,), "add", product)
    inverse = transformed("inverse", _INVERSE, (filters, tiles), lambda p: products[p])
    return dag.compute("conv", out.shape, result)


def _constant(dag: Dag, name: str, matrix: _Matrix, dtype: str) -> Buffer:
    """A kernel has no constant tensors, so the matrix is a nest of selects."""
    width = len(matrix[0])

    def element(i: Shape) -> Expr:
        value: Expr = ir.literal(0, dtype)
        for place, entry in enumerate(entry for row in matrix for entry in row):
            if entry:
                here = compare("equal", i[0] * width + i[1], place)
                value = ir.Select(here, ir.literal(entry, dtype), value)
        return value

    return dag.compute(name, (len(matrix), width), element)
