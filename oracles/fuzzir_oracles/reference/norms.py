"""The norms. Each takes distances, scales them, and applies a weight and a bias."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fuzzir_compiler.ir import Array
from fuzzir_oracles.bounded import Bounded, format_of
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.numerics import arithmetic, functions
from fuzzir_oracles.numerics.flushing import after_flushes
from fuzzir_oracles.numerics.rounding import forget, widen
from fuzzir_oracles.reference.reduction import Rows, average, finished, moments, per_row, working

# A sum, a division and a difference.
_STEPS_TO_CENTRE = 3


class Standardized(NamedTuple):
    """`distances` and `variance` broadcast to the operand's shape, in the working dtype."""

    distances: Bounded
    variance: Bounded
    # The axes along which a weight runs, in its own order.
    axes: tuple[int, ...]
    # Over which the statistics were taken; None if they were given.
    rows: Rows | None = None
    is_centred: bool = True

    def scale(self, contract: Contract, epsilon: float) -> Bounded:
        if epsilon < 0:
            raise ValueError("epsilon may not be negative")
        padded = arithmetic.add(self.variance, Bounded.exactly(epsilon, self.variance.dtype))
        if not contract.subnormals:
            limits = format_of(padded.dtype)
            padded = forget(padded, padded.lo < limits.smallest_normal / limits.roundoff)
        return functions.rsqrt(contract, widen(padded, 1))


def aligned(parameter: Array, shape: Sequence[int], axes: Sequence[int]) -> Array:
    """A parameter that runs along those axes, made to broadcast to the shape."""
    if not axes or parameter.shape != tuple(shape[axis] for axis in axes):
        raise ValueError(f"shape {parameter.shape} is not that of axes {axes} of {shape}")
    sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    return parameter.transpose([axes.index(axis) for axis in sorted(axes)]).reshape(sizes)


def _by_moments(x: Bounded, rows: Rows, axes: tuple[int, ...]) -> Standardized:
    if not rows.axes:
        raise ValueError("a norm needs at least one axis")
    distances, variance = moments(rows.of(x))
    return Standardized(rows.back(distances), rows.back(per_row(variance)), axes, rows)


def _layer(x: Bounded, *, axes: Sequence[int]) -> Standardized:
    rows = Rows(x.shape, axes)
    return _by_moments(x, rows, rows.axes)


def _rms(x: Bounded, *, axes: Sequence[int]) -> Standardized:
    rows = Rows(x.shape, axes)
    if not axes:
        raise ValueError("a norm needs at least one axis")
    squares = widen(arithmetic.square(rows.of(x)), 1)
    overflowed = np.isinf(squares.lo) & np.isfinite(rows.of(x).lo)
    power = rows.back(per_row(average(forget(squares, overflowed))))
    return Standardized(x, power, rows.axes, rows, is_centred=False)


def _group(x: Bounded, *, groups: int) -> Standardized:
    batch, channels, *spatial = x.shape
    if groups < 1 or channels % groups:
        raise ValueError(f"{channels} channels do not make {groups} groups")
    view = batch, groups, channels // groups * math.prod(spatial)
    return _by_moments(x, Rows(x.shape, [2], view), (1,))


def _instance(x: Bounded) -> Standardized:
    return _by_moments(x, Rows(x.shape, range(2, len(x.shape))), (1,))


def _batch(x: Bounded, mean: Bounded, variance: Bounded) -> Standardized:
    if len(x.shape) < 2:
        raise ValueError("batch_norm needs an axis of channels")
    by_channel = partial(aligned, shape=x.shape, axes=(1,))
    # x * scale - mean * scale rounds both terms, and can overflow where the difference would not.
    terms = [widen(_only_moderate(each), 2) for each in (x, mean.moved(by_channel))]
    return Standardized(arithmetic.subtract(*terms), variance.moved(by_channel), (1,))


def _only_moderate(x: Bounded) -> Bounded:
    return forget(x, x.magnitude > math.sqrt(format_of(x.dtype).largest) / 2)


STATISTICS: Mapping[str, Callable[..., Standardized]] = {
    "layer_norm": _layer,
    "rms_norm": _rms,
    "group_norm": _group,
    "instance_norm": _instance,
    "batch_norm": _batch,
}


def _norm(
    statistics: Callable[..., Standardized],
    contract: Contract,
    *operands: Bounded,
    weight: Bounded | None,
    bias: Bounded | None = None,
    epsilon: float,
    **attributes: object,
) -> Bounded:
    standard = statistics(*(working(contract, x) for x in operands), **attributes)
    align = partial(aligned, shape=operands[0].shape, axes=standard.axes)
    scale, limits = standard.scale(contract, epsilon), format_of(standard.distances.dtype)
    distances = after_flushes(contract, standard.distances, _STEPS_TO_CENTRE * standard.is_centred)
    result, joint = widen(arithmetic.multiply(distances, scale), 1), scale.magnitude
    # Kept apart from `joint`, which in float64 underflows to zero itself.
    is_nonzero = joint > 0
    if weight is not None:
        factor = working(contract, weight).moved(align)
        result = widen(arithmetic.multiply(after_flushes(contract, result, 1), factor), 1)
        joint = joint * factor.magnitude
        is_nonzero = is_nonzero & (factor.magnitude > 0)
    # The weight may meet the scale first, and the two may meet the values and the mean apart.
    mean = np.abs(operands[0].lo - standard.distances.lo)
    mean = np.where(np.isfinite(mean), mean, 0)
    reach = np.maximum(operands[0].magnitude, np.maximum(mean, 1)) * joint
    result = forget(
        result, (reach > limits.largest / 4) | (is_nonzero & (joint < limits.smallest_normal))
    )
    if bias is not None:
        result = arithmetic.add(result, widen(working(contract, bias).moved(align), 1))
    return finished(contract, result, operands[0].dtype)


RULES: Mapping[str, Callable[..., Bounded]] = {
    name: partial(_norm, statistics) for name, statistics in STATISTICS.items()
}
