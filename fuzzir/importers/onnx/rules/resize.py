"""Resize: the IR's `resize2d` where that reads the same places, and otherwise axis by axis."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from fuzzir.errors import UnsupportedError
from fuzzir.importers.composites.elementwise import widened
from fuzzir.importers.composites.shape import fixed
from fuzzir.importers.onnx.node import Ints, Node, check_choice
from fuzzir_compiler import ir

MAX_RESIZED = 2**16


def _half_pixel(at: ir.Array, old: int, length: float) -> ir.Array:
    return (at + 0.5) * old / length - 0.5


# Where the result's elements lie in the source. A scale may make `length` a fraction.
_PLACES: Mapping[str, Callable[[ir.Array, int, float], ir.Array]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": lambda at, old, length: _half_pixel(
        at + (length - len(at)) / 2, old, length
    ),
    "pytorch_half_pixel": lambda at, old, length: _half_pixel(at, old, length) * (len(at) > 1),
    "align_corners": lambda at, old, length: at * (old - 1) / max(length - 1, 1),
    "asymmetric": lambda at, old, length: at * old / length,
}
_NEAREST: Mapping[str, Callable[[ir.Array], ir.Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def resize(
    n: Node,
    x: str,
    roi: str | None = None,
    scales: str | None = None,
    sizes: str | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    axes: Ints | None = None,
) -> str:
    check_choice("mode", mode, "nearest", "linear")
    check_choice("coordinate_transformation_mode", coordinate_transformation_mode, *_PLACES)
    check_choice("nearest_mode", nearest_mode, *_NEAREST)
    places = {}
    for axis, length in _lengths(n, x, n.axes(axes, x), scales, sizes).items():
        old = fixed(n.shape(x)[axis])
        if not old or not 1 <= length <= MAX_RESIZED:
            raise UnsupportedError(f"resizes only to between 1 and {MAX_RESIZED}, and not from 0")
        if length % 1 and coordinate_transformation_mode == "align_corners":
            # Runtimes disagree on whether the length is rounded first.
            raise UnsupportedError("attribute align_corners with such scales is not supported")
        found = _PLACES[coordinate_transformation_mode](np.arange(math.floor(length)), old, length)
        places[axis] = np.clip(
            _NEAREST[nearest_mode](found) if mode == "nearest" else found, 0, old - 1
        )
    if _is_plain(n.b.tensor(x), places, mode):
        size = tuple(len(places[a]) if a in places else n.shape(x)[a] for a in (2, 3))
        return n.b.op("resize2d", x, size=size, method=mode)
    result = x if mode == "nearest" else widened(n.b, x)
    for axis, each in places.items():
        result = _sampled(n, result, axis, each)
    return n.b.cast(result, n.dtype(x))


def _lengths(
    n: Node, x: str, axes: tuple[int, ...], scales: str | None, sizes: str | None
) -> dict[int, float]:
    """Of the axes that change."""
    if sizes and n.shape(sizes) != (0,):
        wanted = zip(axes, n.sizes(sizes, "sizes"), strict=True)
        return {axis: fixed(size) for axis, size in wanted if size != n.shape(x)[axis]}
    if not scales or not ir.is_float(n.dtype(scales)):
        raise UnsupportedError("needs sizes, or scales that are floats")
    factors = zip(axes, n.numbers(scales, "scales"), strict=True)
    return {axis: fixed(n.shape(x)[axis]) * factor for axis, factor in factors if factor != 1}


def _is_plain(x: ir.TensorType, places: Mapping[int, ir.Array], mode: str) -> bool:
    def own(old: int, new: int) -> ir.Array:
        if mode == "nearest":
            return np.arange(new) * old // new
        return np.clip(_half_pixel(np.arange(new), old, new), 0, old - 1)

    is_image = x.rank == 4 and ir.is_float(x.dtype) and not ir.variables(*x.shape[2:])
    return is_image and all(
        axis >= 2 and np.array_equal(each, own(fixed(x.shape[axis]), len(each)))
        for axis, each in places.items()
    )


def _sampled(n: Node, x: str, axis: int, places: ir.Array) -> str:
    def taken(indices: ir.Array) -> str:
        return n.b.op("take", x, n.b.constant(indices.astype("int64")), axis=axis)

    def weighted(indices: ir.Array, shares: ir.Array) -> str:
        column = shares.astype(n.dtype(x)).reshape([-1] + [1] * (n.rank(x) - axis - 1))
        return n.b.op("multiply", taken(indices), n.b.constant(column))

    if not (shares := places % 1).any():
        return taken(places)
    if not ir.is_float(n.dtype(x)):
        raise UnsupportedError(f"linear resizing of dtype {n.dtype(x)} is not supported")
    return n.b.op("add", weighted(np.floor(places), 1 - shares), weighted(np.ceil(places), shares))
