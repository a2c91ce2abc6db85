"""What a target that flushes subnormal numbers to zero may see, and may lose on the way."""

import numpy as np

from fuzzir_compiler.ir import Array
from fuzzir_oracles.bounded import Bounded, format_of
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.numerics.rounding import settle


def is_subnormal(values: Array, dtype: str) -> Array:
    return np.asarray((values != 0) & (np.abs(values) < format_of(dtype).smallest_normal))


def may_flush(contract: Contract, x: Bounded) -> bool:
    """Whether the target may take an element for zero that its bounds keep apart from zero."""
    return not contract.subnormals and x.is_float and maybe_flushed(x) is not x


def maybe_flushed(x: Bounded) -> Bounded:
    least = format_of(x.dtype).smallest_normal
    above, below = (x.lo > 0) & (x.lo < least), (x.hi < 0) & (x.hi > -least)
    if not (above.any() or below.any()):
        return x
    return Bounded(np.where(above, 0.0, x.lo), np.where(below, -0.0, x.hi), x.dtype)


def after_flushes(contract: Contract, x: Bounded, count: int) -> Bounded:
    """For a step within an operator, whose loss a later step magnifies: a root, or a factor."""
    if contract.subnormals or count < 1:
        return x
    lost = count * format_of(x.dtype).smallest_normal
    return settle(x.lo - lost, x.hi + lost, x.dtype, x)
