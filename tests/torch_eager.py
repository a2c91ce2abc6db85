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


def _attention(query, key, value, scale):
    with sdpa_kernel(SDPBackend.MATH):
        heads_first = (x.transpose(1, 2) for x in (query, key, value))
        return F.scaled_dot_product_attention(*heads_first, scale=scale).transpose(1, 2)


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
greater_equal logical_not logical_and logical_or logical_xor where matmul flatten"""

OPERATORS = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    "equal": torch.eq,
    "floor_mod": torch.remainder,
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
    return torch.from_numpy(np.array(array))


def to_numpy(value):
    return tuple(map(to_numpy, value)) if isinstance(value, tuple) else value.detach().numpy()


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
