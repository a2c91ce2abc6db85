"""Bounds a large product, convolution or pooling in parts, where whole it would not fit."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from fuzzir_compiler.ir import Array
from fuzzir_oracles.bounded import Bounded, Tree, leaves
from fuzzir_oracles.errors import TooLargeError
from fuzzir_oracles.numerics.rounding import forget
from fuzzir_oracles.reference.shape import concatenate

# A call with more terms than this is large.
MANY_TERMS = 2**20
_MOST_HALVINGS = 4

_Rule: TypeAlias = Callable[[Sequence[Bounded]], Bounded]


def bound_large_call(
    op: str, rule: Callable[..., Tree], operands: Sequence[Bounded], named: Mapping[str, Any]
) -> Bounded:
    """`rule` gives the call's bounds on any operands."""

    def whole(tensors: Sequence[Bounded]) -> Bounded:
        return leaves(rule(tensors))[0]

    in_parts: _Rule = partial(_in_strips, whole, named, _MOST_HALVINGS)
    if "strides" not in named:
        in_parts = whole
    is_product = op == "matmul" or ("groups" in named and named.get("algorithm") != "winograd")
    if not is_product or not operands[0].is_float:
        return in_parts(operands)
    # Operands that are not finite make the rule bound each product apart, which is slow or too big.
    try:
        return _without([x.unknown for x in operands], whole, operands)
    except TooLargeError:
        return _without([~np.isfinite(x.lo) for x in operands], in_parts, operands)


def _without(masks: Sequence[Array], rule: _Rule, operands: Sequence[Bounded]) -> Bounded:
    """A product in which whatever a masked element reaches is unknown."""
    if not any(mask.any() for mask in masks):
        return rule(operands)
    zeroed = [
        x.moved(partial(np.where, mask, 0.0)) for mask, x in zip(masks, operands, strict=True)
    ]
    result = rule(zeroed)
    for number, mask in enumerate(masks):
        if mask.any():
            marks = [Bounded.exactly(np.ones(x.shape)) for x in operands]
            marks[number] = Bounded.exactly(mask, "float64")
            result = forget(result, rule(marks).hi > 0.5)
    return result


def _in_strips(
    rule: _Rule, named: Mapping[str, Any], halvings: int, operands: Sequence[Bounded]
) -> Bounded:
    """Halves the batch, or else the image's rows, until the windows fit."""
    x, *weights = operands
    width = weights[0].shape[2] if weights else named["window"][0]
    step, pad = named["strides"][0], named["padding"][0]
    span = (width - 1) * named.get("dilation", [1])[0] + 1
    middle = ((x.shape[2] + 2 * pad - span) // step + 1) // 2
    # A cut edge is padded as a true one is, so the strips overlap. Winograd looks one row further.
    overlap = -(-pad // step) + 1
    try:
        return rule(operands)
    except TooLargeError:
        if not halvings or (x.shape[0] == 1 and middle <= overlap):
            raise

    def part(*cut: slice) -> Bounded:
        return _in_strips(rule, named, halvings - 1, [x.moved(itemgetter(cut)), *weights])

    if half := x.shape[0] // 2:
        return concatenate([part(np.s_[:half]), part(np.s_[half:])], 0)
    upper = part(*np.s_[:, :, : middle * step + span]).moved(itemgetter(np.s_[:, :, :middle]))
    lower = part(*np.s_[:, :, (middle - overlap) * step :]).moved(itemgetter(np.s_[:, :, overlap:]))
    return concatenate([upper, lower], 2)
