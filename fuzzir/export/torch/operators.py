"""Each operator as a torch expression.

Those on images, and those that only move elements, have their rules in files of their own.
"""

from collections.abc import Mapping
from functools import partial

from fuzzir.errors import UnsupportedError
from fuzzir.export.calls import Ints, Rule, emit_call, emit_scalar
from fuzzir.export.program import Step, Tensor
from fuzzir.export.torch import images, indexing
from fuzzir.export.torch.syntax import emit_sizes, from_zero_point, full
from fuzzir_compiler import ir


def expression(step: Step) -> str:
    """A tensor, or a sequence of them if the operator gives a tuple."""
    if step.operator not in RULES:
        raise UnsupportedError(f"torch has no {step.operator}")
    named = {k: v.name if isinstance(v, Tensor) else v for k, v in step.attributes.items()}
    return RULES[step.operator](step, *(x.name for x in step.operands), **named)


def _plain(function: str) -> Rule:
    return lambda step, *operands, **attributes: emit_call(
        function, *operands, *attributes.values()
    )


def _softplus(step: Step, x: str) -> str:
    """Above the threshold it gives x, and the default of 20 is too early for float64."""
    return emit_call("F.softplus", x, threshold=40 if step.dtype == "float64" else None)


def _prelu(step: Step, x: str, alpha: str) -> str:
    data, slopes = step.operands
    along = [axis for axis, n in enumerate(slopes.shape, data.rank - slopes.rank) if n != 1]
    if data.shape == step.result.shape and along in ([], [1]):
        return f"F.prelu({x}, {alpha}.flatten())"
    return f"torch.where({x} > 0, {x}, {x} * {alpha})"


def _kept_dtype(step: Step) -> str | None:
    """torch would widen sums and products of integers to int64."""
    is_widened = step.operator in ("sum", "prod", "cumsum", "cumprod") and ir.is_integer(step.dtype)
    return f"torch.{step.dtype}" if is_widened and step.dtype != "int64" else None


def _reduction(method: str, step: Step, x: str, *, axes: Ints | None, keepdims: bool) -> str:
    rank = step.operands[0].rank
    extra = {"dtype": _kept_dtype(step), "correction": 0 if method in ("var", "std") else None}
    if axes is None and not (keepdims and rank) and method != "logsumexp":
        return emit_call(f"{x}.{method}", **extra)
    axes = list(range(rank) if axes is None else axes)
    if not axes:  # To torch, no axes means all of them.
        return emit_call(f"{x}[..., None].{method}", -1, **extra)
    if len(axes) == 1 or method != "prod":
        dim = axes[0] if len(axes) == 1 else axes
        return emit_call(f"{x}.{method}", dim, keepdim=keepdims or None, **extra)
    last = list(range(-len(axes), 0))
    product = emit_call(f"{x}.movedim({axes}, {last}).flatten({last[0]}).prod", -1, **extra)
    return f"{product}.reshape({emit_sizes(step.result.shape)})" if keepdims else product


def _vector_norm(step: Step, x: str, *, order: str, axes: Ints | None, keepdims: bool) -> str:
    norm = partial(emit_call, "torch.linalg.vector_norm", ord=int(order[1]))
    if axes is not None and not axes:  # To torch, no axes means all of them.
        return norm(f"{x}[..., None]", dim=-1)
    return norm(x, dim=axes and list(axes), keepdim=keepdims or None)


def _sum_to(step: Step, x: str, *, shape: ir.Shape) -> str:
    total = f"{x}.sum_to_size({emit_sizes(shape)})"
    return total if ir.is_float(step.dtype) else f"{total}.to(torch.{step.dtype})"


def _trailing_norm(step: Step, x: str, *, axes: Ints, epsilon: float, **affine: str | None) -> str:
    data, last = step.operands[0], list(range(-len(axes), 0))
    norm = partial(emit_call, f"F.{step.operator}", **affine, eps=float(epsilon))
    sizes = emit_sizes(data.shape[axis] for axis in axes)
    if [axis % data.rank - data.rank for axis in axes] == last:
        return norm(x, sizes)
    return f"{norm(f'{x}.movedim({list(axes)}, {last})', sizes)}.movedim({last}, {list(axes)})"


def _channel_norm(
    function: str, step: Step, *operands: str, epsilon: float, **named: object
) -> str:
    groups = [named.pop("groups")] if "groups" in named else []
    return emit_call(function, *operands, *groups, **named, eps=float(epsilon))


def _attention(step: Step, *operands: str, mask: str | None, scale: float | None) -> str:
    heads_first = (f"{x}.transpose(1, 2)" for x in operands)
    mixed = emit_call("F.scaled_dot_product_attention", *heads_first, attn_mask=mask, scale=scale)
    return f"{mixed}.transpose(1, 2)"


def _arange(call: Step, *, start: int, stop: int, step: int, dtype: str) -> str:
    if not range(start, stop, step):
        return f"torch.arange(0, dtype=torch.{dtype})"
    is_float = ir.is_float(dtype)
    # Where the dtype cannot hold every number, torch does not say how it counts.
    least, greatest = (-128, 128) if is_float else ir.extremes(dtype)
    if all(least <= number <= greatest for number in (start, stop, step)):
        return f"torch.arange({start}, {stop}, {step}, dtype=torch.{dtype})"
    return f"torch.arange({start}, {stop}, {step}).to(torch.{dtype})"


def _eye(step: Step, *, rows: int, columns: int, diagonal: int, dtype: str) -> str:
    if not diagonal:
        return f"torch.eye({rows}, {columns}, dtype=torch.{dtype})"
    return f"{full((rows, columns), 1, dtype)}.triu({diagonal}).tril({diagonal})"


def _einsum(step: Step, x: str, *, y: str | None, equation: str) -> str:
    """torch widens a sum of integers to int64, and then refuses to multiply it by narrower ones."""
    einsum, operands = partial(emit_call, "torch.einsum", f'"{equation}"'), filter(None, (x, y))
    if ir.is_float(step.dtype):
        return einsum(*operands)
    return einsum(*(f"{each}.long()" for each in operands)) + f".to(torch.{step.dtype})"


def _nll_loss(step: Step, *operands: str, reduction: str, **named: object) -> str:
    return emit_call("F.nll_loss", *operands, **named, reduction=f'"{reduction}"')


def _cell(step: Step, x: str, *others: str, bias: str | None) -> str:
    *states, weight, recurrence = others
    state = states[0] if len(states) == 1 else f"[{', '.join(states)}]"
    return emit_call(f"torch.{step.operator}", x, state, weight, recurrence, b_ih=bias)


def _steps_along(step: Step, parameter: str) -> str:
    """A scale or a zero point, made to broadcast."""
    x, scale, _ = step.operands
    trailing = x.rank - 1 - step.attributes["axis"] % x.rank if scale.rank else 0
    return f"{parameter}[:{', None' * trailing}]" if trailing else parameter


def _quantize(step: Step, x: str, scale: str, zero: str, *, axis: int) -> str:
    steps = f"({x} / {_steps_along(step, scale)}).round().float() + {_steps_along(step, zero)}"
    least, greatest = ir.extremes(step.result.dtype)
    return f"({steps}).clamp({least}, {greatest}).to(torch.{step.result.dtype})"


def _dequantize(step: Step, x: str, scale: str, zero: str, *, axis: int) -> str:
    steps = from_zero_point(x, _steps_along(step, zero))
    return f"{steps}.to({scale}.dtype) * {_steps_along(step, scale)}"


_SAME_NAME = """abs sign square relu exp expm1 log log1p sqrt rsqrt erf sin cos tan asin acos atan
sinh cosh tanh asinh acosh atanh sigmoid floor ceil round trunc isnan isinf isfinite maximum
minimum logical_not logical_and logical_or logical_xor where softmax log_softmax argmax argmin
flatten tril triu log2 erfc lgamma atan2 outer"""
_RENAMED = {
    **{name: f"F.{name}" for name in ("gelu", "silu", "leaky_relu", "elu", "selu", "mish")},
    **{name: f"F.{name}" for name in ("pixel_shuffle", "cross_entropy", "adaptive_max_pool2d")},
    **{f"adaptive_avg_pool{rank}d": f"F.adaptive_avg_pool{rank}d" for rank in (1, 2, 3)},
    "hard_sigmoid": "F.hardsigmoid",
    "hard_swish": "F.hardswish",
    "log_add_exp": "torch.logaddexp",
    "clip": "torch.clamp",
    "trunc_mod": "torch.fmod",
    "power": "torch.pow",
    "left_shift": "torch.bitwise_left_shift",
    "right_shift": "torch.bitwise_right_shift",
}
_FORMS = {
    "negative": "-{}",
    "bitwise_not": "~{}",
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "matmul": "{} @ {}",
    "floor_divide": "{} // {}",
    "floor_mod": "{} % {}",
    "trunc_divide": 'torch.div({}, {}, rounding_mode="trunc")',
    "bitwise_and": "{} & {}",
    "bitwise_or": "{} | {}",
    "bitwise_xor": "{} ^ {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "cast": "{}.to(torch.{dtype})",
    "squeeze": "{}.squeeze({axes})",
    "permute_dims": "{}.permute({axes})",
    "flip": "{}.flip({axes})",
    "tile": "{}.repeat({repeats})",
    "topk": "{}.topk({k}, {axis}, {largest})",
    "gelu_tanh": 'F.gelu({}, approximate="tanh")',
    "multiply_add": "torch.addcmul({2}, {0}, {1})",
    "integer_power": "{}.pow({exponent})",
    "sort": "{}.sort({axis}, {descending}).values",
    "argsort": "{}.argsort({axis}, {descending})",
    "median": "{}.median({axis}, {keepdims}).values",
    "cummax": "{}.cummax({axis}).values",
    "log_cum_sum_exp": "{}.logcumsumexp({axis})",
    "bucketize": "torch.bucketize({}, {}, right={right})",
    "roll": "{}.roll({shift}, {axis})",
    "repeat": "{}.repeat_interleave({repeats}, {axis})",
    "meshgrid": 'torch.meshgrid({}, {}, indexing="ij")',
    "shape_of": "torch.tensor({}.shape, dtype=torch.int64)",
    "count_elements": "torch.full([], {}.numel())",
    "bitcast": "{}.view(torch.{dtype})",
    "slice_scatter": "{}.slice_scatter({}, {axis}, {begin}, {end}, {stride})",
    "embedding_bag": 'F.embedding_bag({1}, {0}, mode="{reduction}")',
    "hamming_window": "torch.hamming_window({size}, {periodic}, dtype=torch.{dtype})",
}
_METHODS = {"max": "amax", "min": "amin", "variance": "var"}


def _form(step: Step, *operands: str, **attributes: object) -> str:
    return _FORMS[step.operator].format(*operands, **attributes)


RULES: Mapping[str, Rule] = {
    **images.RULES,
    **indexing.RULES,
    **{name: _plain(f"torch.{name}") for name in _SAME_NAME.split()},
    **{name: _plain(function) for name, function in _RENAMED.items()},
    **dict.fromkeys(_FORMS, _form),
    "softplus": _softplus,
    "prelu": _prelu,
    **{
        name: partial(_reduction, _METHODS.get(name, name))
        for name in ("sum", "prod", "max", "min", "mean", "variance", "any", "all", "std")
    },
    "log_sum_exp": partial(_reduction, "logsumexp"),
    "vector_norm": _vector_norm,
    "sum_to": _sum_to,
    **dict.fromkeys(
        ("cumsum", "cumprod"),
        lambda step, x, axis: emit_call(f"{x}.{step.operator}", axis, dtype=_kept_dtype(step)),
    ),
    **dict.fromkeys(("layer_norm", "rms_norm"), _trailing_norm),
    # F.group_norm is this, after a check that is meant for training.
    "group_norm": partial(_channel_norm, "torch.group_norm"),
    "instance_norm": partial(_channel_norm, "F.instance_norm"),
    "batch_norm": partial(_channel_norm, "F.batch_norm"),
    "attention": _attention,
    "einsum": _einsum,
    "nll_loss": _nll_loss,
    **dict.fromkeys(("lstm_cell", "gru_cell"), _cell),
    "quantize": _quantize,
    "dequantize": _dequantize,
    "matmul_integer": lambda step, x, y, x_zero, y_zero: (
        f"{from_zero_point(x, x_zero)} @ {from_zero_point(y, y_zero)}"
    ),
    "full": lambda step, **attributes: full(**attributes),
    "arange": _arange,
    "eye": _eye,
    "full_like": lambda step, x, value: f"torch.full_like({x}, {emit_scalar(value, step.dtype)})",
}
