"""Dense layers and attention."""

import math

from fuzzir.errors import UnsupportedError
from fuzzir.importers.builder import ModelBuilder
from fuzzir.importers.composites.elementwise import apply, scaled, widened
from fuzzir.importers.composites.shape import broadcast, fixed, positions, swapped
from fuzzir_compiler import ir


def gemm(
    b: ModelBuilder, x: str, y: str, bias: str | None, alpha: float = 1.0, beta: float = 1.0
) -> str:
    """`alpha * x @ y + beta * bias`. As in BLAS, a `beta` of 0 leaves `bias` unread."""
    dtype = b.tensor(x).dtype
    if not ir.is_float(dtype) and (alpha % 1 or beta % 1):
        raise UnsupportedError(f"cannot scale {dtype} by {alpha} and {beta}")
    if dtype in ir.HALVES and (alpha != 1 or beta not in (0, 1)):
        # The product may overflow 16 bits before it is scaled, and the factors need more digits.
        wide = gemm(b, widened(b, x), widened(b, y), bias and widened(b, bias), alpha, beta)
        return b.cast(wide, dtype)
    product = scaled(b, b.op("matmul", x, y), alpha)
    return product if bias is None or beta == 0 else b.op("add", product, scaled(b, bias, beta))


def linear(b: ModelBuilder, x: str, weight: str, bias: str | None) -> str:
    """`weight` is (outputs, inputs), or a vector."""
    return gemm(b, x, swapped(b, weight) if b.tensor(weight).rank > 1 else weight, bias)


def attention(
    b: ModelBuilder,
    query: str,
    key: str,
    value: str,
    mask: str | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> str:
    """Operands are (..., heads, sequence, features), and `key` may have fewer heads than `query`.

    `mask` is added to the scores, or is true where a query may see a key. A query that may see
    none gives zeros. With `causal`, query i sees keys 0 to i.
    """
    if min(b.tensor(x).rank for x in (query, key, value)) < 2:
        raise UnsupportedError("attention needs operands of rank 2 or more")
    shape, dtype, is_masked = b.tensor(query).shape, b.tensor(query).dtype, mask is not None
    key, value = _with_heads_of(b, query, key), _with_heads_of(b, query, value)
    if causal:
        keys = positions(b, b.tensor(key).shape[-2], 1, 2)
        earlier = b.op("less_equal", keys, positions(b, shape[-2], 0, 2))
        mask = earlier if mask is None else _hidden(b, mask, earlier)
    is_boolean = mask is None or b.tensor(mask).dtype == "bool"
    batches = {b.tensor(x).shape[:-2] for x in (query, key, value)}
    if is_boolean and len(shape) == 4 and len(batches) == 1:
        operands = (swapped(b, x, 1, 2) for x in (query, key, value))
        result = swapped(b, b.op("attention", *operands, mask=mask, scale=scale), 1, 2)
    else:
        scores = b.op("matmul", widened(b, query), swapped(b, widened(b, key)))
        scores = scaled(b, scores, max(fixed(shape[-1]), 1) ** -0.5 if scale is None else scale)
        if mask is not None and is_boolean:
            scores = _hidden(b, scores, mask)
        elif mask is not None:
            scores = b.op("add", scores, b.cast(mask, b.tensor(scores).dtype))
        result = b.cast(b.op("matmul", b.op("softmax", scores), widened(b, value)), dtype)
    if mask is None or not is_masked:
        return result
    seen = mask if is_boolean else apply(b, "not_equal", mask, -math.inf)
    if b.tensor(seen).rank:
        seen = b.op("any", seen, axes=(-1,), keepdims=True)
    return apply(b, "where", seen, result, 0)


def _hidden(b: ModelBuilder, x: str, visible: str) -> str:
    if b.tensor(x).dtype == "bool":
        return b.op("logical_and", x, visible)
    return apply(b, "where", visible, x, -math.inf)


def _with_heads_of(b: ModelBuilder, query: str, x: str) -> str:
    """Each head serves a run of neighbouring query heads."""
    shape, wanted = b.tensor(x).shape, b.tensor(query).shape
    if min(len(shape), len(wanted)) < 3 or wanted[-3] in (1, shape[-3]):
        return x
    *batch, heads, length, features = shape
    repeats = fixed(wanted[-3]) // max(fixed(heads), 1)
    x = broadcast(b, b.op("expand_dims", x, axes=(-3,)), [*batch, heads, repeats, length, features])
    return b.reshape(x, [*batch, wanted[-3], length, features])
