"""The elementwise operators that are formulas in other operators.

Each function within a formula gets the freedoms that the contract gives it on its own.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from fuzzir_compiler import ir
from fuzzir_oracles.bounded import Bounded, constant, format_of
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.numerics import arithmetic, functions
from fuzzir_oracles.numerics.rounding import either_zero, forget, widen
from fuzzir_oracles.reference import elementwise
from fuzzir_oracles.reference.attributes import FINITE, INTEGER, Schemas
from fuzzir_oracles.reference.elementwise import compound, gated
from fuzzir_oracles.reference.relaxations import apply_rule

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_WIDER = {**dict.fromkeys(ir.HALVES, "float32"), "float32": "float64", "float64": "float64"}


def function(op: str, contract: Contract, x: Bounded) -> Bounded:
    """An elementwise operator as one step of another."""
    return apply_rule(op, elementwise.RULES[op], contract, [x], {})


def _times(x: Bounded, factor: float) -> Bounded:
    """The factor is itself rounded, and may be merged with another."""
    return widen(arithmetic.multiply(x, Bounded.exactly(factor, x.dtype)), 2)


def _plus(x: Bounded, term: float) -> Bounded:
    return widen(arithmetic.add(x, constant(term, x.dtype)), 1)


def _signless(x: Bounded) -> Bounded:
    return Bounded(*either_zero(x.lo, x.hi), x.dtype, is_known=x.is_known)


def _tanh_gate(contract: Contract, x: Bounded) -> Bounded:
    cubic = arithmetic.multiply(x, _plus(_times(arithmetic.square(x), 0.044715), 1))
    slope = function("tanh", contract, _times(cubic, math.sqrt(2 / math.pi)))
    return arithmetic.multiply(_plus(slope, 1), constant(0.5, x.dtype))


def _elu(contract: Contract, x: Bounded, *, alpha: float) -> Bounded:
    """It is defined with exp(x) - 1, whose bounds hold expm1 too."""
    below = _times(_plus(function("exp", contract, x), -1), alpha)
    return _signless(arithmetic.select(arithmetic.less(constant(0, x.dtype), x), x, below))


def _hard_sigmoid(contract: Contract, x: Bounded) -> Bounded:
    ramp = arithmetic.maximum(_plus(_times(x, 1 / 6), 0.5), constant(0, x.dtype))
    return widen(arithmetic.minimum(ramp, constant(1, x.dtype)), 1)


def _hard_swish(contract: Contract, x: Bounded) -> Bounded:
    """As x * relu6(x + 3) / 6, it may overflow before it divides."""
    return forget(gated(_hard_sigmoid, contract, x), x.hi >= format_of(x.dtype).largest / 6)


def _mish_gate(contract: Contract, x: Bounded) -> Bounded:
    return function("tanh", contract, function("softplus", contract, x))


def _unless_overflowed(product: Bounded, *factors: Bounded) -> Bounded:
    overflowed = np.isinf(product.lo)
    for x in factors:
        overflowed = overflowed & np.isfinite(x.lo)
    return forget(product, overflowed)


def _multiply_add(contract: Contract, x: Bounded, y: Bounded, z: Bounded) -> Bounded:
    """x * y + z, with the product rounded or not."""
    rounded = arithmetic.add(arithmetic.multiply(x, y), z)
    if not x.is_float:
        return rounded
    left, right, term = (arithmetic.cast(each, _WIDER[x.dtype]) for each in (x, y, z))
    product = _unless_overflowed(arithmetic.multiply(left, right), left, right)
    # A wider dtype holds the product exactly, unless it underflows.
    fused = arithmetic.add(widen(product, 1), term)
    return arithmetic.either(rounded, arithmetic.cast(widen(fused, 1), x.dtype))


def _integer_power(contract: Contract, x: Bounded, *, exponent: int) -> Bounded:
    """By `power` or by products. So an integer that overflows may wrap or not."""
    if not 0 <= exponent <= 64:
        raise ValueError(f"cannot raise to {exponent}")
    if x.is_float:
        power = functions.power(contract, x, constant(exponent, x.dtype))
        return widen(power, exponent / 2) if exponent > 2 else power
    result = Bounded.exactly(np.ones(x.shape), x.dtype)
    for _ in range(exponent):
        result = arithmetic.multiply(result, x)
    size = np.maximum(np.abs(x.lo.astype(float)), np.abs(x.hi.astype(float))) ** exponent
    return forget(result, ~(size < float(ir.extremes(x.dtype)[1] + 1) * (1 - 2**-40)))


RULES: Mapping[str, Callable[..., Bounded]] = {
    "gelu_tanh": compound(partial(gated, _tanh_gate)),
    "elu": compound(_elu),
    "selu": compound(lambda c, x: _times(_elu(c, x, alpha=_SELU_ALPHA), _SELU_SCALE)),
    "hard_sigmoid": compound(_hard_sigmoid),
    "hard_swish": compound(_hard_swish),
    "mish": compound(partial(gated, _mish_gate)),
    "multiply_add": _multiply_add,
    "integer_power": _integer_power,
}

ATTRIBUTES: Schemas = {
    "elu": {"alpha": FINITE.or_else(1.0)},
    "integer_power": {"exponent": INTEGER},
}
