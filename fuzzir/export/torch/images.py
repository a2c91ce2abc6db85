"""Convolution, pooling and resampling as torch expressions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fuzzir.export.calls import Ints, Rule, emit_call
from fuzzir.export.program import Step
from fuzzir.export.torch.syntax import emit_sizes, from_zero_point
from fuzzir_compiler import ir


def _moves(strides: Ints, padding: Ints, dilation: Ints = (1,)) -> dict[str, object]:
    return {
        "stride": list(strides),
        "padding": list(padding) if any(padding) else None,
        "dilation": list(dilation) if max(dilation) > 1 else None,
    }


def _convolution(
    step: Step, x: str, weight: str, *, groups: int, algorithm: str = "", **moves: Ints
) -> str:
    grouped = groups if groups > 1 else None
    return emit_call(f"F.{step.operator}", x, weight, **_moves(**moves), groups=grouped)


def _transposed_convolution(
    step: Step, x: str, weight: str, *, groups: int, output_padding: Ints, **moves: Ints
) -> str:
    more = list(output_padding) if any(output_padding) else None
    grouped = groups if groups > 1 else None
    named = {**_moves(**moves), "output_padding": more, "groups": grouped}
    return emit_call(f"F.{step.operator}", x, weight, **named)


def _integer_convolution(
    step: Step, x: str, weight: str, *, x_zero: str | None, weight_zero: str | None, **named: Any
) -> str:
    """In int64, the only integers for which eager has a dilated kernel."""
    operands = from_zero_point(x, x_zero), from_zero_point(weight, weight_zero)
    plain = replace(step, operator="conv2d")
    return _convolution(plain, *(f"{each}.long()" for each in operands), **named) + ".int()"


def _max_pool(step: Step, x: str, *, window: Ints, **moves: Ints) -> str:
    if len(window) > 1 or ir.is_float(step.dtype):
        return emit_call(f"F.{step.operator}", x, list(window), **_moves(**moves))
    # The kernel for one axis takes no integers.
    flat = {key: (int(key != "padding"), *value) for key, value in moves.items()}
    return (
        emit_call("F.max_pool2d", f"{x}.unsqueeze(2)", [1, *window], **_moves(**flat))
        + ".squeeze(2)"
    )


def _avg_pool(step: Step, x: str, *, window: Ints, count_padding: bool, **moves: Ints) -> str:
    sizes = zip(step.operands[0].shape[2:], window, strict=True)
    if len(window) == 3 and not all(ir.Ranges().proves(size - width) for size, width in sizes):
        # This kernel needs the window to fit in the image without its padding.
        widths = [pad for pad in moves["padding"][::-1] for _ in range(2)]
        values = f"F.pad({x}, {widths})"
        counted = f"F.pad(torch.ones_like({x}), {widths}, value={count_padding:d})"
        sums = (
            f"F.avg_pool3d({each}.double(), {list(window)}, {list(moves['strides'])})"
            for each in (values, counted)
        )
        return f"({' / '.join(sums)}).to({x}.dtype)"
    if len(window) == 3 and step.dtype in ir.HALVES:
        wide = replace(step, dtype="float32")
        pooled = _avg_pool(
            wide, f"{x}.float()", window=window, count_padding=count_padding, **moves
        )
        return f"{pooled}.to(torch.{step.dtype})"
    counting = None if count_padding or not any(moves["padding"]) else False
    return emit_call(
        f"F.{step.operator}", x, list(window), **_moves(**moves), count_include_pad=counting
    )


def _resize(step: Step, x: str, *, size: Ints, method: str) -> str:
    mode = '"bilinear"' if method == "linear" else None
    return emit_call("F.interpolate", x, list(size), mode=mode)


def _interpolate(
    step: Step, x: str, *, size: Ints, align_corners: bool, method: str = "linear"
) -> str:
    mode = f'"{"bi" if len(size) == 2 else "tri"}{method}"'
    return emit_call("F.interpolate", x, list(size), mode=mode, align_corners=align_corners)


def _grid_sample(step: Step, *operands: str, method: str, outside: str, align_corners: bool) -> str:
    mode = method if method == "nearest" else f"bi{method}"
    return emit_call("F.grid_sample", *operands, f'"{mode}"', f'"{outside}"', align_corners)


def _affine_grid(step: Step, theta: str, *, size: Ints, align_corners: bool) -> str:
    shape = emit_sizes((step.result.shape[0], 1, *size))
    if step.dtype in ir.HALVES:  # Eager has no such kernel.
        return f"F.affine_grid({theta}.float(), {shape}, {align_corners}).to({theta}.dtype)"
    return emit_call("F.affine_grid", theta, shape, align_corners)


RULES: Mapping[str, Rule] = {
    **{f"conv{rank}d": _convolution for rank in (1, 2, 3)},
    **{f"conv_transpose{rank}d": _transposed_convolution for rank in (1, 2, 3)},
    **{f"max_pool{rank}d": _max_pool for rank in (1, 2, 3)},
    **{f"avg_pool{rank}d": _avg_pool for rank in (1, 2, 3)},
    **{f"interpolate{rank}d": _interpolate for rank in (2, 3)},
    **{f"grid_sample{rank}d": _grid_sample for rank in (2, 3)},
    "conv_integer2d": _integer_convolution,
    "affine_grid": _affine_grid,
    "resize2d": _resize,
}
