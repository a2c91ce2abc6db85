"""Each operator in torch eager: an implementation that shares nothing with ours."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from fuzzir_compiler import ir


def _over(fold):
    def rule(x, axes, keepdims):
        axes = [a % x.dim() for a in (range(x.dim()) if axes is None else axes)]
        kept = [a for a in range(x.dim()) if a not in axes]
        shape = [x.shape[a] for a in kept]
        rows = x.permute(kept + axes).reshape([*shape, math.prod(x.shape[a] for a in axes)])
        result = fold(rows.float() if is_half(x) else rows).to(x.dtype)
        return (
            result.reshape([1 if a in axes else s for a, s in enumerate(x.shape)])
            if keepdims
            else result
        )

    return rule


def is_half(x):
    return x.is_floating_point() and x.element_size() == 2


def _extreme(fold, end):
    def rule(rows):
        start = ir.extremes(str(rows.dtype).removeprefix("torch."))[end]
        return fold(F.pad(rows, (1, 0)).index_fill(-1, torch.tensor(0), start), -1)

    return _over(rule)


def _layer_norm(x, weight, bias, axes, epsilon):
    last = list(range(-len(axes), 0))
    moved = x.movedim(list(axes), last)
    return F.layer_norm(moved, moved.shape[-len(axes) :], weight, bias, epsilon).movedim(
        last, list(axes)
    )


def _rms_norm(x, weight, axes, epsilon):
    last = list(range(-len(axes), 0))
    moved = x.movedim(list(axes), last)
    return F.rms_norm(moved, moved.shape[-len(axes) :], weight, epsilon).movedim(last, list(axes))


def one_by_one(rule):
    """A stride keeps torch off its vector routine, which overflows as soon as exp does."""
    return lambda x: rule(torch.stack([x, x], -1)[..., 0])


def in_float32(rule):
    """Where torch's 16-bit kernel is missing, or rounds its statistics to 16 bits."""

    def widened(*operands, **named):
        def widen(x):
            return x.float() if isinstance(x, torch.Tensor) and is_half(x) else x

        return rule(*map(widen, operands), **{k: widen(v) for k, v in named.items()}).to(
            operands[0].dtype
        )

    return widened


def _group_norm(x, weight, bias, groups, epsilon):
    weight = x.new_ones(x.shape[1]) if weight is None else weight  # Or its backward pass fails.
    return torch.group_norm(x, groups, weight, bias, epsilon) if x.numel() else x * 1


def _batch_norm(x, mean, variance, weight, bias, epsilon):
    if mean.requires_grad or not x.numel():  # torch's own has no gradient for the statistics.
        ones, along = torch.ones_like(mean), (-1, *[1] * (x.dim() - 2))
        m, v, w, b = (
            p.reshape(len(p), *along[1:])
            for p in (
                mean,
                variance,
                ones if weight is None else weight,
                0 * ones if bias is None else bias,
            )
        )
        return (x - m) * torch.rsqrt(v + epsilon) * w + b
    return torch.batch_norm(x, weight, bias, mean, variance, False, 0.0, epsilon, False)


def _convolution(x, weight, strides, padding, dilation, groups, algorithm=None):
    rule = F.conv1d if x.dim() == 3 else F.conv2d
    return rule(x, weight, None, strides, padding, dilation, groups)


def _max_pool(x, window, strides, padding, dilation):
    lowest = ir.extremes(str(x.dtype).removeprefix("torch."))[0]
    for axis, (width, step, pad, gap) in enumerate(
        zip(window, strides, padding, dilation, strict=True), 2
    ):
        edge = x.new_full((*x.shape[:axis], pad, *x.shape[axis + 1 :]), lowest)
        x = torch.cat([edge, x, edge], axis).unfold(axis, gap * (width - 1) + 1, step)[..., ::gap]
    return x.amax(list(range(-len(window), 0)))


def _avg_pool(x, window, strides, padding, count_padding):
    rule = F.avg_pool1d if x.dim() == 3 else F.avg_pool2d
    return rule(x, window, strides, padding, count_include_pad=count_padding)


def _pad(x, widths, mode, value):
    for axis, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        if mode == "constant":
            ends = [
                x.new_full((*x.shape[:axis], n, *x.shape[axis + 1 :]), value)
                for n in (before, after)
            ]
            x = torch.cat([ends[0], x, ends[1]], axis)
        elif before or after:
            places = F.pad(torch.arange(float(x.shape[axis]))[None], (before, after), mode)
            x = x.index_select(axis, places[0].long())
    return x


def _take(x, indices, axis):
    return x[(*[slice(None)] * (axis % x.dim()), indices.long())]


def _attention(query, key, value, mask, scale):
    with sdpa_kernel(SDPBackend.MATH):
        heads_first = (x.transpose(1, 2) for x in (query, key, value))
        return F.scaled_dot_product_attention(*heads_first, mask, scale=scale).transpose(1, 2)


def _strided_slice(x, axes, begin, end, strides):
    for axis, *ends in zip(axes, begin, end, strides, strict=True):
        x = x.index_select(
            axis, torch.tensor(range(x.shape[axis])[slice(*ends)], dtype=torch.int64)
        )
    return x


def _expand_dims(x, axes):
    for axis in sorted(a % (x.dim() + len(axes)) for a in axes):
        x = x.unsqueeze(axis)
    return x


_SAME_NAME = """negative abs square relu exp log sqrt rsqrt tanh sigmoid sin cos floor ceil round
isnan add subtract multiply divide maximum minimum floor_divide not_equal less less_equal greater
greater_equal logical_not logical_and logical_or logical_xor where matmul flatten expm1 log1p
tan asin acos atan sinh cosh asinh acosh atanh trunc isinf isfinite bitwise_and bitwise_or
bitwise_xor bitwise_not"""

OPERATORS = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    "equal": torch.eq,
    "floor_mod": torch.remainder,
    "trunc_divide": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
    "trunc_mod": torch.fmod,
    "left_shift": torch.bitwise_left_shift,
    "right_shift": torch.bitwise_right_shift,
    "sign": lambda x: torch.where(x != x, x, x.sign()),
    "clip": lambda x, low, high: torch.minimum(torch.maximum(x, low), high),
    "power": torch.pow,
    "log_add_exp": torch.logaddexp,
    "erf": in_float32(torch.erf),
    "sinh": one_by_one(torch.sinh),
    "cosh": one_by_one(torch.cosh),
    # Its vector routine gives +0.0 for the negative number nearest to zero.
    "log1p": lambda x: torch.log1p(x).copysign(x),
    "gelu": F.gelu,
    "silu": F.silu,
    "softplus": lambda x: F.softplus(x, threshold=50),
    "leaky_relu": lambda x, alpha: F.leaky_relu(x, alpha),
    "prelu": lambda x, alpha: torch.where(x > 0, x, x * alpha),
    "cumsum": lambda x, axis: x.cumsum(axis, dtype=x.dtype),
    "rms_norm": _rms_norm,
    "group_norm": in_float32(_group_norm),
    "instance_norm": in_float32(lambda x, **named: _group_norm(x, groups=x.shape[1], **named)),
    "batch_norm": in_float32(_batch_norm),
    "log_softmax": in_float32(lambda x, axis: x.log_softmax(axis)),
    **dict.fromkeys(("conv1d", "conv2d"), in_float32(_convolution)),
    **dict.fromkeys(("max_pool1d", "max_pool2d"), _max_pool),
    **dict.fromkeys(("avg_pool1d", "avg_pool2d"), in_float32(_avg_pool)),
    "resize2d": in_float32(
        lambda x, size, method: F.interpolate(x, size, mode=method.replace("linear", "bilinear"))
    ),
    "pad": _pad,
    "take": _take,
    "tile": lambda x, repeats: x.tile(repeats),
    "flip": lambda x, axes: x.flip(axes),
    "tril": torch.tril,
    "triu": torch.triu,
    "full": lambda shape, value, dtype: torch.full(shape, value, dtype=getattr(torch, dtype)),
    "arange": lambda start, stop, step, dtype: torch.tensor(range(start, stop, step)).to(
        getattr(torch, dtype)
    ),
    "cast": lambda x, dtype: x.to(getattr(torch, dtype)),
    "sum": _over(lambda rows: rows.sum(-1)),
    "prod": _over(lambda rows: rows.prod(-1)),
    "max": _extreme(torch.amax, 0),
    "min": _extreme(torch.amin, 1),
    "mean": _over(lambda rows: rows.mean(-1)),
    "variance": _over(lambda rows: rows.var(-1, correction=0)),
    "any": _over(lambda rows: rows.any(-1)),
    "all": _over(lambda rows: rows.all(-1)),
    "argmax": lambda x, axis, keepdims: x.argmax(axis, keepdims),
    "argmin": lambda x, axis, keepdims: x.argmin(axis, keepdims),
    "topk": lambda x, k, axis, largest: tuple(x.topk(k, axis, largest)),
    "layer_norm": _layer_norm,
    "softmax": lambda x, axis: x.softmax(axis),
    "attention": _attention,
    "reshape": lambda x, shape: x.reshape(shape),
    "squeeze": lambda x, axes: x.squeeze(axes),
    "expand_dims": _expand_dims,
    "permute_dims": lambda x, axes: x.permute(axes),
    "broadcast_to": lambda x, shape: x.broadcast_to(shape),
    "strided_slice": _strided_slice,
    "split": lambda x, sections, axis: x.tensor_split(sections, axis),
    "concat": lambda tensors, axis: torch.cat(tensors, axis),
}


def to_torch(array):
    if array.dtype == "bfloat16":
        return torch.from_numpy(array.astype("float32")).bfloat16()
    return torch.from_numpy(np.array(array))


def to_numpy(value):
    if isinstance(value, tuple):
        return tuple(map(to_numpy, value))
    if value.dtype == torch.bfloat16:
        return value.float().numpy().astype("bfloat16")
    return value.detach().numpy()


def evaluate(function, *args):
    """For a function of operators and tuples with fixed sizes."""
    values = dict(zip((param.name for param in function.params), args, strict=True))
    for binding in function.body:
        value, operands = binding.value, [values[arg] for arg in binding.value.args]
        match value:
            case ir.OpCall(op=op):
                positional, named = ir.OPERATORS[op].arguments(value, operands)
                values[binding.name] = OPERATORS[op](*positional, **named)
            case ir.MakeTuple():
                values[binding.name] = tuple(operands)
            case ir.GetItem(index=index):
                values[binding.name] = operands[0][index]
            case ir.Constant(data=data):
                values[binding.name] = to_torch(data.array())
            case ir.Alias():
                values[binding.name] = operands[0]
    return values[function.result]
