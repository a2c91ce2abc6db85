"""Reductions and contractions that take several of the IR's operators."""

import re
from collections.abc import Collection, Sequence

from fuzzir.errors import UnsupportedError
from fuzzir.importers.builder import ModelBuilder
from fuzzir.importers.composites.elementwise import apply, rounded_once
from fuzzir.importers.composites.shape import broadcast, permuted, size_tensor, sliced
from fuzzir_compiler import ir
from fuzzir_compiler.ir.ops.signature import broadcast_shapes
from fuzzir_compiler.ir.ranges import same_size

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")
# Name the axes that an ellipsis stands for, from the right.
_HIDDEN = "0123456789"


@rounded_once
def log_sum_exp(b: ModelBuilder, x: str, axes: Sequence[int] | None, keepdims: bool) -> str:
    """`axes=None` is all of them."""
    axes = None if axes is None else tuple(axes)
    peak = b.op("max", x, axes=axes, keepdims=True)
    shift = apply(b, "where", b.op("isfinite", peak), peak, 0)
    total = b.op("sum", b.op("exp", b.op("subtract", x, shift)), axes=axes, keepdims=keepdims)
    return b.op("add", b.op("log", total), b.reshape(shift, b.tensor(total).shape))


def safe_scale(b: ModelBuilder, x: str, axes: Sequence[int] | None) -> str:
    """For each row, a power of two that keeps its squares from overflow and underflow.

    It is 1 for a row of ordinary values. `x` is float32 or float64.
    """
    edge, factor = (2.0**400, 2.0**600) if b.tensor(x).dtype == "float64" else (2.0**40, 2.0**90)
    peak = b.op("max", b.op("abs", x), axes=None if axes is None else tuple(axes), keepdims=True)
    one = b.scalar(1, b.tensor(x).dtype)
    raised = apply(b, "where", apply(b, "less", peak, 1 / edge), factor, one)
    return apply(b, "where", apply(b, "greater", peak, edge), 1 / factor, raised)


@rounded_once
def euclidean_norm(b: ModelBuilder, x: str, axes: Sequence[int] | None, keepdims: bool) -> str:
    """`axes=None` is all of them."""
    scale, axes = safe_scale(b, x, axes), None if axes is None else tuple(axes)
    total = b.op("sum", b.op("square", b.op("multiply", x, scale)), axes=axes, keepdims=keepdims)
    return b.op("divide", b.op("sqrt", total), b.reshape(scale, b.tensor(total).shape))


def einsum(b: ModelBuilder, equation: str, operands: Sequence[str]) -> str:
    """Contracts from left to right, with one `matmul` for each pair."""
    terms, result = _labels(equation, [b.tensor(x).rank for x in operands])
    (x, left), *rest = (_diagonal(b, *each) for each in zip(operands, terms, strict=True))
    for number, (y, right) in enumerate(rest, 1):
        kept = set(result).union(*(labels for _, labels in rest[number:]))
        x, left = _summed(b, x, left, kept | set(right))
        x, left = _contracted(b, x, left, *_summed(b, y, right, kept | set(left)), kept)
    x, left = _summed(b, x, left, result)
    return permuted(b, x, [left.index(label) for label in result])


def _labels(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """One character for each axis of each operand, and of the result."""
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    refusal = UnsupportedError(f"the equation {equation[:80]!r} does not fit its operands")
    if len(terms) != len(ranks) or not all(map(_TERM.fullmatch, [*terms, result])):
        raise refusal
    hidden = [max(rank - len(t.replace(".", "")), 0) for t, rank in zip(terms, ranks, strict=True)]
    terms = [t.replace("...", _HIDDEN[:n][::-1]) for t, n in zip(terms, hidden, strict=True)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    result = result.replace("...", _HIDDEN[: max(hidden)][::-1])
    is_known = len(set(result) & set("".join(terms))) == len(result)
    if list(map(len, terms)) != list(ranks) or not is_known:
        raise refusal
    return terms, result


def _diagonal(b: ModelBuilder, x: str, labels: str) -> tuple[str, str]:
    """With each label once."""
    for label in labels:
        while (first := labels.index(label)) != (last := labels.rindex(label)):
            shape = b.tensor(x).shape
            if not same_size(size := shape[first], shape[last]):
                raise UnsupportedError(f"{b.tensor(x)} has no diagonal along {label!r}")
            others = [axis for axis in range(len(labels)) if axis not in (first, last)]
            x = permuted(b, x, [*others, first, last])
            x = b.reshape(x, [*(shape[axis] for axis in others), size * size])
            if isinstance(size, int):
                x = sliced(b, x, -1, 0, None, size + 1)
            else:
                steps = b.op("broadcast_to", size_tensor(b, size + 1), shape=(size,))
                x = b.op("take", x, b.op("subtract", b.op("cumsum", steps), steps), axis=-1)
            labels = "".join(labels[axis] for axis in others) + label
    return x, labels


def _summed(b: ModelBuilder, x: str, labels: str, kept: Collection[str]) -> tuple[str, str]:
    axes = tuple(axis for axis, label in enumerate(labels) if label not in kept)
    return b.op("sum", x, axes=axes) if axes else x, "".join(c for c in labels if c in kept)


def _contracted(
    b: ModelBuilder, x: str, left: str, y: str, right: str, kept: Collection[str]
) -> tuple[str, str]:
    batch = "".join(c for c in left if c in right and c in kept)
    inner = "".join(c for c in left if c in right and c not in kept)
    rows = "".join(c for c in left if c not in right)
    columns = "".join(c for c in right if c not in left)
    sizes: dict[str, ir.Index] = {}
    for label, size in zip(left + right, b.tensor(x).shape + b.tensor(y).shape, strict=True):
        (sizes[label],) = broadcast_shapes((sizes.get(label, 1),), (size,))

    def matrices(tensor: str, labels: str, *groups: str) -> str:
        order = "".join(groups)
        tensor = permuted(b, tensor, [labels.index(label) for label in order])
        tensor = broadcast(b, tensor, [sizes[label] for label in order])
        return b.reshape(tensor, [ir.product(sizes[c] for c in group) for group in groups])

    x, y = matrices(x, left, *batch, rows, inner), matrices(y, right, *batch, inner, columns)
    labels = batch + rows + columns
    return b.reshape(b.op("matmul", x, y), [sizes[label] for label in labels]), labels
