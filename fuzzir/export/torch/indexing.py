"""The operators that rearrange, gather or scatter elements, as torch expressions."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from fuzzir.export.calls import Ints, Rule, emit_scalar
from fuzzir.export.program import Step
from fuzzir.export.torch.syntax import emit_sizes

_FOLDS = {"add": "sum", "multiply": "prod", "maximum": "amax", "minimum": "amin"}


def _index(x: str, places: Mapping[int, str]) -> str:
    parts = ", ".join(places.get(axis, ":") for axis in range(max(places, default=-1) + 1))
    return f"{x}[{parts}]" if places else x


def _expand_dims(step: Step, x: str, *, axes: Ints) -> str:
    return x + "".join(f".unsqueeze({a})" for a in sorted(a % step.result.rank for a in axes))


def _strided_slice(
    step: Step, x: str, *, axes: Ints, begin: Ints, end: Sequence[int | None], strides: Ints
) -> str:
    """torch has no negative strides, so those axes are flipped first."""
    places, flipped = {}, []
    for axis, first, last, stride in zip(axes, begin, end, strides, strict=True):
        if stride < 0:
            flipped.append(axis)
            first, last, stride = ~first, None if last is None else ~last, -stride
        ends = f"{first or ''}:{'' if last is None else last}"
        places[axis % step.result.rank] = ends if stride == 1 else f"{ends}:{stride}"
    return _index(f"{x}.flip({flipped})" if flipped else x, places)


def _split(step: Step, x: str, *, sections: int | Ints, axis: int) -> str:
    if isinstance(sections, int):
        return f"{x}.chunk({sections}, {axis})"
    points = [0, *sections, step.operands[0].shape[axis]]
    return f"{x}.split({emit_sizes(end - start for start, end in pairwise(points))}, {axis})"


def _pad(step: Step, x: str, *, widths: Ints, mode: str, value: float) -> str:
    rank, ends = step.result.rank, list(zip(widths[::2], widths[1::2], strict=True))
    padded = [axis for axis in range(rank) if any(ends[axis])]
    count = rank - min(padded, default=rank)

    def last(count: int) -> list[int]:
        return [width for pair in ends[::-1][:count] for width in pair]

    if mode == "constant" or not padded:
        fill = emit_scalar(value, step.dtype)
        if float(value) != value:  # F.pad takes the value as a float.
            return f"torch.constant_pad_nd({x}, {last(count)}, {fill})"
        return f"F.pad({x}, {last(count)}, value={fill})"
    # These modes pad up to three last axes, after one or two others.
    count = max(count, rank - 2)
    if count <= 3 and step.dtype != "bool":
        before, after = ("[None]", "[0]") if count == rank else ("", "")
        return f'F.pad({x}{before}, {last(count)}, "{mode}"){after}'
    for axis in padded:
        places = f"torch.arange({step.operands[0].name}.shape[{axis}])[None]"
        x += f'.index_select({axis}, F.pad({places}, {list(ends[axis])}, "{mode}")[0])'
    return x


def _take(step: Step, x: str, indices: str, *, axis: int) -> str:
    axis %= step.operands[0].rank
    if step.operands[1].rank:
        return _index(x, {axis: indices})
    # An index of rank 0 would be read into a Python integer.
    return f"{_index(x, {axis: f'{indices}[None]'})}.squeeze({axis})"


def _pack_blocks(step: Step, x: str, *, block: int, axis: int) -> str:
    data = step.operands[0]
    axis %= data.rank
    count = step.result.shape[axis]
    if spare := count * block - data.shape[axis]:
        x = f"F.pad({x}, {emit_sizes([0] * (2 * (data.rank - axis) - 1) + [spare])})"
    return f"{x}.unflatten({axis}, {emit_sizes((count, block))}).movedim({axis + 1}, -1)"


def _long(step: Step, indices: str) -> str:
    """Most of torch's gathers and scatters take only int64."""
    (dtype,) = {x.dtype for x in step.operands if x.name == indices}
    return indices if dtype == "int64" else f"{indices}.long()"


def _points(step: Step, indices: str, batch_dims: int = 0) -> str:
    """An index tensor for each axis that the points name, and for each batch axis before them."""
    *rows, depth = step.operands[1].shape
    assert isinstance(depth, int)
    batches = (
        f"torch.arange({indices}.shape[{axis}])[:{', None' * (len(rows) - axis - 1)}]"
        for axis in range(batch_dims)
    )
    # An index of rank 0 would be read into a Python integer.
    leading = "..." if rows else "None"
    return ", ".join([*batches, *(f"{indices}[{leading}, {n}]" for n in range(depth))])


def _gather_nd(step: Step, x: str, indices: str, *, batch_dims: int) -> str:
    taken = f"{x}[{_points(step, indices, batch_dims)}]"
    return taken if step.operands[1].rank > 1 else f"{taken}.squeeze(0)"


def _index_tensor(step: Step, x: str, first: str, **others: str | None) -> str:
    indices = [first, *filter(None, others.values())]
    if all(each.rank for each in step.reads[1:]):
        return f"{x}[{', '.join(indices)}]"
    # An index of rank 0 would be read into a Python integer.
    return f"torch.ops.aten.index({x}, [{', '.join(indices)}])"


def _scatter_elements(
    step: Step, x: str, indices: str, updates: str, *, axis: int, reduction: str
) -> str:
    if reduction == "none":
        return f"{x}.scatter({axis}, {_long(step, indices)}, {updates})"
    return f'{x}.scatter_reduce({axis}, {_long(step, indices)}, {updates}, "{_FOLDS[reduction]}")'


def _scatter_nd(step: Step, x: str, indices: str, updates: str, *, reduction: str) -> str:
    points = _points(step, indices)
    if reduction in ("none", "add"):
        return f"{x}.index_put([{points}], {updates}, {reduction == 'add'})"
    places = f"torch.arange({x}.numel()).reshape({x}.shape)[{points}].flatten()"
    arguments = f'0, {places}, {updates}.flatten(), "{_FOLDS[reduction]}"'
    return f"{x}.flatten().scatter_reduce({arguments}).reshape({x}.shape)"


def _index_put(
    step: Step, x: str, updates: str, first: str, *, accumulate: bool, **others: str | None
) -> str:
    indices = ", ".join([first, *filter(None, others.values())])
    return f"{x}.index_put([{indices}], {updates}, {accumulate})"


def _dynamic_slice(step: Step, x: str, starts: str, *, sizes: Ints) -> str:
    taken = (f".index_select({n}, {starts}[{n}] + torch.arange({k}))" for n, k in enumerate(sizes))
    return x + "".join(taken)


def _reverse_sequence(step: Step, x: str, lengths: str, *, batch_first: bool) -> str:
    axis = int(batch_first)
    times, ends = f"torch.arange({x}.shape[{axis}])", lengths
    times, ends = (times, f"{ends}[:, None]") if batch_first else (f"{times}[:, None]", ends)
    sources = f"torch.where({times} < {ends}, {ends} - 1 - {times}, {times})"
    return f"{x}.gather({axis}, {sources}[...{', None' * (step.result.rank - 2)}].expand_as({x}))"


def _one_hot(step: Step, indices: str, *, depth: int, axis: int, dtype: str) -> str:
    return f"F.one_hot({_long(step, indices)}, {depth}).movedim(-1, {axis}).to(torch.{dtype})"


RULES: Mapping[str, Rule] = {
    "reshape": lambda step, x, shape: f"{x}.reshape({emit_sizes(step.result.shape)})",
    "broadcast_to": lambda step, x, shape: f"{x}.expand({emit_sizes(shape)})",
    "expand_dims": _expand_dims,
    "strided_slice": _strided_slice,
    "split": _split,
    "concat": lambda step, *parts, axis: f"torch.cat([{', '.join(parts)}], {axis})",
    "stack": lambda step, *parts, axis: f"torch.stack([{', '.join(parts)}], {axis})",
    "pad": _pad,
    "take": _take,
    "pack_blocks": _pack_blocks,
    "gather_elements": lambda step, x, indices, axis: f"{x}.gather({axis}, {_long(step, indices)})",
    "gather_nd": _gather_nd,
    "index_tensor": _index_tensor,
    "scatter_elements": _scatter_elements,
    "scatter_nd": _scatter_nd,
    "index_put": _index_put,
    "dynamic_slice": _dynamic_slice,
    "reverse_sequence": _reverse_sequence,
    "one_hot": _one_hot,
}
