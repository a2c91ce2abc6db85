"""When two wrong results are wrong in the same way: by one offset, one ratio or one value."""

import enum
import math
from collections.abc import Iterable

import numpy as np

from fuzzir_oracles.bounded import Bounded
from fuzzir_oracles.outcome import Mistake

# Of the offset that a law predicts.
_TOLERANCE = 0.02


class Law(enum.Enum):
    """What stays the same from one wrong element to the next."""

    OFFSET = enum.auto()
    RATIO = enum.auto()
    VALUE = enum.auto()

    def links(self, example: Mistake, other: Mistake) -> bool:
        if self is Law.VALUE:
            are_nan = math.isnan(example.actual) and math.isnan(other.actual)
            return are_nan or example.actual == other.actual
        if self is Law.RATIO and math.isinf(other.expected):
            return example.actual * example.expected * other.expected == other.actual
        if not math.isfinite(example.actual + example.offset + other.offset):
            return False
        if self is Law.RATIO and example.expected == 0:
            return False
        scale = other.expected / example.expected if self is Law.RATIO else 1.0
        predicted = scale * example.offset
        allowed = _TOLERANCE * abs(predicted) + abs(scale) * example.slack + other.slack
        if math.isinf(other.actual):
            return predicted * other.offset >= 0 and abs(predicted) + allowed >= abs(other.offset)
        return abs(other.offset - predicted) <= allowed

    def would_show(self, example: Mistake, bounds: Bounded) -> bool:
        """Whether a result that is wrong by this law would be outside those bounds."""
        with np.errstate(all="ignore"):
            match self:
                case Law.OFFSET:
                    predicted = bounds.centre + example.offset / 2
                case Law.RATIO:
                    predicted = bounds.centre * (
                        1 + np.divide(example.offset, example.expected) / 2
                    )
                case Law.VALUE:
                    predicted = np.full(bounds.shape, example.actual)
            if not bounds.is_float:
                return bool(np.any((predicted < bounds.lo) | (predicted > bounds.hi)))
            return not bounds.contains(np.asarray(predicted).astype(bounds.dtype)).all()


def laws_linking(example: Mistake, others: Iterable[Mistake]) -> set[Law]:
    """Those by which each of the others is as wrong as the example."""
    listed = list(others)
    return {law for law in Law if all(law.links(example, other) for other in listed)}
