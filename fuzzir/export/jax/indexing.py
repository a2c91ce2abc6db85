"""The operators that rearrange, gather or scatter elements, as JAX expressions."""

from collections.abc import Mapping, Sequence

from fuzzir.export.calls import Ints, Rule, emit_scalar
from fuzzir.export.program import Step

_UPDATES = {"none": "set", "add": "add", "multiply": "multiply", "maximum": "max", "minimum": "min"}


def _subscript(places: Mapping[int, str]) -> str:
    parts = (places.get(axis, ":") for axis in range(max(places, default=-1) + 1))
    return f"[{', '.join(parts) or '...'}]"


def _strided_slice(
    step: Step, x: str, *, axes: Ints, begin: Ints, end: Sequence[int | None], strides: Ints
) -> str:
    places = {
        axis % step.result.rank: f"{first}:{'' if last is None else last}:{stride}"
        for axis, first, last, stride in zip(axes, begin, end, strides, strict=True)
    }
    return x + _subscript(places)


def _split(step: Step, x: str, *, sections: int | Ints, axis: int) -> str:
    points = sections if isinstance(sections, int) else list(sections)
    return f"tuple(jnp.split({x}, {points}, {axis}))"


def _pad(step: Step, x: str, *, widths: Ints, mode: str, value: float) -> str:
    ends = list(zip(widths[::2], widths[1::2], strict=True))
    if mode == "constant" or not any(widths):
        fill = f"np.array({emit_scalar(value, step.dtype)}, jnp.{step.dtype})"
        return f"lax.pad({x}, {fill}, {[(*pair, 0) for pair in ends]})"
    return f'jnp.pad({x}, {ends}, "{"edge" if mode == "replicate" else mode}")'


def _pixel_shuffle(step: Step, x: str, *, factor: int) -> str:
    batch, _, height, width = step.operands[0].shape
    apart = batch, step.result.shape[1], factor, factor, height, width
    return f"{x}.reshape({apart}).transpose(0, 1, 4, 2, 5, 3).reshape({step.result.shape})"


def _pack_blocks(step: Step, x: str, *, block: int, axis: int) -> str:
    shape = step.operands[0].shape
    axis %= len(shape)
    count = step.result.shape[axis]
    ends = [(0, count * block - size if n == axis else 0) for n, size in enumerate(shape)]
    apart = *shape[:axis], count, block, *shape[axis + 1 :]
    return f"jnp.moveaxis(jnp.pad({x}, {ends}).reshape({apart}), {axis + 1}, -1)"


def _gather_elements(step: Step, x: str, indices: str, *, axis: int) -> str:
    """The other axes must be as long as those of the indices."""
    data, positions = step.operands
    sizes = enumerate(zip(data.shape, positions.shape, strict=True))
    cuts = {n: f":{new}" for n, (old, new) in sizes if old != new and n != axis % data.rank}
    return f"jnp.take_along_axis({x}{_subscript(cuts) if cuts else ''}, {indices}, {axis})"


def _own_positions(shape: Sequence[object], count: int) -> list[str]:
    """For each of the first axes, its positions, made to broadcast to that shape."""
    rank = len(shape)
    return [f"jnp.arange({shape[n]})[:{', None' * (rank - n - 1)}]" for n in range(count)]


def _points(step: Step, indices: str, batch_dims: int = 0) -> str:
    """An index array for each batch axis, and for each axis that the points name."""
    *rows, depth = step.operands[1].shape
    assert isinstance(depth, int)
    named = (f"{indices}[..., {n}]" for n in range(depth))
    return ", ".join([*_own_positions(rows, batch_dims), *named])


def _scatter_elements(
    step: Step, x: str, indices: str, updates: str, *, axis: int, reduction: str
) -> str:
    places = _own_positions(step.operands[1].shape, step.result.rank)
    places[axis] = indices
    return f"{x}.at[{', '.join(places)}].{_UPDATES[reduction]}({updates})"


def _index_put(
    step: Step, x: str, updates: str, first: str, *, accumulate: bool, **others: str | None
) -> str:
    indices = ", ".join([first, *filter(None, others.values())])
    return f"{x}.at[{indices}].{'add' if accumulate else 'set'}({updates})"


def _slice_scatter(
    step: Step, x: str, updates: str, *, axis: int, begin: int, end: int, stride: int
) -> str:
    place = _subscript({axis % step.result.rank: f"{begin}:{end}:{stride}"})
    return f"{x}.at{place}.set({updates})"


def _reverse_sequence(step: Step, x: str, lengths: str, *, batch_first: bool) -> str:
    axis = int(batch_first)
    times, ends = f"jnp.arange({step.result.shape[axis]})", lengths
    times, ends = (times, f"{ends}[:, None]") if batch_first else (f"{times}[:, None]", ends)
    sources = f"jnp.where({times} < {ends}, {ends} - 1 - {times}, {times})"
    return f"jnp.take_along_axis({x}, {sources}[...{', None' * (step.result.rank - 2)}], {axis})"


def _nearest(step: Step, x: str, *, size: Ints, method: str) -> str:
    """jax.image.resize takes the pixel nearest to a centre, and the IR the one at a corner."""
    sizes = zip(step.operands[0].shape[2:], size, strict=True)
    rows, columns = (f"jnp.arange({new}) * {old} // {new}" for old, new in sizes)
    return f"{x}[:, :, {rows}][..., {columns}]"


RULES: Mapping[str, Rule] = {
    "reshape": lambda step, x, shape: f"{x}.reshape({step.result.shape})",
    "flatten": lambda step, x: f"{x}.ravel()",
    "squeeze": lambda step, x, axes: f"{x}.squeeze({tuple(axes)})",
    "expand_dims": lambda step, x, axes: f"jnp.expand_dims({x}, {tuple(axes)})",
    "permute_dims": lambda step, x, axes: f"{x}.transpose({tuple(axes)})",
    "broadcast_to": lambda step, x, shape: f"jnp.broadcast_to({x}, {shape})",
    "flip": lambda step, x, axes: f"jnp.flip({x}, {tuple(axes)})",
    "tile": lambda step, x, repeats: f"jnp.tile({x}, {tuple(repeats)})",
    "roll": lambda step, x, shift, axis: f"jnp.roll({x}, {shift}, {axis})",
    "repeat": lambda step, x, repeats, axis: f"jnp.repeat({x}, {repeats}, {axis})",
    "meshgrid": lambda step, x, y: f'tuple(jnp.meshgrid({x}, {y}, indexing="ij"))',
    "concat": lambda step, *parts, axis: f"jnp.concatenate([{', '.join(parts)}], {axis})",
    "stack": lambda step, *parts, axis: f"jnp.stack([{', '.join(parts)}], {axis})",
    "take": lambda step, x, indices, axis: f"jnp.take({x}, {indices}, {axis})",
    "strided_slice": _strided_slice,
    "split": _split,
    "pad": _pad,
    "pixel_shuffle": _pixel_shuffle,
    "pack_blocks": _pack_blocks,
    "resize2d": _nearest,
    "gather_elements": _gather_elements,
    "gather_nd": lambda step, x, indices, batch_dims: f"{x}[{_points(step, indices, batch_dims)}]",
    "index_tensor": lambda step, x, *first, **others: (
        f"{x}[{', '.join([*first, *filter(None, others.values())])}]"
    ),
    "scatter_elements": _scatter_elements,
    "scatter_nd": lambda step, x, indices, updates, reduction: (
        f"{x}.at[{_points(step, indices)}].{_UPDATES[reduction]}({updates})"
    ),
    "index_put": _index_put,
    "slice_scatter": _slice_scatter,
    "dynamic_slice": lambda step, x, starts, sizes: (
        f"lax.dynamic_slice({x}, {starts}, {tuple(sizes)})"
    ),
    "reverse_sequence": _reverse_sequence,
    "one_hot": lambda step, indices, depth, axis, dtype: (
        f"jax.nn.one_hot({indices}, {depth}, dtype=jnp.{dtype}, axis={axis})"
    ),
    "embedding_bag": lambda step, x, indices, reduction: f"{x}[{indices}].{reduction}(1)",
}
