"""Rules for convolution, pooling and resizing."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fuzzir.errors import UnsupportedError
from fuzzir.importers.composites import image
from fuzzir.importers.composites.elementwise import apply, scaled, widened
from fuzzir.importers.composites.image import Window
from fuzzir.importers.composites.shape import fixed
from fuzzir.importers.onnx.node import Node, Rule, check_choice
from fuzzir.importers.onnx.rules.resize import resize

_Ints = Sequence[int]


def _window(sizes: _Ints, strides: _Ints, pads: _Ints, dilations: _Ints, auto_pad: str) -> Window:
    check_choice("auto_pad", auto_pad, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if min(pads, default=0) < 0 or (auto_pad != "NOTSET" and any(pads)):
        raise UnsupportedError(f"attribute pads={list(pads)} is not supported")
    rank, ones, pads = len(sizes), [1] * len(sizes), pads or [0] * 2 * len(sizes)
    return Window(sizes, strides or ones, pads[:rank], pads[rank:], dilations or ones)


def _shared(window: Window, totals: _Ints, auto_pad: str) -> Window:
    """With each axis's padding in two halves. SAME_UPPER puts the odd one at the end."""
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    before, after = (less, more) if auto_pad == "SAME_UPPER" else (more, less)
    return replace(window, before=before, after=after)


def _over(n: Node, x: str, window: Window, auto_pad: str) -> Window:
    if not auto_pad.startswith("SAME"):
        return window
    axes = zip(window.over(n.b.tensor(x)), window.strides, window.spans, strict=True)
    totals = [
        max(span - 1 - (step > 1 and (fixed(size) - 1) % step), 0) for size, step, span in axes
    ]
    return _shared(window, totals, auto_pad)


def _gaps(auto_pad: str) -> UnsupportedError:
    """The standard's padding is then negative, and runtimes disagree on what that means."""
    return UnsupportedError(f"attribute {auto_pad} with gaps between windows is not supported")


def _taps(n: Node, weight: str, kernel_shape: _Ints) -> _Ints:
    taps = tuple(map(fixed, n.shape(weight)[2:]))
    if kernel_shape and kernel_shape != taps:
        raise UnsupportedError(f"its kernel_shape is not that of {n.b.tensor(weight)}")
    return taps


def _convolution(
    n: Node,
    x: str,
    weight: str,
    bias: str | None = None,
    *,
    group: int,
    auto_pad: str,
    kernel_shape: _Ints = (),
    strides: _Ints = (),
    pads: _Ints = (),
    dilations: _Ints = (),
) -> str:
    window = _window(_taps(n, weight, kernel_shape), strides, pads, dilations, auto_pad)
    return image.convolution(n.b, x, weight, bias, _over(n, x, window, auto_pad), group)


def _transposed_convolution(
    n: Node,
    x: str,
    weight: str,
    bias: str | None = None,
    *,
    group: int,
    auto_pad: str,
    kernel_shape: _Ints = (),
    strides: _Ints = (),
    pads: _Ints = (),
    dilations: _Ints = (),
    output_padding: _Ints = (),
    output_shape: _Ints = (),
) -> str:
    window = _window(_taps(n, weight, kernel_shape), strides, pads, dilations, auto_pad)
    extra = output_padding or [0] * window.rank
    if output_shape or auto_pad.startswith("SAME"):
        totals = [
            span + more - step
            for span, more, step in zip(window.spans, extra, window.strides, strict=True)
        ]
        if output_shape:
            axes = zip(totals, n.shape(x)[2:], window.strides, output_shape, strict=True)
            totals = [total + fixed(size) * step - wanted for total, size, step, wanted in axes]
        if min(totals) < 0 and auto_pad.startswith("SAME"):
            raise _gaps(auto_pad)
        # A result that is longer than the windows reach grows at its end.
        extra = [more - min(total, 0) for more, total in zip(extra, totals, strict=True)]
        window = _shared(window, [max(total, 0) for total in totals], auto_pad)
    after = [crop - more for crop, more in zip(window.after, extra, strict=True)]
    return image.transposed_convolution(n.b, x, weight, bias, replace(window, after=after), group)


def _pool(
    kind: str,
    n: Node,
    x: str,
    *,
    kernel_shape: _Ints,
    auto_pad: str,
    strides: _Ints = (),
    pads: _Ints = (),
    dilations: _Ints = (),
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    p: int = 2,
) -> str:
    b, ceil = n.b, bool(ceil_mode)
    if ceil and auto_pad == "VALID":  # The standard's formula and its runtimes disagree.
        raise UnsupportedError("attribute ceil_mode=1 with auto_pad='VALID' is not supported")
    window = _over(n, x, _window(kernel_shape, strides, pads, dilations, auto_pad), auto_pad)
    axes = zip(window.over(b.tensor(x)), window.strides, window.spans, strict=True)
    if auto_pad.startswith("SAME") and any(
        step > span + 1 and (fixed(size) - 1) % step > span for size, step, span in axes
    ):
        raise _gaps(auto_pad)
    if kind == "max":
        return image.max_pool(b, x, window, ceil=ceil)
    if kind == "mean":
        if ceil and count_include_pad and set(window.dilation) != {1}:
            # onnx counts what a last window overhangs. Without dilation we follow torch, whose
            # exports these are, and ONNX Runtime: neither counts it.
            raise UnsupportedError(
                "attribute dilations with ceil_mode and count_include_pad is not supported"
            )
        return image.average_pool(b, x, window, ceil=ceil, count_padding=bool(count_include_pad))
    check_choice("ceil_mode", ceil_mode, 0)
    mean = image.average_pool(b, _powers(n, x, p), window, count_padding=True)
    return b.cast(apply(b, "power", scaled(b, mean, math.prod(kernel_shape)), 1 / p), n.dtype(x))


def _powers(n: Node, x: str, p: int) -> str:
    return apply(n.b, "power", n.b.op("abs", widened(n.b, x)), p)


def _global_pool(op: str, n: Node, x: str) -> str:
    return n.b.op(op, x, axes=n.axes(None, x)[2:], keepdims=True)


def _global_lp_pool(n: Node, x: str, *, p: int) -> str:
    return n.b.cast(
        apply(n.b, "power", _global_pool("sum", n, _powers(n, x, p)), 1 / p), n.dtype(x)
    )


RULES: Mapping[str, Rule] = {
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "MaxPool": functools.partial(_pool, "max"),
    "AveragePool": functools.partial(_pool, "mean"),
    "LpPool": functools.partial(_pool, "norm"),
    "GlobalMaxPool": functools.partial(_global_pool, "max"),
    "GlobalAveragePool": functools.partial(_global_pool, "mean"),
    "GlobalLpPool": _global_lp_pool,
    "Resize": resize,
}
