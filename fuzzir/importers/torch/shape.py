"""Operators that only move or make elements."""

import contextlib
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from fuzzir.errors import UnsupportedError
from fuzzir.importers.composites.shape import arange, broadcast, fixed, padded, permuted, swapped
from fuzzir.importers.torch.call import Call, Operand, Rule
from fuzzir.importers.torch.elementwise import filled
from fuzzir_compiler import ir
from fuzzir_compiler.ir.ranges import size_max


def _reshape(c: Call, x: str, **_in_result_shape: Any) -> str:
    """Where the IR cannot prove one of torch's sizes, it may yet work that size out."""
    shape = c.result_shape()
    for axis, size in enumerate(shape):
        if isinstance(size, ir.Sym) and ir.product(shape) != ir.product(c.shape(x)):
            with contextlib.suppress(ir.DiagnosticError):
                return c.op("reshape", x, shape=(*shape[:axis], -1, *shape[axis + 1 :]))
    return c.builder.reshape(x, shape)


def _squeeze(c: Call, x: str, dim: int | Sequence[int] | None = None) -> str:
    """Whether a symbolic size is dropped is known only at fixed sizes."""
    named = range(c.rank(x)) if dim is None else [dim] if isinstance(dim, int) else dim
    axes = tuple(axis for axis in named if c.rank(x) and c.shape(x)[axis] == 1)
    return c.op("squeeze", x, axes=axes) if axes else x


def _expand(c: Call, x: str, **_in_result_shape: Any) -> str:
    return broadcast(c.builder, x, c.result_shape())


def _transpose(c: Call, x: str, dim0: int = 0, dim1: int = -1) -> str:
    return swapped(c.builder, x, dim0, dim1) if c.rank(x) else x


def _cat(c: Call, tensors: Sequence[str], dim: int) -> str:
    """torch passes over an empty vector, whatever the rank of the others."""
    parts = [x for x in tensors if c.shape(x) != (0,)]
    return c.builder.concat([c.as_(x) for x in parts], dim) if parts else c.as_(tensors[0])


def _stack(c: Call, tensors: Sequence[str], dim: int) -> str:
    return _cat(c, [c.op("expand_dims", x, axes=(dim,)) for x in tensors], dim)


def _split(c: Call, x: str, split_sizes: Sequence[ir.Index], dim: int) -> list[str]:
    points = tuple(map(fixed, itertools.accumulate(split_sizes[:-1])))
    return c.builder.fields(c.op("split", x, sections=points, axis=dim)) if points else [x]


def _split_evenly(c: Call, x: str, split_size: ir.Index, dim: int) -> list[str]:
    count = -(-fixed(c.shape(x)[dim]) // max(fixed(split_size), 1))
    return _split(c, x, [split_size] * count, dim)


def _chunk(c: Call, x: str, chunks: int, dim: int) -> list[str]:
    size = fixed(c.shape(x)[dim])
    return _split_evenly(c, x, -(-size // chunks), dim) if size else [x] * chunks


def _unbind(c: Call, x: str, dim: int) -> list[str]:
    return [c.op("squeeze", part, axes=(dim,)) for part in _split_evenly(c, x, 1, dim)]


def _repeat(c: Call, x: str, repeats: Sequence[ir.Index]) -> str:
    shape = (*[1] * (len(repeats) - c.rank(x)), *c.shape(x))
    counts = tuple(count if isinstance(count, int) else 1 for count in repeats)
    x = c.op("tile", c.builder.reshape(x, shape), repeats=counts)
    for axis, count in enumerate(repeats):
        if isinstance(count, ir.Sym):
            before, (size, *after) = c.shape(x)[:axis], c.shape(x)[axis:]
            x = c.op("expand_dims", x, axes=(axis,))
            x = broadcast(c.builder, x, [*before, count, size, *after])
            x = c.builder.reshape(x, [*before, count * size, *after])
    return x


def _pad(
    c: Call, x: str, pad: Sequence[ir.Index], mode: str = "constant", value: Operand | None = None
) -> str:
    """torch lists the last axis first."""
    ends = reversed(list(zip(pad[::2], pad[1::2], strict=True)))
    widths = [0] * (2 * c.rank(x) - len(pad)) + [fixed(width) for pair in ends for width in pair]
    if isinstance(value, str | ir.Sym) or (mode != "constant" and min(widths, default=0) < 0):
        raise UnsupportedError(f"{mode} padding by {list(pad)} with {value}")
    number = c.number(0 if value is None else value)
    return padded(c.builder, x, widths, mode.replace("circular", "wrap"), number)


def _arange(c: Call, first: Any, end: Any = None, step: Any = 1) -> str:
    start, end = (0, first) if end is None else (first, end)
    if not any(isinstance(each, float) for each in (start, end, step)):
        return arange(c.builder, start, end, fixed(step), c.dtype)
    # For a result of integers, torch first cuts these numbers to integers.
    dtype = "float64" if ir.is_float(c.dtype) else "int64"
    counts = arange(c.builder, 0, c.result_shape()[0], 1, dtype)
    return c.as_(c.op("add", c.op("multiply", counts, c.as_(step, dtype)), c.as_(start, dtype)))


def _linspace(c: Call, start: Operand, end: Operand, steps: ir.Index) -> str:
    """Each half counts from its own end. Integer ends are cut first, and stepped in float64."""
    b, dtype = c.builder, c.wide if ir.is_float(c.dtype) else "float64"
    first, last = (c.as_(c.as_(each), dtype) for each in (start, end))
    if steps == 1:
        return b.reshape(c.as_(start), [1])
    gaps = size_max(steps - 1, 1)
    step = c.op("divide", c.op("subtract", last, first), c.as_(gaps, dtype))
    before = arange(b, 0, steps)
    after = c.op("subtract", c.as_(gaps, "int64"), before)
    rising = c.op("add", first, c.op("multiply", step, c.as_(before, dtype)))
    falling = c.op("subtract", last, c.op("multiply", step, c.as_(after, dtype)))
    is_early = c.op("less", before, c.as_(size_max(steps // 2, 1), "int64"))
    return c.as_(c.op("where", is_early, rising, falling))


def _constant(value: int, c: Call, first: Any, **_in_result_shape: Any) -> str:
    return filled(c, value)


def _full(c: Call, first: Any, fill_value: Operand, **_in_result_shape: Any) -> str:
    return filled(c, fill_value)


def _triangle(op: str) -> Rule:
    return lambda c, x, diagonal: c.op(op, x, diagonal=fixed(diagonal))


def _creators(kind: str) -> tuple[str, ...]:
    return kind, f"{kind}_like", f"new_{kind}"


_RESHAPES = ("view", "reshape", "_unsafe_view", "flatten", "unflatten", "view_as", "reshape_as")

RULES: Mapping[str, Rule] = {
    **dict.fromkeys(_RESHAPES, _reshape),
    "squeeze": _squeeze,
    "unsqueeze": lambda c, x, dim: c.op("expand_dims", x, axes=(dim,)),
    **dict.fromkeys(("expand", "expand_as", "broadcast_to"), _expand),
    "permute": lambda c, x, dims: permuted(c.builder, x, dims),
    **dict.fromkeys(("transpose", "t"), _transpose),
    "cat": _cat,
    "stack": _stack,
    "split.Tensor": _split_evenly,
    "split_with_sizes": _split,
    "chunk": _chunk,
    "unbind": _unbind,
    "repeat": _repeat,
    "flip": lambda c, x, dims: c.op("flip", x, axes=tuple(dims)) if c.rank(x) else x,
    **dict.fromkeys(("pad", "constant_pad_nd"), _pad),
    "tril": _triangle("tril"),
    "triu": _triangle("triu"),
    "arange": _arange,
    "linspace": _linspace,
    # Zeros are among the values that an empty tensor may hold.
    **dict.fromkeys(_creators("zeros") + _creators("empty"), functools.partial(_constant, 0)),
    **dict.fromkeys(_creators("ones"), functools.partial(_constant, 1)),
    **dict.fromkeys(_creators("full"), _full),
    "scalar_tensor": filled,
}
