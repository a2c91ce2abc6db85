"""Each operator as a torch expression.

A rule takes the step, its operands' names by position, and its attributes by keyword.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from fuzzir.errors import UnsupportedError
from fuzzir.export.program import Step, Tensor
from fuzzir_compiler import ir

_Rule = Callable[..., str]
_Ints = Sequence[int]


def expression(step: Step) -> str:
    """A tensor, or a sequence of them if the operator gives a tuple."""
    if step.operator not in RULES:
        raise UnsupportedError(f"torch has no {step.operator}")
    named = {k: v.name if isinstance(v, Tensor) else v for k, v in step.attributes.items()}
    return RULES[step.operator](step, *(x.name for x in step.operands), **named)


def emit_sizes(sizes: Iterable[ir.Index]) -> str:
    return str(list(sizes)).replace("min(", "torch.sym_min(").replace("max(", "torch.sym_max(")


def emit_scalar(value: float, dtype: str) -> str:
    """Rounded first, since torch refuses a number that overflows the dtype."""
    with np.errstate(over="ignore"):
        return repr(np.array(float(value) if ir.is_float(dtype) else value).astype(dtype).item())


def _call(function: str, *args: object, **keywords: object) -> str:
    """Keywords that are None are left out."""
    named = (f"{key}={value}" for key, value in keywords.items() if value is not None)
    return f"{function}({', '.join([*map(str, args), *named])})"


def _plain(function: str) -> _Rule:
    return lambda step, *operands, **attributes: _call(function, *operands, *attributes.values())


def _index(x: str, places: Mapping[int, str]) -> str:
    parts = ", ".join(places.get(axis, ":") for axis in range(max(places, default=-1) + 1))
    return f"{x}[{parts}]" if places else x


def _softplus(step: Step, x: str) -> str:
    """Above the threshold it gives x, and the default of 20 is too early for float64."""
    return _call("F.softplus", x, threshold=40 if step.dtype == "float64" else None)


def _prelu(step: Step, x: str, alpha: str) -> str:
    data, slopes = step.operands
    along = [axis for axis, n in enumerate(slopes.shape, data.rank - slopes.rank) if n != 1]
    if data.shape == step.result.shape and along in ([], [1]):
        return f"F.prelu({x}, {alpha}.flatten())"
    return f"torch.where({x} > 0, {x}, {x} * {alpha})"


def _kept_dtype(step: Step) -> str | None:
    """torch would widen sums and products of integers to int64."""
    is_widened = step.operator in ("sum", "prod", "cumsum") and ir.is_integer(step.dtype)
    return f"torch.{step.dtype}" if is_widened and step.dtype != "int64" else None


def _reduction(method: str, step: Step, x: str, *, axes: _Ints | None, keepdims: bool) -> str:
    rank = step.operands[0].rank
    extra = {"dtype": _kept_dtype(step), "correction": 0 if method == "var" else None}
    if axes is None and not (keepdims and rank):
        return _call(f"{x}.{method}", **extra)
    axes = list(range(rank) if axes is None else axes)
    if not axes:  # To torch, no axes means all of them.
        return _call(f"{x}[..., None].{method}", -1, **extra)
    if len(axes) == 1 or method != "prod":
        dim = axes[0] if len(axes) == 1 else axes
        return _call(f"{x}.{method}", dim, keepdim=keepdims or None, **extra)
    last = list(range(-len(axes), 0))
    product = _call(f"{x}.movedim({axes}, {last}).flatten({last[0]}).prod", -1, **extra)
    return f"{product}.reshape({emit_sizes(step.result.shape)})" if keepdims else product


def _trailing_norm(step: Step, x: str, *, axes: _Ints, epsilon: float, **affine: str | None) -> str:
    data, last = step.operands[0], list(range(-len(axes), 0))
    norm = partial(_call, f"F.{step.operator}", **affine, eps=float(epsilon))
    sizes = emit_sizes(data.shape[axis] for axis in axes)
    if [axis % data.rank - data.rank for axis in axes] == last:
        return norm(x, sizes)
    return f"{norm(f'{x}.movedim({list(axes)}, {last})', sizes)}.movedim({last}, {list(axes)})"


def _channel_norm(
    function: str, step: Step, *operands: str, epsilon: float, **named: object
) -> str:
    groups = [named.pop("groups")] if "groups" in named else []
    return _call(function, *operands, *groups, **named, eps=float(epsilon))


def _attention(step: Step, *operands: str, mask: str | None, scale: float | None) -> str:
    heads_first = (f"{x}.transpose(1, 2)" for x in operands)
    mixed = _call("F.scaled_dot_product_attention", *heads_first, attn_mask=mask, scale=scale)
    return f"{mixed}.transpose(1, 2)"


def _moves(strides: _Ints, padding: _Ints, dilation: _Ints = (1,)) -> dict[str, object]:
    return {
        "stride": list(strides),
        "padding": list(padding) if any(padding) else None,
        "dilation": list(dilation) if max(dilation) > 1 else None,
    }


def _convolution(
    step: Step, x: str, weight: str, *, groups: int, algorithm: str = "", **moves: _Ints
) -> str:
    grouped = groups if groups > 1 else None
    return _call(f"F.{step.operator}", x, weight, **_moves(**moves), groups=grouped)


def _max_pool(step: Step, x: str, *, window: _Ints, **moves: _Ints) -> str:
    if len(window) == 2 or ir.is_float(step.dtype):
        return _call(f"F.{step.operator}", x, list(window), **_moves(**moves))
    # Only the kernel for two axes takes integers.
    flat = {key: (int(key != "padding"), *value) for key, value in moves.items()}
    return (
        _call("F.max_pool2d", f"{x}.unsqueeze(2)", [1, *window], **_moves(**flat)) + ".squeeze(2)"
    )


def _avg_pool(step: Step, x: str, *, window: _Ints, count_padding: bool, **moves: _Ints) -> str:
    counting = None if count_padding or not any(moves["padding"]) else False
    return _call(
        f"F.{step.operator}", x, list(window), **_moves(**moves), count_include_pad=counting
    )


def _resize(step: Step, x: str, *, size: _Ints, method: str) -> str:
    mode = '"bilinear"' if method == "linear" else None
    return _call("F.interpolate", x, list(size), mode=mode)


def _expand_dims(step: Step, x: str, *, axes: _Ints) -> str:
    return x + "".join(f".unsqueeze({a})" for a in sorted(a % step.result.rank for a in axes))


def _strided_slice(
    step: Step, x: str, *, axes: _Ints, begin: _Ints, end: Sequence[int | None], strides: _Ints
) -> str:
    """torch has no negative strides, so those axes are flipped first."""
    places, flipped = {}, []
    for axis, first, last, stride in zip(axes, begin, end, strides, strict=True):
        if stride < 0:
            flipped.append(axis)
            first, last, stride = ~first, None if last is None else ~last, -stride
        ends = f"{first or ''}:{'' if last is None else last}"
        places[axis % step.result.rank] = ends if stride == 1 else f"{ends}:{stride}"
    return _index(f"{x}.flip({flipped})" if flipped else x, places)


def _split(step: Step, x: str, *, sections: int | _Ints, axis: int) -> str:
    if isinstance(sections, int):
        return f"{x}.chunk({sections}, {axis})"
    points = [0, *sections, step.operands[0].shape[axis]]
    return f"{x}.split({emit_sizes(end - start for start, end in pairwise(points))}, {axis})"


def _pad(step: Step, x: str, *, widths: _Ints, mode: str, value: float) -> str:
    rank, ends = step.result.rank, list(zip(widths[::2], widths[1::2], strict=True))
    padded = [axis for axis in range(rank) if any(ends[axis])]
    count = rank - min(padded, default=rank)

    def last(count: int) -> list[int]:
        return [width for pair in ends[::-1][:count] for width in pair]

    if mode == "constant" or not padded:
        fill = emit_scalar(value, step.dtype)
        if float(value) != value:  # F.pad takes the value as a float.
            return f"torch.constant_pad_nd({x}, {last(count)}, {fill})"
        return f"F.pad({x}, {last(count)}, value={fill})"
    # These modes pad up to three last axes, after one or two others.
    count = max(count, rank - 2)
    if count <= 3 and step.dtype != "bool":
        before, after = ("[None]", "[0]") if count == rank else ("", "")
        return f'F.pad({x}{before}, {last(count)}, "{mode}"){after}'
    for axis in padded:
        places = f"torch.arange({step.operands[0].name}.shape[{axis}])[None]"
        x += f'.index_select({axis}, F.pad({places}, {list(ends[axis])}, "{mode}")[0])'
    return x


def _take(step: Step, x: str, indices: str, *, axis: int) -> str:
    axis %= step.operands[0].rank
    if step.operands[1].rank:
        return _index(x, {axis: indices})
    # An index of rank 0 would be read into a Python integer.
    return f"{_index(x, {axis: f'{indices}[None]'})}.squeeze({axis})"


def full(shape: ir.Shape, value: float, dtype: str) -> str:
    return f"torch.full({emit_sizes(shape)}, {emit_scalar(value, dtype)}, dtype=torch.{dtype})"


def _arange(call: Step, *, start: int, stop: int, step: int, dtype: str) -> str:
    if not range(start, stop, step):
        return f"torch.arange(0, dtype=torch.{dtype})"
    is_float = ir.is_float(dtype)
    # Where the dtype cannot hold every number, torch does not say how it counts.
    least, greatest = (-128, 128) if is_float else ir.extremes(dtype)
    if all(least <= number <= greatest for number in (start, stop, step)):
        return f"torch.arange({start}, {stop}, {step}, dtype=torch.{dtype})"
    return f"torch.arange({start}, {stop}, {step}).to(torch.{dtype})"


_SAME_NAME = """abs sign square relu exp expm1 log log1p sqrt rsqrt erf sin cos tan asin acos atan
sinh cosh tanh asinh acosh atanh sigmoid floor ceil round trunc isnan isinf isfinite maximum
minimum logical_not logical_and logical_or logical_xor where softmax log_softmax argmax argmin
flatten tril triu"""
_RENAMED = {
    **{name: f"F.{name}" for name in ("gelu", "silu", "leaky_relu")},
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
}
_METHODS = {"max": "amax", "min": "amin", "variance": "var"}


def _form(step: Step, *operands: str, **attributes: object) -> str:
    return _FORMS[step.operator].format(*operands, **attributes)


RULES: Mapping[str, _Rule] = {
    **{name: _plain(f"torch.{name}") for name in _SAME_NAME.split()},
    **{name: _plain(function) for name, function in _RENAMED.items()},
    **dict.fromkeys(_FORMS, _form),
    "softplus": _softplus,
    "prelu": _prelu,
    **{
        name: partial(_reduction, _METHODS.get(name, name))
        for name in ("sum", "prod", "max", "min", "mean", "variance", "any", "all")
    },
    "cumsum": lambda step, x, axis: _call(f"{x}.cumsum", axis, dtype=_kept_dtype(step)),
    **dict.fromkeys(("layer_norm", "rms_norm"), _trailing_norm),
    # F.group_norm is this, after a check that is meant for training.
    "group_norm": partial(_channel_norm, "torch.group_norm"),
    "instance_norm": partial(_channel_norm, "F.instance_norm"),
    "batch_norm": partial(_channel_norm, "F.batch_norm"),
    "attention": _attention,
    **dict.fromkeys(("conv1d", "conv2d"), _convolution),
    **dict.fromkeys(("max_pool1d", "max_pool2d"), _max_pool),
    **dict.fromkeys(("avg_pool1d", "avg_pool2d"), _avg_pool),
    "resize2d": _resize,
    "reshape": lambda step, x, shape: f"{x}.reshape({emit_sizes(step.result.shape)})",
    "broadcast_to": lambda step, x, shape: f"{x}.expand({emit_sizes(shape)})",
    "expand_dims": _expand_dims,
    "strided_slice": _strided_slice,
    "split": _split,
    "concat": lambda step, *parts, axis: f"torch.cat([{', '.join(parts)}], {axis})",
    "pad": _pad,
    "take": _take,
    "full": lambda step, **attributes: full(**attributes),
    "arange": _arange,
}
