"""Convolution, pooling and upsampling. torch lets the batch axis be left out."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from fuzzir.errors import UnsupportedError
from fuzzir.importers.composites import image
from fuzzir.importers.composites.image import Window
from fuzzir.importers.composites.shape import broadcast, fixed
from fuzzir.importers.torch.call import Call, Rule
from fuzzir_compiler import ir

_RANKS = (1, 2, 3)


def _each(values: Sequence[ir.Index], rank: int) -> list[int]:
    """One value may stand for all the axes."""
    return list(map(fixed, values)) * (rank if len(values) == 1 else 1)


def _batched(c: Call, x: str, rank: int, operation: Callable[[str], str]) -> str:
    if c.rank(x) == rank + 2:
        return operation(x)
    return c.op("squeeze", operation(c.op("expand_dims", x, axes=(0,))), axes=(0,))


def _convolution(*, is_transposed: bool) -> Rule:
    def rule(
        c: Call,
        x: str,
        weight: str,
        bias: str | None,
        stride: Sequence[int],
        padding: Sequence[int] | str,
        dilation: Sequence[int],
        groups: int,
        transposed: bool = is_transposed,
        output_padding: Sequence[int] = (0,),
    ) -> str:
        sizes = list(map(fixed, c.shape(weight)[2:]))
        rank = len(sizes)
        gaps = _each(dilation, rank)
        if isinstance(padding, str):
            totals = [(padding == "same") * g * (n - 1) for g, n in zip(gaps, sizes, strict=True)]
            before, after = [n // 2 for n in totals], [n - n // 2 for n in totals]
        else:
            before, extra = _each(padding, rank), _each(output_padding, rank)
            after = [pad - more * transposed for pad, more in zip(before, extra, strict=True)]
        window = Window(sizes, _each(stride, rank), before, after, gaps)
        convolve = image.transposed_convolution if transposed else image.convolution
        return _batched(c, x, rank, lambda x: convolve(c.builder, x, weight, bias, window, groups))

    return rule


def _pool(op: str, rank: int) -> Rule:
    def rule(
        c: Call,
        x: str,
        kernel_size: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        ceil_mode: bool,
        dilation: Sequence[int] = (1,),
        count_include_pad: bool = False,
    ) -> str:
        fields = (kernel_size, stride or kernel_size, padding, padding, dilation)
        window = Window(*(_each(field, rank) for field in fields))

        def pooled(x: str) -> str:
            if op == "max":
                return image.max_pool(c.builder, x, window, ceil=ceil_mode)
            return image.average_pool(
                c.builder, x, window, ceil=ceil_mode, count_padding=count_include_pad
            )

        return _batched(c, x, rank, pooled)

    return rule


def _adaptive(op: str, rank: int) -> Rule:
    return lambda c, x, output_size: image.adaptive_pool(c.builder, x, _each(output_size, rank), op)


def _nearest(
    c: Call, x: str, output_size: Sequence[ir.Index] | None, scale_factors: Sequence[float] | None
) -> str:
    shape, scales = c.shape(x), scale_factors or [0.0] * (c.rank(x) - 2)
    if scale_factors and ir.variables(*shape[2:]) and all(map(_repeats_evenly, scales)):
        for axis, scale in enumerate(scales, 2):
            x = _stretched(c, x, axis, int(scale))
        return x
    olds, news = _each(shape[2:], 1), _each(c.result_shape()[2:], 1)
    sources = [_nearest_sources(*axis) for axis in zip(olds, news, scales, strict=True)]
    exact = [[i * old // new for i in range(new)] for old, new in zip(olds, news, strict=True)]
    if len(news) == 2 and sources == exact and ir.is_float(c.dtype):
        return c.op("resize2d", x, size=tuple(news), method="nearest")
    for axis, positions in enumerate(sources, 2):
        x = c.op("take", x, c.positions(positions), axis=axis)
    return x


def _repeats_evenly(scale: float) -> bool:
    """In float32, 41 steps of 1/41 fall short of 1, so torch repeats the first element 42 times."""
    return scale % 1 == 0 and bool(np.float32(scale) * np.float32(1 / scale) >= 1)


def _stretched(c: Call, x: str, axis: int, times: int) -> str:
    before, (size, *after) = c.shape(x)[:axis], c.shape(x)[axis:]
    x = c.op("expand_dims", x, axes=(axis + 1,))
    x = broadcast(c.builder, x, [*before, size, times, *after])
    return c.builder.reshape(x, [*before, size * times, *after])


def _nearest_sources(old: int, new: int, scale: float) -> list[int]:
    """torch steps by the factor where it has one, and in float32."""
    step = np.float32(1 / scale) if scale else np.float32(old) / np.float32(new)
    sources = [min(math.floor(np.float32(i) * step), old - 1) for i in range(new)]
    if new in (old, 2 * old) and sources != [i * old // new for i in range(new)]:
        raise UnsupportedError(f"torch's kernels differ on scaling {old} by {scale}; give the size")
    return sources


def _linear(
    c: Call,
    x: str,
    output_size: Sequence[ir.Index] | None,
    align_corners: bool,
    scale_factors: Sequence[float] | None,
) -> str:
    if not ir.is_float(c.dtype):
        raise UnsupportedError(f"cannot interpolate {c.dtype}")
    olds, news = _each(c.shape(x)[2:], 1), _each(c.result_shape()[2:], 1)
    axes = list(zip(olds, news, scale_factors or [0.0] * len(news), strict=True))
    if len(news) == 2 and not align_corners and all(s in (0, new / old) for old, new, s in axes):
        return c.op("resize2d", x, size=tuple(news), method="linear")
    x = c.as_(x, c.wide)
    for axis, (old, new, scale) in enumerate(axes, 2):
        if old == new:
            continue
        centres = (np.arange(new) + 0.5) / (scale or new / old) - 0.5
        places = np.linspace(0, old - 1, new) if align_corners else centres.clip(0, old - 1)
        ends = (np.floor(places), np.minimum(np.floor(places) + 1, old - 1))
        share = (places - ends[0]).reshape(-1, *[1] * (c.rank(x) - axis - 1))
        low, high = (c.op("take", x, c.positions(end.tolist()), axis=axis) for end in ends)
        near, far = (c.builder.constant(each.astype(c.wide)) for each in (1 - share, share))
        x = c.op("add", c.op("multiply", low, near), c.op("multiply", high, far))
    return c.as_(x)


RULES: Mapping[str, Rule] = {
    "convolution": _convolution(is_transposed=False),
    **{f"conv{rank}d": _convolution(is_transposed=False) for rank in _RANKS},
    **{f"conv_transpose{rank}d": _convolution(is_transposed=True) for rank in _RANKS},
    **{f"max_pool{rank}d": _pool("max", rank) for rank in _RANKS},
    **{f"max_pool{rank}d_with_indices": _pool("max", rank) for rank in (2, 3)},
    **{f"avg_pool{rank}d": _pool("mean", rank) for rank in _RANKS},
    **{f"adaptive_avg_pool{rank}d": _adaptive("mean", rank) for rank in _RANKS},
    **{f"_adaptive_avg_pool{rank}d": _adaptive("mean", rank) for rank in (2, 3)},
    **{f"adaptive_max_pool{rank}d": _adaptive("max", rank) for rank in _RANKS},
    **{f"upsample_nearest{rank}d.vec": _nearest for rank in _RANKS},
    **{f"upsample_{name}.vec": _linear for name in ("linear1d", "bilinear2d", "trilinear3d")},
}
