"""Products, norms, softmax and attention. Statistics that a norm also returns are left out."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fuzzir.importers.composites.elementwise import apply
from fuzzir.importers.composites.network import attention, gemm, linear
from fuzzir.importers.composites.reduction import einsum
from fuzzir.importers.composites.shape import swapped
from fuzzir.importers.torch.call import Call, Rule
from fuzzir.importers.torch.masks import as_boolean


def _norm(
    c: Call, op: str, *tensors: str, weight: str | None, bias: str | None, **attrs: Any
) -> str:
    """A 16-bit operand may have weights of float32."""
    given = {key: x for key, x in {"weight": weight, "bias": bias}.items() if x is not None}
    is_mixed = any(c.dtype_of(x) != c.dtype for x in (*tensors, *given.values()))
    dtype = c.wide if is_mixed else c.dtype
    affine = {key: c.as_(x, dtype) for key, x in given.items()}
    return c.as_(c.op(op, *(c.as_(x, dtype) for x in tensors), **affine, **attrs))


def _over_last_axes(op: str) -> Rule:
    def rule(
        c: Call,
        x: str,
        normalized_shape: Sequence[Any],
        weight: str | None,
        eps: float | None,
        bias: str | None = None,
    ) -> str:
        axes = tuple(range(-len(normalized_shape), 0))
        epsilon = float(np.finfo(c.wide).eps) if eps is None else eps
        return _norm(c, op, x, weight=weight, bias=bias, axes=axes, epsilon=epsilon)

    return rule


def _group_norm(
    c: Call, x: str, num_groups: int, weight: str | None, bias: str | None, eps: float
) -> str:
    return _norm(c, "group_norm", x, weight=weight, bias=bias, groups=num_groups, epsilon=eps)


def _batch_norm(
    c: Call,
    x: str,
    weight: str | None,
    bias: str | None,
    eps: float,
    running_mean: str | None = None,
    running_var: str | None = None,
    training: bool = False,
) -> str:
    """Without running statistics, it uses those of the batch even in evaluation."""
    if running_mean is not None and running_var is not None:
        statistics = (running_mean, running_var)
        return _norm(c, "batch_norm", x, *statistics, weight=weight, bias=bias, epsilon=eps)
    if c.shape(x)[0] == 1 and c.rank(x) > 2:
        return _norm(c, "instance_norm", x, weight=weight, bias=bias, epsilon=eps)
    channels = c.op("expand_dims", swapped(c.builder, x, 0, 1), axes=(0,))
    result = _norm(c, "instance_norm", channels, weight=weight, bias=bias, epsilon=eps)
    return swapped(c.builder, c.op("squeeze", result, axes=(0,)), 0, 1)


def _instance_norm(
    c: Call,
    x: str,
    weight: str | None,
    bias: str | None,
    running_mean: str | None,
    running_var: str | None,
    use_input_stats: bool,
    eps: float,
) -> str:
    if use_input_stats:
        return _norm(c, "instance_norm", x, weight=weight, bias=bias, epsilon=eps)
    return _batch_norm(c, x, weight, bias, eps, running_mean, running_var)


def _softmax(op: str) -> Rule:
    def rule(c: Call, x: str, dim: int) -> str:
        along = c.builder.reshape(c.as_(x), c.shape(x) or [1])
        return c.builder.reshape(c.op(op, along, axis=dim), c.shape(x))

    return rule


def _safe_softmax(c: Call, x: str, dim: int) -> str:
    hidden = c.op("all", apply(c.builder, "equal", x, -math.inf), axes=(dim,), keepdims=True)
    return c.op("where", hidden, c.as_(0), c.op("softmax", c.as_(x), axis=dim))


def _attention(
    c: Call,
    query: str,
    key: str,
    value: str,
    attn_mask: str | None,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool = False,
) -> str:
    mask = attn_mask and as_boolean(c.builder, attn_mask)
    return attention(c.builder, query, key, value, mask, causal=is_causal, scale=scale)


_BATCH_NORMS = ("batch_norm", "_native_batch_norm_legit_no_training")

RULES: Mapping[str, Rule] = {
    "matmul": lambda c, x, other: c.op("matmul", x, other),
    **dict.fromkeys(("mm", "bmm"), lambda c, x, mat2: c.op("matmul", x, mat2)),
    "linear": lambda c, x, weight, bias: linear(c.builder, x, weight, bias),
    "addmm": lambda c, x, mat1, mat2, beta, alpha: gemm(c.builder, mat1, mat2, x, alpha, beta),
    "einsum": lambda c, equation, tensors: einsum(c.builder, equation, [*map(c.as_, tensors)]),
    **dict.fromkeys(("softmax", "_softmax"), _softmax("softmax")),
    **dict.fromkeys(("log_softmax", "_log_softmax"), _softmax("log_softmax")),
    "_safe_softmax": _safe_softmax,
    **dict.fromkeys(("layer_norm", "native_layer_norm"), _over_last_axes("layer_norm")),
    "rms_norm": _over_last_axes("rms_norm"),
    "group_norm": _group_norm,
    "native_group_norm": lambda c, x, weight, bias, N, C, HxW, group, eps: _group_norm(
        c, x, group, weight, bias, eps
    ),
    "instance_norm": _instance_norm,
    **dict.fromkeys((*_BATCH_NORMS, "_native_batch_norm_legit.no_stats"), _batch_norm),
    "scaled_dot_product_attention": _attention,
}
