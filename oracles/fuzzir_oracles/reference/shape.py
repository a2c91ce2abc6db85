"""The operators that only move elements. NumPy moves both ends, and so gives the shape."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fuzzir_compiler.ir import Array
from fuzzir_oracles.bounded import Bounded, Tree
from fuzzir_oracles.contract import Contract


def _moving(move: Callable[..., Array]) -> Callable[..., Bounded]:
    return lambda contract, x, **attributes: x.moved(partial(move, **attributes))


def _reshape(x: Array, *, shape: tuple[int, ...]) -> Array:
    if min(shape, default=0) < -1:
        raise ValueError(f"cannot reshape to {shape}")
    return x.reshape(shape)


def _strided_slice(
    x: Array,
    *,
    axes: Sequence[int],
    begin: Sequence[int],
    end: Sequence[int | None],
    strides: Sequence[int],
) -> Array:
    slices = [slice(None)] * x.ndim
    for axis, *ends in zip(normalize_axis_tuple(axes, x.ndim), begin, end, strides, strict=True):
        slices[axis] = slice(*ends)
    return x[tuple(slices)]


def _split(contract: Contract, x: Bounded, *, sections: int | Sequence[int], axis: int) -> Tree:
    (axis,) = normalize_axis_tuple(axis, len(x.shape))
    if isinstance(sections, int):
        if not 0 < sections <= 1024:
            raise ValueError(f"cannot split into {sections} parts")
    elif (points := [0, *sections, x.shape[axis]]) != sorted(points):
        raise ValueError(f"cannot split size {x.shape[axis]} at {list(sections)}")
    lows = np.split(x.lo, sections, axis)
    highs = lows if x.is_exact else np.split(x.hi, sections, axis)
    return tuple(Bounded(lo, hi, x.dtype) for lo, hi in zip(lows, highs, strict=True))


def concatenate(parts: Sequence[Bounded], axis: int) -> Bounded:
    lo = np.concatenate([part.lo for part in parts], axis)
    exact = all(part.is_exact for part in parts)
    hi = lo if exact else np.concatenate([part.hi for part in parts], axis)
    return Bounded(lo, hi, parts[0].dtype)


RULES: Mapping[str, Callable[..., Tree]] = {
    "reshape": _moving(_reshape),
    "flatten": _moving(np.ravel),
    "squeeze": _moving(lambda x, axes: x.squeeze(axes)),
    "expand_dims": _moving(lambda x, axes: np.expand_dims(x, axes)),
    "permute_dims": _moving(lambda x, axes: x.transpose(axes)),
    "broadcast_to": _moving(np.broadcast_to),
    "strided_slice": _moving(_strided_slice),
    "split": _split,
    "concat": lambda contract, tensors, axis: concatenate(tensors, axis),
}
