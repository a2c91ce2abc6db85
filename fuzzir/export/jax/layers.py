"""Norms, convolutions, pools, losses, cells and quantisation as JAX expressions.

JAX leaves most of these to libraries, so each is written as such a library writes it.
"""

import math
from collections.abc import Mapping
from typing import Any

from fuzzir.export.calls import Ints, Rule, emit_call, emit_scalar
from fuzzir.export.program import Step
from fuzzir_compiler import ir

# Functions that the rules call. A script defines those that it uses.
HELPERS = {
    "standardize": """\
def standardize(x, axes, epsilon):
    centred = x - x.mean(axes, keepdims=True)
    return centred / jnp.sqrt(jnp.square(centred).mean(axes, keepdims=True) + epsilon)""",
    "attention": """\
def attention(query, key, value, mask, scale):
    scores = jnp.einsum("bqhf,bkhf->bhqk", query, key) * scale
    if mask is not None:
        scores = jnp.where(mask, scores, -inf)
    return jnp.einsum("bhqk,bkhf->bqhf", jax.nn.softmax(scores), value)""",
    "nll_loss": """\
def nll_loss(x, targets, weight, ignore_index):
    counts = targets != ignore_index
    classes = jnp.where(counts, targets, 0)
    weights = jnp.where(counts, weight[classes], 0)
    picked = jnp.take_along_axis(x, classes[:, None], 1)[:, 0]
    return jnp.where(counts, -picked * weights, 0), weights""",
    "lstm_cell": """\
def lstm_cell(x, hidden, cell, weight, recurrence, bias=0):
    admit, forget, new, output = jnp.split(x @ weight.T + bias + hidden @ recurrence.T, 4, 1)
    cell = jax.nn.sigmoid(forget) * cell + jax.nn.sigmoid(admit) * jnp.tanh(new)
    return jax.nn.sigmoid(output) * jnp.tanh(cell), cell""",
    "gru_cell": """\
def gru_cell(x, hidden, weight, recurrence, bias=0):
    given, held = jnp.split(x @ weight.T + bias, 3, 1), jnp.split(hidden @ recurrence.T, 3, 1)
    reset, update = jax.nn.sigmoid(given[0] + held[0]), jax.nn.sigmoid(given[1] + held[1])
    return (1 - update) * jnp.tanh(given[2] + reset * held[2]) + update * hidden""",
}


def _along(step: Step, parameter: str, axes: Ints) -> str:
    """A parameter that has the sizes of those axes, in that order, made to broadcast."""
    rank = step.result.rank
    places = [axis % rank for axis in axes]
    if places != sorted(places):
        order = tuple(sorted(range(len(places)), key=places.__getitem__))
        parameter = f"{parameter}.transpose({order})"
    others = tuple(axis for axis in range(rank) if axis not in places)
    is_last = others == tuple(range(len(others)))
    return parameter if is_last else f"jnp.expand_dims({parameter}, {others})"


def _affine(step: Step, value: str, axes: Ints, weight: str | None, bias: str | None = None) -> str:
    terms = (f" {sign} {_along(step, x, axes)}" for sign, x in (("*", weight), ("+", bias)) if x)
    return value + "".join(terms)


def _layer_norm(step: Step, x: str, *, axes: Ints, epsilon: float, **affine: str | None) -> str:
    return _affine(step, f"standardize({x}, {tuple(axes)}, {float(epsilon)})", axes, **affine)


def _rms_norm(step: Step, x: str, *, axes: Ints, epsilon: float, weight: str | None) -> str:
    squares = f"jnp.square({x}).mean({tuple(axes)}, keepdims=True)"
    return _affine(step, f"{x} / jnp.sqrt({squares} + {float(epsilon)})", axes, weight)


def _group_norm(
    step: Step, x: str, *, epsilon: float, groups: int = 0, **affine: str | None
) -> str:
    shape = step.result.shape
    if not groups:
        value = f"standardize({x}, {tuple(range(2, len(shape)))}, {float(epsilon)})"
    else:
        rows = shape[0], groups, math.prod(shape[1:]) // groups
        value = f"standardize({x}.reshape({rows}), 2, {float(epsilon)}).reshape({shape})"
    return _affine(step, value, [1], **affine)


def _batch_norm(
    step: Step, x: str, mean: str, variance: str, *, epsilon: float, **affine: str | None
) -> str:
    deviation = _along(step, f"jnp.sqrt({variance} + {float(epsilon)})", [1])
    return _affine(step, f"({x} - {_along(step, mean, [1])}) / {deviation}", [1], **affine)


def _attention(step: Step, *operands: str, mask: str | None, scale: float | None) -> str:
    features = step.operands[0].shape[-1]
    factor = f"{features or 1} ** -0.5" if scale is None else float(scale)
    return emit_call("attention", *operands, mask, factor)


def _nll_loss(
    step: Step, x: str, targets: str, *, weight: str | None, reduction: str, ignore_index: int
) -> str:
    weight = weight or f"jnp.ones({step.operands[0].shape[1]}, jnp.{step.dtype})"
    both = emit_call("nll_loss", x, targets, weight, ignore_index)
    if reduction == "mean":
        return f"jnp.divide(*map(jnp.sum, {both}))"
    return f"{both}[0].sum()" if reduction == "sum" else f"{both}[0]"


def _convolution(
    step: Step, x: str, weight: str, *, strides: Ints, padding: Ints, dilation: Ints, **named: Any
) -> str:
    return emit_call(
        "lax.conv_general_dilated",
        *(x, weight, tuple(strides), [(width, width) for width in padding]),
        rhs_dilation=tuple(dilation) if max(dilation) > 1 else None,
        feature_group_count=named["groups"] if named["groups"] > 1 else None,
        preferred_element_type="jnp.int32" if ir.is_integer(step.dtype) else None,
    )


def _transposed_convolution(step: Step, x: str, weight: str, *, groups: int, **moves: Ints) -> str:
    """A convolution of the dilated image with the flipped window."""
    channels, filters, *window = step.operands[1].shape
    grouped = groups, channels // groups, filters, *window
    swapped = groups * filters, channels // groups, *window
    weight = f"{weight}.reshape({grouped}).swapaxes(1, 2).reshape({swapped})"
    axes = zip(window, moves["dilation"], moves["padding"], moves["output_padding"], strict=True)
    ends = [(gap * (n - 1) - pad, gap * (n - 1) - pad + more) for n, gap, pad, more in axes]
    return emit_call(
        "lax.conv_general_dilated",
        *(x, f"jnp.flip({weight}, {tuple(range(2, step.result.rank))})"),
        *((1,) * len(window), ends, tuple(moves["strides"]), tuple(moves["dilation"])),
        feature_group_count=groups if groups > 1 else None,
    )


def _from_zero_points(*pairs: tuple[str, str | None]) -> list[str]:
    """Without any, the operands stay in 8 bits."""
    if not any(zero for _, zero in pairs):
        return [x for x, _ in pairs]
    return [f"({x}.astype(jnp.int32){f' - {zero}' if zero else ''})" for x, zero in pairs]


def _integer_convolution(
    step: Step, x: str, weight: str, *, x_zero: str | None, weight_zero: str | None, **named: Any
) -> str:
    return _convolution(step, *_from_zero_points((x, x_zero), (weight, weight_zero)), **named)


def _integer_matmul(step: Step, x: str, y: str, *, x_zero: str | None, y_zero: str | None) -> str:
    operands = _from_zero_points((x, x_zero), (y, y_zero))
    return emit_call("jnp.matmul", *operands, preferred_element_type="jnp.int32")


def _pooled(x: str, start: str, fold: str, *, window: Ints, strides: Ints, **moves: Ints) -> str:
    ends = [(width, width) for width in (0, 0, *moves["padding"])]
    gaps = moves.get("dilation", (1,))
    return emit_call(
        "lax.reduce_window",
        *(x, start, fold, (1, 1, *window), (1, 1, *strides), ends),
        window_dilation=(1, 1, *gaps) if max(gaps) > 1 else None,
    )


def _max_pool(step: Step, x: str, **moves: Ints) -> str:
    least = emit_scalar(ir.extremes(step.dtype)[0], step.dtype)
    return _pooled(x, f"np.array({least}, jnp.{step.dtype})", "lax.max", **moves)


def _avg_pool(step: Step, x: str, *, count_padding: bool, **moves: Ints) -> str:
    count: object = math.prod(moves["window"])
    if any(moves["padding"]) and not count_padding:
        count = _pooled(f"jnp.ones_like({x})", "0.0", "lax.add", **moves)
    return f"{_pooled(x, '0.0', 'lax.add', **moves)} / {count}"


def _by_steps(step: Step, parameter: str) -> str:
    is_scalar = not step.operands[1].rank
    return parameter if is_scalar else _along(step, parameter, [step.attributes["axis"]])


def _quantize(step: Step, x: str, scale: str, zero: str, *, axis: int) -> str:
    steps = f"jnp.round({x} / {_by_steps(step, scale)}).astype(jnp.float32)"
    least, greatest = ir.extremes(step.result.dtype)
    clipped = f"jnp.clip({steps} + {_by_steps(step, zero)}, {least}, {greatest})"
    return f"{clipped}.astype(jnp.{step.result.dtype})"


def _dequantize(step: Step, x: str, scale: str, zero: str, *, axis: int) -> str:
    (steps,) = _from_zero_points((x, _by_steps(step, zero)))
    return f"{steps}.astype(jnp.{step.result.dtype}) * {_by_steps(step, scale)}"


RULES: Mapping[str, Rule] = {
    **{f"conv{rank}d": _convolution for rank in (1, 2, 3)},
    **{f"conv_transpose{rank}d": _transposed_convolution for rank in (1, 2, 3)},
    **{f"max_pool{rank}d": _max_pool for rank in (1, 2, 3)},
    **{f"avg_pool{rank}d": _avg_pool for rank in (1, 2, 3)},
    **dict.fromkeys(("group_norm", "instance_norm"), _group_norm),
    **dict.fromkeys(
        ("lstm_cell", "gru_cell"),
        lambda step, *operands, bias: emit_call(step.operator, *operands, bias=bias),
    ),
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "batch_norm": _batch_norm,
    "attention": _attention,
    "einsum": lambda step, x, y, equation: emit_call(
        "jnp.einsum", f'"{equation}"', *filter(None, (x, y))
    ),
    "nll_loss": _nll_loss,
    "cross_entropy": lambda step, x, labels: f"-(jax.nn.log_softmax({x}) * {labels}).sum(1).mean()",
    "conv_integer2d": _integer_convolution,
    "matmul_integer": _integer_matmul,
    "quantize": _quantize,
    "dequantize": _dequantize,
}
