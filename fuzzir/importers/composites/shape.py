"""Sizes as tensors, and slices, pads and gathers beyond the IR's own."""

import functools
from collections.abc import Sequence

from fuzzir.errors import UnsupportedError
from fuzzir.importers.builder import ModelBuilder
from fuzzir_compiler import ir
from fuzzir_compiler.ir.ops.signature import normal_axis
from fuzzir_compiler.ir.ranges import same_size, size_max, size_min
from fuzzir_compiler.ir.symbolic import Atom

_ATOMS = {"floordiv": "floor_divide", "floormod": "floor_mod", "min": "minimum", "max": "maximum"}
# No tensor is this long, so a slice that ends here runs to the end.
_ENDLESS = 2**31 - 1


def fixed(size: ir.Index | None) -> int:
    if not isinstance(size, int):
        raise UnsupportedError(f"needs a fixed size, not {size}")
    return size


def size_tensor(b: ModelBuilder, size: ir.Index) -> str:
    """An int64 scalar. No operator reads a size, so a variable is a count of ones."""
    if isinstance(size, int):
        return b.scalar(size, "int64")

    def factor(atom: Atom) -> str:
        if atom.op == "var":
            return b.op("sum", b.op("full", shape=(ir.var(atom.text),), value=1, dtype="int64"))
        return b.op(_ATOMS[atom.op], size_tensor(b, atom.left), size_tensor(b, atom.right))

    def term(atoms: Sequence[Atom], coefficient: int) -> str:
        scale = [] if atoms and coefficient == 1 else [size_tensor(b, coefficient)]
        return functools.reduce(functools.partial(b.op, "multiply"), [*map(factor, atoms), *scale])

    return functools.reduce(functools.partial(b.op, "add"), (term(*each) for each in size.terms))


def arange(
    b: ModelBuilder, start: ir.Index, stop: ir.Index, step: int = 1, dtype: str = "int64"
) -> str:
    if (isinstance(start, int) and isinstance(stop, int)) or step == 0:
        return b.op("arange", start=start, stop=stop, step=step, dtype=dtype)
    span = size_max((stop - start) * (1 if step > 0 else -1), 0)
    steps = b.op("full", shape=((span + abs(step) - 1) // abs(step),), value=step, dtype="int64")
    return b.cast(b.op("add", b.op("cumsum", steps), size_tensor(b, start - step)), dtype)


def positions(b: ModelBuilder, size: ir.Index, axis: int, rank: int) -> str:
    """Counts from 0 along `axis`, and has size 1 along the others."""
    shape = [size if each == axis % rank else 1 for each in range(rank)]
    return b.reshape(arange(b, 0, size), shape)


def permuted(b: ModelBuilder, x: str, axes: Sequence[int]) -> str:
    is_same = list(axes) == list(range(b.tensor(x).rank))
    return x if is_same else b.op("permute_dims", x, axes=tuple(axes))


def swapped(b: ModelBuilder, x: str, first: int = -2, second: int = -1) -> str:
    axes = list(range(rank := b.tensor(x).rank))
    first, second = normal_axis(first, rank), normal_axis(second, rank)
    axes[first], axes[second] = second, first
    return permuted(b, x, axes)


def broadcast(b: ModelBuilder, x: str, shape: Sequence[ir.Index]) -> str:
    return x if b.tensor(x).shape == tuple(shape) else b.op("broadcast_to", x, shape=tuple(shape))


def sliced(
    b: ModelBuilder, x: str, axis: int, begin: ir.Index, end: ir.Index | None, step: int = 1
) -> str:
    """As Python's slices. A symbolic bound must be of a known sign."""
    size = b.tensor(x).shape[normal_axis(axis, b.tensor(x).rank)]
    if step > 0 and end is not None and ir.Ranges().proves(end - size_min(size, _ENDLESS)):
        end = None
    if isinstance(begin, int) and isinstance(end, int | None):
        if (begin, end, step) == (0, None, 1):
            return x
        return b.op("strided_slice", x, axes=(axis,), begin=(begin,), end=(end,), strides=(step,))

    def clamped(bound: ir.Index) -> ir.Index:
        if step > 0 and ir.Ranges().proves(bound):
            return size_min(bound, size)
        if step > 0 and ir.Ranges().proves(-bound - 1):
            return size_max(size + bound, 0)
        raise UnsupportedError(f"cannot slice from {begin} to {end} in steps of {step}")

    indices = arange(b, clamped(begin), size if end is None else clamped(end), step)
    return b.op("take", x, indices, axis=axis)


def padded(
    b: ModelBuilder, x: str, widths: Sequence[int], mode: str = "constant", value: float = 0
) -> str:
    """As the IR's `pad`, but a negative width crops first, and `mode` may be "wrap"."""
    added = tuple(max(width, 0) for width in widths)
    if mode == "constant" and any(added):  # So that a crop may reach into the other end's padding.
        x = b.op("pad", x, widths=added, mode=mode, value=value)
    for axis, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        x = sliced(b, x, axis, max(-before, 0), after if after < 0 else None)
        if mode == "wrap" and max(before, after) > 0:
            size = b.tensor(x).shape[axis]
            around = arange(b, -max(before, 0), size + max(after, 0))
            x = b.op("take", x, b.op("floor_mod", around, size_tensor(b, size)), axis=axis)
    if mode in ("constant", "wrap") or not any(added):
        return x
    return b.op("pad", x, widths=added, mode=mode)


def gather_along(b: ModelBuilder, x: str, indices: str, axis: int) -> str:
    """`indices` has the rank of `x`, and replaces each element's position along `axis`."""
    shape, counts = b.tensor(x).shape, b.tensor(indices).shape
    if len(shape) != len(counts):
        raise UnsupportedError(f"the indices {b.tensor(indices)} do not fit {b.tensor(x)}")
    axis = normal_axis(axis, len(shape))
    if len(shape) == 1:
        return b.op("take", x, indices)
    # Read through a table, so that an index out of range is undefined as it is for `take`.
    offsets = b.op("take", _offsets(b, shape[axis], shape, axis), indices)
    for each, count in enumerate(counts):
        if each != axis and count != 1:
            if not same_size(size_min(count, shape[each]), count):
                raise UnsupportedError(f"the indices {b.tensor(indices)} pass {b.tensor(x)}")
            along = [count if other == each else 1 for other in range(len(shape))]
            offsets = b.op("add", offsets, b.reshape(_offsets(b, count, shape, each), along))
    return b.op("take", b.op("flatten", x), offsets)


def _offsets(b: ModelBuilder, count: ir.Index, shape: ir.Shape, axis: int) -> str:
    return b.op("multiply", arange(b, 0, count), size_tensor(b, ir.product(shape[axis + 1 :])))
