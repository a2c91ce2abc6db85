"""RewriteTransposes: move transposes towards the result, where they meet and cancel."""

from collections.abc import Callable

from fuzzir_compiler import ir
from fuzzir_compiler.graph.rewriting import RuleSet, Scope, attribute


def _order(call: ir.OpCall) -> list[int]:
    axes = attribute(call, "axes")
    return [axis % len(axes) for axis in axes]


def _sources(scope: Scope, call: ir.OpCall) -> tuple[list[str], list[int]] | None:
    """The operands before their transposes, if all have the same one, and its order."""
    inner = [each for arg in call.args if (each := scope.call(arg, "permute_dims"))]
    if len(inner) < len(call.args) or any(_order(each) != _order(inner[0]) for each in inner):
        return None
    return [each.args[0] for each in inner], _order(inner[0])


def _matrix_transpose(rank: int) -> list[int] | None:
    """The order that swaps the last two axes. A vector has none."""
    return [*range(rank - 2), rank - 1, rank - 2] if rank >= 2 else None


def identity(scope: Scope, call: ir.OpCall) -> str | None:
    return call.args[0] if _order(call) == sorted(_order(call)) else None


def compose(scope: Scope, call: ir.OpCall) -> str | None:
    if (found := _sources(scope, call)) is None:
        return None
    (x,), inner_order = found
    return scope.op("permute_dims", x, axes=[inner_order[axis] for axis in _order(call)])


def past_elementwise(scope: Scope, call: ir.OpCall) -> str | None:
    if (found := _sources(scope, call)) is None:
        return None
    operands, order = found
    return scope.op("permute_dims", scope.op(call.op, *operands, **dict(call.attrs)), axes=order)


def past_matmul(scope: Scope, call: ir.OpCall) -> str | None:
    """a' @ b' is (b @ a)'."""
    if (found := _sources(scope, call)) is None:
        return None
    (a, b), order = found
    if order != _matrix_transpose(len(order)):
        return None
    return scope.op("permute_dims", scope.op("matmul", b, a), axes=order)


def reassociate(
    scope: Scope,
    call: ir.OpCall,
    transpose: Callable[[int], list[int] | None] = _matrix_transpose,
) -> str | None:
    """x @ (b @ c)' is (x @ c') @ b', which is less work if b and c meet on a short axis."""
    x, right = call.args
    swap = scope.call(right, "permute_dims")
    inner = swap and scope.call(swap.args[0], "matmul")
    if not swap or not inner or _order(swap) != _matrix_transpose(len(_order(swap))):
        return None
    b, c = inner.args
    b_order, c_order = (transpose(scope.type(each).rank) for each in (b, c))
    if not b_order or not c_order or not _pays_to_reassociate(*map(scope.type, (x, b, c))):
        return None
    first = scope.op("matmul", x, scope.op("permute_dims", c, axes=c_order))
    return scope.op("matmul", first, scope.op("permute_dims", b, axes=b_order))


def _pays_to_reassociate(x: ir.TensorType, b: ir.TensorType, c: ir.TensorType) -> bool:
    """Floats would round differently. Integers wrap to the same result in either order."""
    if not ir.is_integer(x.dtype) or x.rank < 2 or not x.shape[:-2] == b.shape[:-2] == c.shape[:-2]:
        return False
    (rows, depth), (columns, shared) = x.shape[-2:], b.shape[-2:]
    saved = columns * depth * (shared + rows) - rows * shared * (depth + columns)
    return ir.Ranges().interval(saved)[0] > 0


rewrite_transposes = RuleSet(
    "transposes",
    {
        identity: ("permute_dims",),
        compose: ("permute_dims",),
        past_elementwise: [
            name for name, each in ir.OPERATORS.items() if each.family == "elementwise"
        ],
        past_matmul: ("matmul",),
        reassociate: ("matmul",),
    },
)
