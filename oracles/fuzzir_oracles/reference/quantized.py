"""Quantisation, and the product of quantised matrices."""

import functools
from collections.abc import Callable, Mapping

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fuzzir_compiler import ir
from fuzzir_oracles.bounded import Bounded, constant, format_of
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.numerics import arithmetic
from fuzzir_oracles.numerics.flushing import maybe_flushed
from fuzzir_oracles.numerics.rounding import forget
from fuzzir_oracles.reference import network
from fuzzir_oracles.reference.attributes import INTEGER, Schemas
from fuzzir_oracles.reference.image import from_zero_point
from fuzzir_oracles.reference.norms import aligned
from fuzzir_oracles.reference.reduction import finished, working


def _along(x: Bounded, scale: Bounded, zero: Bounded, axis: int) -> tuple[Bounded, Bounded]:
    """The scale and the zero point, made to broadcast to `x`."""
    axis = normalize_axis_index(axis, len(x.shape))
    if zero.shape != scale.shape:
        raise ValueError(f"the scale {scale.shape} and the zero point {zero.shape} differ")
    if not scale.shape:
        return scale, zero
    align = functools.partial(aligned, shape=x.shape, axes=(axis,))
    return scale.moved(align), zero.moved(align)


def _quantize(
    contract: Contract, x: Bounded, scale: Bounded, zero: Bounded, *, axis: int
) -> Bounded:
    """The quotient may be taken by a reciprocal, and in the working dtype or the operands' own.

    A NaN, or a scale that is not a normal positive number, leaves the result open.
    """
    scale, zero = _along(x, scale, zero, axis)
    top, bottom = working(contract, x), working(contract, scale)
    inverse = arithmetic.divide(constant(1, top.dtype), bottom)
    if not contract.subnormals:
        inverse = maybe_flushed(inverse)
    quotients = (
        arithmetic.divide(x, scale),
        arithmetic.divide(top, bottom),
        arithmetic.multiply(top, inverse),
    )
    lo = np.rint(functools.reduce(np.minimum, (each.lo for each in quotients))) + zero.lo
    hi = np.rint(functools.reduce(np.maximum, (each.hi for each in quotients))) + zero.hi
    is_usual = (scale.lo >= format_of(scale.dtype).smallest_normal) & np.isfinite(scale.hi)
    low, high = (np.clip(np.nan_to_num(end), *ir.extremes(zero.dtype)) for end in (lo, hi))
    result = Bounded(low.astype(np.int64), high.astype(np.int64), zero.dtype)
    return forget(result, np.isnan(lo) | ~is_usual)


def _dequantize(
    contract: Contract, x: Bounded, scale: Bounded, zero: Bounded, *, axis: int
) -> Bounded:
    """The number of steps may be rounded to the scale's dtype before it is scaled."""
    scale, zero = _along(x, scale, zero, axis)
    if x.dtype != zero.dtype:
        raise ValueError(f"the zero point is {zero.dtype}, and not {x.dtype}")
    steps = arithmetic.subtract(*(arithmetic.cast(each, "int32") for each in (x, zero)))
    own, wide = (
        arithmetic.cast(arithmetic.multiply(arithmetic.cast(steps, each.dtype), each), scale.dtype)
        for each in (scale, working(contract, scale))
    )
    return finished(contract, arithmetic.either(own, wide), scale.dtype)


def _matmul_integer(
    contract: Contract, x: Bounded, y: Bounded, *, x_zero: Bounded | None, y_zero: Bounded | None
) -> Bounded:
    return network.RULES["matmul"](contract, from_zero_point(x, x_zero), from_zero_point(y, y_zero))


RULES: Mapping[str, Callable[..., Bounded]] = {
    "quantize": _quantize,
    "dequantize": _dequantize,
    "matmul_integer": _matmul_integer,
}

ATTRIBUTES: Schemas = {op: {"axis": INTEGER.or_else(-1)} for op in ("quantize", "dequantize")}
