"""Rules for the neural-network operators."""

from collections.abc import Mapping

from fuzzir.errors import UnsupportedError
from fuzzir.importers.composites import image, network, reduction, shape
from fuzzir.importers.composites.elementwise import apply, scaled, widened
from fuzzir.importers.onnx.node import Node, Rule, check_choice
from fuzzir_compiler import ir


def _gemm(
    n: Node,
    x: str,
    y: str,
    bias: str | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> str:
    if n.rank(y) != 2 or (n.rank(x) != 2 and n.version < 29):
        raise UnsupportedError(f"takes matrices, not {n.b.tensor(x)} and {n.b.tensor(y)}")
    x = shape.swapped(n.b, x) if transA and n.rank(x) > 1 else x
    return network.gemm(n.b, x, shape.swapped(n.b, y) if transB else y, bias, alpha, beta)


def _norm(op: str, n: Node, x: str, axes: tuple[int, ...], epsilon: float, **affine: str) -> str:
    """`weight` and `bias` are the norm's own operands, unless they differ from row to row."""
    b, sizes = n.b, n.shape(x)[axes[0] :]
    if all(ir.product(n.shape(each)[: -len(axes)]) == 1 for each in affine.values()):
        rows = {key: b.reshape(each, n.shape(each)[-len(axes) :]) for key, each in affine.items()}
        own = {key: shape.broadcast(b, each, sizes) for key, each in rows.items()}
        return b.op(op, x, axes=axes, epsilon=epsilon, **own)
    result = b.op("multiply", b.op(op, x, axes=axes, epsilon=epsilon), affine["weight"])
    return b.op("add", result, affine["bias"]) if "bias" in affine else result


def _layer_norm(
    n: Node, x: str, scale: str, bias: str | None = None, *, axis: int, epsilon: float
) -> list[str]:
    b, axes = n.b, n.axes(None, x)[n.axis(axis, x) :]
    affine = {"weight": scale, **({"bias": bias} if bias else {})}
    result = _norm("layer_norm", n, x, axes, epsilon, **affine)
    if n.outputs == 1:
        return [result]
    x = b.cast(x, "float32")
    mean, variance = (b.op(op, x, axes=axes, keepdims=True) for op in ("mean", "variance"))
    return [result, mean, b.op("rsqrt", apply(b, "add", variance, epsilon))]


def _rms_norm(n: Node, x: str, scale: str, *, axis: int, epsilon: float) -> str | None:
    if n.dtype(scale) != n.dtype(x):
        return None
    return _norm("rms_norm", n, x, n.axes(None, x)[n.axis(axis, x) :], epsilon, weight=scale)


def _group_norm(
    n: Node, x: str, scale: str, bias: str, *, num_groups: int, epsilon: float
) -> str | None:
    if n.version < 21:  # Its scale and bias went by group.
        return None
    return n.b.op("group_norm", x, weight=scale, bias=bias, groups=num_groups, epsilon=epsilon)


def _instance_norm(n: Node, x: str, scale: str, bias: str, *, epsilon: float) -> str:
    return n.b.op("instance_norm", x, weight=scale, bias=bias, epsilon=epsilon)


def _batch_norm(
    n: Node, *operands: str, epsilon: float, momentum: float, training_mode: int = 0
) -> list[str]:
    b, dtypes = n.b, [n.dtype(each) for each in operands]
    common = dtypes[0] if len(set(dtypes)) == 1 else max(*dtypes, "float32", key=ir.bit_width)
    if not all(map(ir.is_float, dtypes)):
        raise UnsupportedError("takes floats")
    x, scale, bias, *running = (b.cast(each, common) for each in operands)
    moments, updated = running, []
    if training_mode:
        axes = (0, *range(2, n.rank(x)))
        moments = [b.op(op, x, axes=axes) for op in ("mean", "variance")]
        for old, new in zip(running, moments, strict=True):
            mixed = b.op("add", scaled(b, old, momentum), scaled(b, new, 1 - momentum))
            updated.append(b.cast(mixed, dtypes[-1]))
    result = b.op("batch_norm", x, *moments, weight=scale, bias=bias, epsilon=epsilon)
    return [b.cast(result, dtypes[0]), *updated]


def _lp_norm(n: Node, x: str, *, axis: int, p: int) -> str:
    check_choice("p", p, 1, 2)
    b, wide = n.b, widened(n.b, x)
    if not ir.is_float(n.dtype(x)):
        raise UnsupportedError("takes floats")
    wide = b.op("multiply", wide, reduction.safe_scale(b, wide, (axis,)))
    norm = b.op("sum", b.op("abs" if p == 1 else "square", wide), axes=(axis,), keepdims=True)
    norm = apply(b, "where", apply(b, "equal", norm, 0), 1, norm if p == 1 else b.op("sqrt", norm))
    return b.cast(b.op("divide", wide, norm), n.dtype(x))


def _local_response(n: Node, x: str, *, size: int, alpha: float, beta: float, bias: float) -> str:
    b, wide, (batch, channels, *rest) = n.b, widened(n.b, x), n.shape(x)
    squares = b.reshape(b.op("square", wide), [batch, 1, channels, ir.product(rest)])
    window = image.Window([size, 1], [1, 1], [(size - 1) // 2, 0], [size // 2, 0], [1, 1])
    mean = b.reshape(image.average_pool(b, squares, window, count_padding=True), n.shape(x))
    divisor = apply(b, "power", apply(b, "add", scaled(b, mean, alpha), bias), beta)
    return b.cast(b.op("divide", wide, divisor), n.dtype(x))


def _attention(
    n: Node,
    query: str,
    key: str,
    value: str,
    mask: str | None = None,
    *cache: str | None,
    is_causal: int,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
) -> str | None:
    """The plain forms. Caches, short masks and further outputs are left to the standard's body."""
    b, operands = n.b, [query, key, value]
    forms = {(n.rank(x), n.dtype(x)) for x in operands}
    if any(cache) or n.outputs > 1 or len(forms) > 1 or n.rank(query) not in (3, 4):
        return None
    if mask and n.shape(mask)[-1:] != n.shape(key)[-2:-1]:
        return None
    if is_packed := n.rank(query) == 3:
        for at, heads in enumerate([q_num_heads, kv_num_heads, kv_num_heads]):
            *rows, hidden = n.shape(operands[at])
            parted = b.reshape(operands[at], [*rows, heads, shape.fixed(hidden) // heads])
            operands[at] = shape.swapped(b, parted, 1, 2)
    query, key, value = operands
    result = network.attention(b, query, key, value, mask, causal=bool(is_causal), scale=scale)
    if not is_packed:
        return result
    batch, count, length, features = n.shape(result)
    return b.reshape(shape.swapped(b, result, 1, 2), [batch, length, count * features])


RULES: Mapping[str, Rule] = {
    "MatMul": lambda n, x, y: n.b.op("matmul", x, y),
    "Gemm": _gemm,
    "Softmax": lambda n, x, *, axis: n.b.op("softmax", x, axis=axis),
    "LogSoftmax": lambda n, x, *, axis: n.b.op("log_softmax", x, axis=axis),
    "LayerNormalization": _layer_norm,
    "RMSNormalization": _rms_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": _instance_norm,
    "BatchNormalization": _batch_norm,
    "LpNormalization": _lp_norm,
    "LRN": _local_response,
    "Attention": _attention,
}
