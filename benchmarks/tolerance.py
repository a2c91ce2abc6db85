"""The fixed tolerance that most fuzzers use, for comparison with the bounds."""

import numpy as np

from fuzzir_oracles.bounded import leaves
from fuzzir_oracles.judge import Expectation
from fuzzir_oracles.outcome import Outcome, Returned, arrays_in

RTOL, ATOL = 1e-2, 1e-3


def is_beyond_tolerance(expectation: Expectation, outcome: Outcome) -> bool:
    """Against the middle of each bound. An element with no bound is let pass, in its favour."""
    if not isinstance(outcome, Returned) or expectation.problem:
        return False
    for expected, run in zip(expectation.results, outcome.runs, strict=True):
        for bounds, actual in zip(leaves(expected), arrays_in(run.result), strict=False):
            if (bounds.shape, bounds.dtype) != (actual.shape, str(actual.dtype)):
                return True
            with np.errstate(all="ignore"):
                wide = actual.astype(np.float64)
                close = np.isclose(wide, bounds.centre, RTOL, ATOL, equal_nan=True)
            if not (close | bounds.unknown).all():
                return True
    return False
