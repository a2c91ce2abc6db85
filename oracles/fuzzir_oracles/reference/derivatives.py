"""The textbook derivative of each elementwise operator, as bounds.

Each takes the form with the most cancellation, such as y * (1 - y), whose bound holds the others.
At a kink, every slope between the two sides is right.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from fuzzir_compiler.ir import Array
from fuzzir_oracles.bounded import Bounded
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.numerics import arithmetic
from fuzzir_oracles.numerics.rounding import forget, widen
from fuzzir_oracles.reference import elementwise
from fuzzir_oracles.reference.moderation import with_underflow


@dataclass(slots=True)
class Number:
    """Bounds with infix arithmetic. Each step gets two ulps, since formulas can be rearranged.

    A product's factors may be taken in any order, so the small ones may underflow together before
    the large ones come. `large_factors` is the product of those above 1, if this is a product.
    """

    bounds: Bounded
    contract: Contract
    large_factors: Array | None = None

    @property
    def gain(self) -> Array:
        """The most that multiplying by this can magnify an underflow."""
        if self.large_factors is None:
            return np.maximum(self.bounds.magnitude, 1)
        return self.large_factors

    def _product(self, result: "Number", gain: Array) -> "Number":
        return Number(with_underflow(self.contract, result.bounds, gain), self.contract, gain)

    def like(self, other: "Number | Bounded | float") -> "Number":
        if isinstance(other, Number):
            return other
        return Number(
            other if isinstance(other, Bounded) else Bounded.exactly(other, self.bounds.dtype),
            self.contract,
        )

    def apply(self, op: str, *others: "Number | Bounded | float") -> "Number":
        operands = (self.like(other).bounds for other in others)
        return self.like(widen(elementwise.RULES[op](self.contract, self.bounds, *operands), 2))

    def __add__(self, other: "Number | Bounded | float") -> "Number":
        return self.apply("add", other)

    def __sub__(self, other: "Number | Bounded | float") -> "Number":
        return self.apply("subtract", other)

    def __mul__(self, other: "Number | Bounded | float") -> "Number":
        return self._product(self.apply("multiply", other), self.gain * self.like(other).gain)

    def __truediv__(self, other: "Number | Bounded | float") -> "Number":
        least = arithmetic.absolute(self.like(other).bounds).lo
        return self._product(self.apply("divide", other), self.gain / np.minimum(least, 1))

    def __neg__(self) -> "Number":
        return Number(arithmetic.negative(self.bounds), self.contract, self.large_factors)

    def inverse(self) -> "Number":
        return self.like(1) / self

    def complement(self) -> "Number":
        return self.like(1) - self

    def squared(self) -> "Number":
        return self.apply("square")

    def step(
        self, edge: "Number | float", below: "Number | float", above: "Number | float"
    ) -> "Number":
        """`below` or `above`, by the side of the edge that this is on."""
        x, at = self.bounds, self.like(edge).bounds
        side = Bounded(
            np.asarray(x.lo > at.hi, np.int64), np.asarray(x.hi >= at.lo, np.int64), "bool"
        )
        return self.like(arithmetic.select(side, self.like(above).bounds, self.like(below).bounds))


def _logistic(x: Number) -> Number:
    """1 / (1 + exp(-x)) has no derivative to give once exp overflows."""
    return x.like(forget(x.apply("sigmoid").bounds, x.bounds.lo < -40))


def _bell(x: Number, width: float) -> Number:
    return (-(x.squared() / width)).apply("exp") / math.sqrt(math.pi * width)


def _clip(y: Number, x: Number, low: Number, high: Number) -> tuple[Number, ...]:
    kept = x.like(arithmetic.maximum(x.bounds, low.bounds)).step(high, 1, 0)
    return kept * x.step(low, 0, 1), kept * x.step(low, 1, 0), kept.step(0.5, 1, 0)


def _flat(y: Number, x: Number) -> tuple[Number, ...]:
    return (x.like(0),)


# From the result `y` and the operands, the slope along each operand.
SLOPES: Mapping[str, Callable[..., tuple[Number, ...]]] = {
    "floor": _flat,
    "ceil": _flat,
    "round": _flat,
    "trunc": _flat,
    "sign": _flat,
    "negative": lambda y, x: (x.like(-1),),
    "abs": lambda y, x: (x.step(0, -1, 1),),
    "square": lambda y, x: (x * 2,),
    "relu": lambda y, x: (x.step(0, 0, 1),),
    "leaky_relu": lambda y, x, alpha: (x.step(0, alpha, 1),),
    "prelu": lambda y, x, alpha: (x.step(0, alpha, 1), x.step(0, x, 0)),
    "exp": lambda y, x: (y,),
    "expm1": lambda y, x: (y + 1,),
    "log": lambda y, x: (x.inverse(),),
    "log1p": lambda y, x: ((x + 1).inverse(),),
    "sqrt": lambda y, x: (y.inverse() * 0.5,),
    "rsqrt": lambda y, x: (y / x * -0.5,),
    "erf": lambda y, x: (_bell(x, 1) * 2,),
    "sin": lambda y, x: (x.apply("cos"),),
    "cos": lambda y, x: (-x.apply("sin"),),
    "tan": lambda y, x: (y.squared() + 1,),
    "asin": lambda y, x: (x.squared().complement().apply("rsqrt"),),
    "acos": lambda y, x: (-x.squared().complement().apply("rsqrt"),),
    "atan": lambda y, x: ((x.squared() + 1).inverse(),),
    "sinh": lambda y, x: (x.apply("cosh"),),
    "cosh": lambda y, x: (x.apply("sinh"),),
    "tanh": lambda y, x: (y.squared().complement(),),
    "asinh": lambda y, x: ((x.squared() + 1).apply("rsqrt"),),
    "acosh": lambda y, x: ((x.squared() - 1).apply("rsqrt"),),
    "atanh": lambda y, x: (x.squared().complement().inverse(),),
    "sigmoid": lambda y, x: (_logistic(x) * y.complement(),),
    "silu": lambda y, x: (_logistic(x) + x * _logistic(x) * _logistic(x).complement(),),
    "gelu": lambda y, x: (x.like(elementwise.normal_cdf(x.contract, x.bounds)) + x * _bell(x, 2),),
    "softplus": lambda y, x: (x.apply("sigmoid"),),
    "add": lambda y, a, b: (a.like(1), a.like(1)),
    "subtract": lambda y, a, b: (a.like(1), a.like(-1)),
    "multiply": lambda y, a, b: (b, a),
    "divide": lambda y, a, b: (b.inverse(), -(y / b)),
    "trunc_mod": lambda y, a, b: (a.like(1), -(a / b).apply("trunc")),
    "power": lambda y, a, b: (
        b * a.apply("power", arithmetic.subtract(b.bounds, b.like(1).bounds)),
        y * a.apply("log"),
    ),
    "log_add_exp": lambda y, a, b: ((a - b).apply("sigmoid"), (b - a).apply("sigmoid")),
    "maximum": lambda y, a, b: (a.step(b, 0, 1), a.step(b, 1, 0)),
    "minimum": lambda y, a, b: (a.step(b, 1, 0), a.step(b, 0, 1)),
    "clip": _clip,
}
