"""The passes whose documented job is to regroup products, which floats do not take exactly."""

from dataclasses import replace

import numpy as np

from fuzzir.case import Case
from fuzzir.case.excerpts import traces_of
from fuzzir.targets.identities import may_be_by_design
from fuzzir_oracles.bounded import leaves
from fuzzir_oracles.outcome import Failure

# "Reorder x*(A*B) to (x*A)*B", and "Expand matmul(x, A+B) to matmul(x,A) + matmul(x,B)".
_REGROUPING = ("AdjustMatmulOrder", "ExpandMatmulOfSum")


def without_regrouping(case: Case, failure: Failure) -> Case | None:
    """The case without those passes, if another grouping could account for its wrong numbers."""
    passes = case.passes or ()
    others = tuple(name for name in passes if name not in _REGROUPING)
    if case.original or others == passes:
        return None
    is_by_design = may_be_by_design(case, failure) or _has_infinity(case)
    return replace(case, passes=others or None) if is_by_design else None


def _has_infinity(case: Case) -> bool:
    """It meets a zero, or the other infinity, in one grouping and not in another."""
    values = (x for trace in traces_of(case) for x in leaves(*trace.values()))
    return any(np.isinf(x.magnitude).any() for x in values if x.is_float)
