"""Widens a call's bounds by what the program gives once a compiler has moved its constants."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fuzzir_compiler import ir
from fuzzir_oracles.bounded import Bounded, Tree, leaves
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.numerics import arithmetic
from fuzzir_oracles.reference import layers, scales, shifts
from fuzzir_oracles.reference.origins import CONSTANT, Origin, Traced, is_constant, mapped


def may_regroup(contract: Contract) -> bool:
    return contract.late_scales or contract.reassociation or bool(contract.rescaled)


def regrouped(
    op: str,
    rule: Callable[..., Any],
    contract: Contract,
    operands: Sequence[Any],
    named: Mapping[str, Any],
    result: Tree,
) -> Tree:
    """The call's `result`, widened, and with the origin that later calls need."""
    tensors = leaves(*operands, *(x for x in named.values() if isinstance(x, Bounded)))
    from_constants = all(map(is_constant, tensors))
    if not isinstance(result, Bounded) or not result.is_float:
        return mapped(lambda x: Traced(x, CONSTANT), result) if from_constants else result

    scaled = None
    if contract.late_scales and not from_constants:
        scaled = scales.as_scaled(op, tensors, result, rule)
    # 16 bits are worked out in 32, where the place of a finite factor changes only the rounding.
    is_moot = scaled and result.dtype in ir.HALVES and np.isfinite(scaled.factor.magnitude).all()
    if scaled and scaled.is_matmul and not is_moot:
        result = arithmetic.either(result, arithmetic.multiply(scaled.base, scaled.factor))

    shifted = shifts.gathered(contract, op, tensors) if contract.reassociation else ()
    for form in shifted:
        result = arithmetic.either(result, shifts.bounds_of(contract, form))
    if contract.reassociation:
        shifted = shifts.with_own_sum(shifted, op, tensors)

    if folded := layers.folded(op, operands, named):
        result = arithmetic.either(result, layers.bounds_of(folded, otherwise=result))
    follow = layers.as_layer if op in contract.rescaled else layers.moved
    layer = folded or follow(op, tensors, result, rule)
    return Traced(result, Origin(from_constants, scaled, layer, bool(folded), shifted))
