"""Signatures of convolution, pooling and resizing. Operands are (batch, channels, *spatial)."""

from collections.abc import Callable, Sequence
from functools import partial

from fuzzir_compiler.ir.dtypes import FLOATS, NUMBERS
from fuzzir_compiler.ir.errors import DiagnosticError
from fuzzir_compiler.ir.ops.signature import BOOL, INT, INTS, Operator, one_of
from fuzzir_compiler.ir.ranges import same_size, size_max
from fuzzir_compiler.ir.symbolic import Shape, divide_exactly
from fuzzir_compiler.ir.types import TensorType


def _positions(
    x: TensorType,
    window: Shape,
    strides: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> Shape:
    """How many windows fit along each spatial axis. Padding is the same at both ends."""
    if not x.rank - 2 == len(window) == len(strides) == len(padding) == len(dilation):
        raise DiagnosticError(
            f"needs a window, stride, padding and dilation for each spatial axis of {x}"
        )
    counts = []
    for size, width, step, pad, gap in zip(
        x.shape[2:], window, strides, padding, dilation, strict=True
    ):
        if not isinstance(width, int) or min(width, step, gap) < 1 or pad < 0:
            raise DiagnosticError("the window, strides and dilation must be positive constants")
        counts.append(size_max(size + 2 * pad - gap * (width - 1) - 1 + step, 0) // step)
    return tuple(counts)


def _convolution(
    x: TensorType,
    weight: TensorType,
    *,
    groups: int,
    algorithm: str = "direct",
    **window: Sequence[int],
) -> TensorType:
    """`weight` is (filters, channels // groups, *window)."""
    spatial = _positions(x, weight.shape[2:], **window)
    if (
        groups < 1
        or not same_size(x.shape[1], weight.shape[1] * groups)
        or divide_exactly(weight.shape[0], groups) is None
    ):
        raise DiagnosticError(f"{x} and {weight} do not make {groups} groups")
    plain = weight.shape[2:], window["strides"], window["dilation"], groups
    if algorithm == "winograd" and (
        plain != ((3, 3), (1, 1), (1, 1), 1) or not _are_fixed(spatial)
    ):
        raise DiagnosticError("winograd needs a plain 3x3 window and a fixed, non-empty image")
    return TensorType((x.shape[0], weight.shape[0], *spatial), x.dtype)


def _pool(
    x: TensorType,
    *,
    window: tuple[int, ...],
    strides: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int] | None = None,
    count_padding: bool = False,
) -> TensorType:
    spatial = _positions(
        x, window, strides, padding, [1] * len(window) if dilation is None else dilation
    )
    if any(2 * pad > width for pad, width in zip(padding, window, strict=True)):
        raise DiagnosticError("the padding may be at most half the window")
    return TensorType(x.shape[:2] + spatial, x.dtype)


def _resize(x: TensorType, *, size: tuple[int, ...], method: str) -> TensorType:
    """Nearest reads element i * old // new. Linear takes pixels to be at half-integers."""
    if not x.rank - 2 == len(size) == 2 or not _are_fixed(x.shape[2:] + size):
        raise DiagnosticError(
            f"cannot resize {x} to {list(size)}: both must be fixed, and not empty"
        )
    return TensorType(x.shape[:2] + size, x.dtype)


def _are_fixed(sizes: Shape) -> bool:
    return all(isinstance(size, int) and size > 0 for size in sizes)


def _windowed(rank: int) -> list[Operator]:
    def infer(
        rule: Callable[..., TensorType], x: TensorType, *rest: TensorType, **attrs: object
    ) -> TensorType:
        if x.rank != rank + 2:
            raise DiagnosticError(f"needs rank {rank + 2}, got {x}")
        return rule(x, *rest, **attrs)

    ones = INTS.defaulting_to((1,) * rank)
    moves = {"strides": ones, "padding": INTS.defaulting_to((0,) * rank)}
    convolution = {**moves, "dilation": ones, "groups": INT.defaulting_to(1)}
    if rank == 2:
        convolution["algorithm"] = one_of("direct", "winograd")
    greatest = {"window": INTS, **moves, "dilation": ones}
    average = {"window": INTS, **moves, "count_padding": BOOL.defaulting_to(False)}
    image = partial(Operator, spatial_rank=rank)
    convolve, pool = partial(infer, _convolution), partial(infer, _pool)
    return [
        image(f"conv{rank}d", "image", ("x", "weight"), FLOATS, convolve, convolution),
        image(f"max_pool{rank}d", "image", ("x",), NUMBERS, pool, greatest, selects=True),
        image(f"avg_pool{rank}d", "image", ("x",), FLOATS, pool, average),
    ]


_RESIZE = {"size": INTS, "method": one_of("nearest", "linear")}

OPERATORS = [
    *_windowed(1),
    *_windowed(2),
    Operator("resize2d", "image", ("x",), FLOATS, _resize, _RESIZE, spatial_rank=2),
]
