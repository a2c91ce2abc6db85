"""What a tensor was made from, as far as a compiler may use that to move a constant."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from fuzzir_compiler.ir import Array
from fuzzir_oracles.bounded import Bounded, Tree

# A call's bounds on other operands.
Rule: TypeAlias = Callable[[Sequence[Bounded]], Bounded]


class Scaled(NamedTuple):
    """A tensor as `base` times one `factor`."""

    base: Bounded
    factor: Bounded
    is_matmul: bool = False


class Shifted(NamedTuple):
    """A tensor as `base` times a constant `factor`, plus a constant `shift`."""

    base: Bounded
    factor: Bounded
    shift: Bounded


class Layer(NamedTuple):
    """A tensor as a convolution or a matmul of `x` by a constant `weight`, plus a `bias`.

    A feature is a filter of the convolution, or a column of the matmul.
    """

    op: str
    rule: Rule
    x: Bounded
    weight: Bounded
    # These have one element for each feature.
    bias: Bounded | None
    overflows_float16: Array
    # For each element of the tensor, its feature, and its row-major place in the rule's result.
    features: Array
    places: Array


class Origin(NamedTuple):
    is_constant: bool = False
    scaled: Scaled | None = None
    layer: Layer | None = None
    # Whether the call that made the tensor may itself be folded into `layer`.
    is_folded: bool = False
    shifted: tuple[Shifted, ...] = ()


UNTRACED, CONSTANT = Origin(), Origin(is_constant=True)


class Traced(Bounded):
    """A tensor that holds its origin, so that the two are freed together."""

    __slots__ = ("origin",)

    def __init__(self, x: Bounded, origin: Origin) -> None:
        super().__init__(x.lo, x.hi, x.dtype, is_known=x.is_known)
        self.origin = origin


def origin_of(x: Bounded) -> Origin:
    return x.origin if isinstance(x, Traced) else UNTRACED


def untraced(x: Bounded) -> Bounded:
    return Bounded(x.lo, x.hi, x.dtype, is_known=x.is_known) if isinstance(x, Traced) else x


def is_constant(x: Bounded) -> bool:
    return origin_of(x).is_constant


def is_same(x: Bounded, y: Bounded) -> bool:
    return x.dtype == y.dtype and np.array_equal((x.lo, x.hi), (y.lo, y.hi), equal_nan=True)


def mapped(change: Callable[[Bounded], Bounded], tree: Tree) -> Tree:
    if isinstance(tree, Bounded):
        return change(tree)
    return tuple(mapped(change, field) for field in tree)
