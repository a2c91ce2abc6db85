"""Sums of products other than a plain matmul: einsum, the losses and the recurrent cells."""

import math
import re
from collections.abc import Callable, Mapping, Set

import numpy as np

from fuzzir_compiler import ir
from fuzzir_oracles.bounded import Bounded, Tree, constant, format_of
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.numerics import arithmetic, folds
from fuzzir_oracles.numerics.flushing import after_flushes
from fuzzir_oracles.numerics.rounding import only_finite, settle, widen
from fuzzir_oracles.reference import network
from fuzzir_oracles.reference.attributes import DTYPE, FLAG, INTEGER, Attribute, Schemas, word
from fuzzir_oracles.reference.formulas import function
from fuzzir_oracles.reference.indexing import gather_elements
from fuzzir_oracles.reference.reduction import finished, working
from fuzzir_oracles.reference.shape import concatenate
from fuzzir_oracles.reference.sizes import check_allocatable


def _ended(contract: Contract, result: Bounded, dtype: str) -> Bounded:
    return finished(contract, result, dtype) if result.is_float else result


def _summed(x: Bounded, labels: str, dropped: Set[str]) -> Bounded:
    """Along the axes of those labels, which stay with size 1."""
    axes = tuple(axis for axis, label in enumerate(labels) if label in dropped)
    if not axes:
        return x
    return folds.total(folds.rows_of(x, axes)).moved(lambda ends: np.expand_dims(ends, axes))


def _dot(x: Bounded, y: Bounded, kept: int) -> Bounded:
    """Over all but that many leading axes, once the two are broadcast."""
    shape = np.broadcast_shapes(x.shape, y.shape)
    count = math.prod(shape[kept:])
    left = x.moved(lambda ends: np.broadcast_to(ends, shape).reshape(*shape[:kept], 1, count))
    right = y.moved(lambda ends: np.broadcast_to(ends, shape).reshape(*shape[:kept], count, 1))
    return folds.dot(left, right).moved(lambda ends: ends[..., 0, 0])


def _einsum(contract: Contract, x: Bounded, *, y: Bounded | None, equation: str) -> Bounded:
    """A label that one operand has alone may be summed before the products are taken, or after."""
    *terms, result = re.split(",|->", equation)
    operands = [x] if y is None else [x, y]
    pairs = {
        pair
        for term, each in zip(terms, operands, strict=True)
        for pair in zip(term, each.shape, strict=True)
    }
    sizes = dict(pairs)
    if len(sizes) != len(pairs) or len(sizes.keys() & set(result)) != len(result):
        raise ValueError(f"{equation} does not fit its operands")
    check_allocatable(list(sizes.values()), "einsum")
    labels = result + "".join(sorted(sizes.keys() - set(result)))
    positions = dict(zip(labels, np.indices([sizes[c] for c in labels], sparse=True), strict=True))

    def laid_out(term: str, operand: Bounded) -> Bounded:
        """With an axis for each label, of size 1 where the operand lacks that label."""
        return working(contract, operand).moved(lambda ends: ends[tuple(map(positions.get, term))])

    def summed_first(operand: Bounded, dropped: Set[str]) -> Bounded:
        total = working(contract, arithmetic.cast(_summed(operand, labels, dropped), x.dtype))
        return after_flushes(contract, total, math.prod(sizes[c] for c in dropped) - 1)

    left, *others = map(laid_out, terms, operands)
    if not others:
        rows = folds.rows_of(left, range(len(result), len(labels)))
        return _ended(contract, folds.total(rows), x.dtype)
    whole = _dot(left, others[0], len(result))
    if x.is_float and (alone := (set(terms[0]) ^ set(terms[1])) - set(result)):
        first, second = (
            summed_first(each, alone & set(term))
            for term, each in zip(terms, (left, *others), strict=True)
        )
        whole = arithmetic.either(whole, _dot(first, second, len(result)))
    return _ended(contract, whole, x.dtype)


def _outer(contract: Contract, x: Bounded, y: Bounded) -> Bounded:
    return _einsum(contract, x, y=y, equation="i,j->ij")


def _total(x: Bounded) -> Bounded:
    return folds.total(x.moved(np.ravel))


def _nll_loss(
    contract: Contract,
    x: Bounded,
    targets: Bounded,
    *,
    weight: Bounded | None,
    reduction: str,
    ignore_index: int,
) -> Bounded:
    batch, classes, *rest = x.shape
    if targets.shape != (batch, *rest) or (weight is not None and weight.shape != (classes,)):
        raise ValueError(f"the targets {targets.shape} or the weights do not fit {x.shape}")
    counts = arithmetic.not_equal(targets, Bounded.exactly(ignore_index, "int64"))
    chosen = arithmetic.select(counts, targets, constant(0, "int64"))
    wide = working(contract, x)
    zero, one = constant(0, wide.dtype), constant(1, wide.dtype)
    column = chosen.moved(lambda ends: ends[:, None])
    picked = gather_elements(contract, wide, column, axis=1).moved(lambda ends: ends[:, 0])
    losses, shares = arithmetic.negative(picked), one
    if weight is not None:
        flat = gather_elements(contract, working(contract, weight), chosen.moved(np.ravel), axis=0)
        shares = flat.moved(lambda ends: ends.reshape(targets.shape))
        # Each product may be rounded to the operands' dtype before it is added.
        products = arithmetic.multiply(losses, shares)
        rounded = working(contract, arithmetic.cast(products, x.dtype))
        losses = widen(arithmetic.either(products, rounded), 1)
    losses, shares = (arithmetic.select(counts, each, zero) for each in (losses, shares))
    if reduction != "none":
        losses = _total(losses)
    if reduction == "mean":
        losses = after_flushes(contract, losses, 2 * targets.lo.size)
        losses = widen(arithmetic.divide(losses, _total(shares)), 1)
    return finished(contract, losses, x.dtype)


def _cross_entropy(contract: Contract, x: Bounded, labels: Bounded) -> Bounded:
    """The logarithms may be rounded to the operands' dtype before they meet the labels."""
    if len(x.shape) != 2 or labels.shape != x.shape or not x.shape[1]:
        raise ValueError(f"the labels {labels.shape} do not fit {x.shape}")
    logs = network.RULES["log_softmax"](contract, working(contract, x), axis=1)
    logs = arithmetic.either(logs, working(contract, arithmetic.cast(logs, x.dtype)))
    total = _dot(arithmetic.negative(logs), working(contract, labels), 0)
    mean = arithmetic.divide(total, constant(x.shape[0], total.dtype))
    return finished(contract, widen(mean, 1), x.dtype)


class _Cell:
    """The operands of a recurrent cell, in the working dtype.

    A gate clamps what it is given, so what it makes of a NaN or an infinity is left open.
    """

    def __init__(
        self, contract: Contract, gates: int, *operands: Bounded, bias: Bounded | None
    ) -> None:
        x, hidden, weight, recurrence = (only_finite(working(contract, x)) for x in operands)
        (batch, features), (_, size) = x.shape, hidden.shape
        if bias is None:
            bias = Bounded.exactly(np.zeros(gates * size), x.dtype)
        wanted = (batch, size), (gates * size, features), (gates * size, size), (gates * size,)
        if (hidden.shape, weight.shape, recurrence.shape, bias.shape) != wanted:
            raise ValueError(f"the states and the weights do not fit {x.shape}")
        check_allocatable((batch, gates, size), "a cell")
        self._contract, self._size, self.hidden = contract, size, hidden
        column = only_finite(working(contract, bias)).moved(lambda ends: ends[:, None])
        ones = Bounded.exactly(np.ones((batch, 1)), x.dtype)
        self._inputs = concatenate([x, ones], 1), concatenate([weight, column], 1)
        self._states = hidden, recurrence

    def _product(self, gate: int, x: Bounded, weight: Bounded) -> Bounded:
        rows = slice(gate * self._size, (gate + 1) * self._size)
        return folds.dot(x, weight.moved(lambda ends: ends[rows].T), extra_roundings=1)

    def from_inputs(self, gate: int) -> Bounded:
        return self._product(gate, *self._inputs)

    def from_states(self, gate: int) -> Bounded:
        return self._product(gate, *self._states)

    def gate(self, op: str, number: int) -> Bounded:
        pairs = zip(self._inputs, self._states, strict=True)
        return self.squashed(op, self._product(number, *(concatenate(each, 1) for each in pairs)))

    def squashed(self, op: str, x: Bounded) -> Bounded:
        return function(op, self._contract, only_finite(x))


def _products(*pairs: tuple[Bounded, Bounded]) -> Bounded:
    """Their sum. A product may reach it unrounded."""
    first, second = (widen(arithmetic.multiply(*pair), 1) for pair in pairs)
    return arithmetic.add(first, second)


def _lstm_cell(
    contract: Contract,
    x: Bounded,
    hidden: Bounded,
    cell: Bounded,
    *weights: Bounded,
    bias: Bounded | None,
) -> Tree:
    gates = _Cell(contract, 4, x, hidden, *weights, bias=bias)
    if cell.shape != hidden.shape:
        raise ValueError(f"the cell {cell.shape} does not fit the hidden state {hidden.shape}")
    kept = gates.gate("sigmoid", 1), only_finite(working(contract, cell))
    memory = _products(kept, (gates.gate("sigmoid", 0), gates.gate("tanh", 2)))
    output = arithmetic.multiply(gates.gate("sigmoid", 3), gates.squashed("tanh", memory))
    return finished(contract, output, x.dtype), finished(contract, memory, x.dtype)


def _gru_cell(contract: Contract, x: Bounded, *others: Bounded, bias: Bounded | None) -> Bounded:
    gates = _Cell(contract, 3, x, *others, bias=bias)
    reset, update = gates.gate("sigmoid", 0), gates.gate("sigmoid", 1)
    one, hidden = constant(1, update.dtype), gates.hidden
    total = _products((gates.from_inputs(2), one), (reset, gates.from_states(2)))
    new = gates.squashed("tanh", total)
    # It is written both as a blend of the two, and as a step from one to the other.
    blend = _products((arithmetic.subtract(one, update), new), (update, hidden))
    step = _products((new, one), (update, arithmetic.subtract(hidden, new)))
    return finished(contract, arithmetic.either(blend, step), x.dtype)


def _hamming_window(contract: Contract, *, size: int, periodic: bool, dtype: str) -> Bounded:
    if size < 2 or dtype not in ir.FLOATS:
        raise ValueError(f"there is no window of {size} in {dtype}")
    check_allocatable((size,), "hamming_window")
    values = 0.54 - 0.46 * np.cos(2 * np.pi * np.arange(size) / (size if periodic else size - 1))
    # The angle, of up to 2 pi, is rounded a few times before its cosine is taken.
    error = (16 + contract.function_ulps) * format_of(contract.working_dtype(dtype)).roundoff
    return finished(contract, settle(values - error, values + error, "float64"), dtype)


RULES: Mapping[str, Callable[..., Tree]] = {
    "einsum": _einsum,
    "outer": _outer,
    "nll_loss": _nll_loss,
    "cross_entropy": _cross_entropy,
    "lstm_cell": _lstm_cell,
    "gru_cell": _gru_cell,
    "hamming_window": _hamming_window,
}

_EQUATION = re.compile(r"(?:[a-z]+,)?[a-z]+->[a-z]*")
ATTRIBUTES: Schemas = {
    "einsum": {
        "equation": Attribute(lambda v: isinstance(v, str) and bool(_EQUATION.fullmatch(v)))
    },
    "nll_loss": {
        "reduction": word("mean", "sum", "none").or_else("mean"),
        "ignore_index": INTEGER.or_else(-100),
    },
    "hamming_window": {"size": INTEGER, "periodic": FLAG.or_else(True), "dtype": DTYPE},
}
