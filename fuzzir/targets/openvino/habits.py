"""Tells the two mistakes that the CPU plugin makes on integers, in one operator after another."""

import numpy as np

from fuzzir.case import Case
from fuzzir.case.excerpts import traces_of
from fuzzir.case.original.graph import graph_of
from fuzzir.targets.target import COMMON_TO_OPERATORS
from fuzzir_compiler import ir
from fuzzir_oracles.bounded import leaves
from fuzzir_oracles.outcome import Failure

SATURATION = f"Saturating 8-bit arithmetic {COMMON_TO_OPERATORS}"
THROUGH_FLOAT32 = f"Integer arithmetic in float32 {COMMON_TO_OPERATORS}"
# In fuzzir's names and in ATen's. Of ONNX's own nodes, only BitShift is judged where it overflows.
_MAY_OVERFLOW = """BitShift abs add cumsum einsum floor_divide left_shift matmul mul multiply neg
negative prod scatter scatter_elements scatter_nd square sub subtract sum trunc_divide"""
# What a float32 beyond int32's range becomes: either end, or the last float32 within it.
_OVERFLOWS = -(2**31), 2**31 - 128, 2**31 - 1
# No product of two integers of this size overflows.
_LARGE = 2**15
# A few roundings, as a share of the greatest value.
_ROUNDING = 4 * float(np.finfo("float32").eps)


def habit_behind(case: Case, failure: Failure) -> str:
    """As `Adapter.locate` gives it, or "". The case is reduced, so its values are needed."""
    # Only integers and bools have no slack.
    if not failure.mistakes or any(each.slack for each in failure.mistakes):
        return ""
    values = _values_in(case)
    if _saturates(case, failure, {x.dtype.name for x in values}):
        return SATURATION
    words = [x for x in values if x.dtype.name in ("int32", "int64") and x.size]
    return THROUGH_FLOAT32 if _is_rounded(failure, words) else ""


def _saturates(case: Case, failure: Failure, dtypes: set[str]) -> bool:
    ranges = [np.iinfo(dtype) for dtype in dtypes & {"int8", "uint8"}]
    ends = {end for each in ranges for end in (each.min, each.max)}
    operators = {name.rstrip("_") for name in case.operators()}
    may_overflow = not operators.isdisjoint(_MAY_OVERFLOW.split())
    return may_overflow and all(each.actual in ends for each in failure.mistakes)


def _is_rounded(failure: Failure, words: list[ir.Array]) -> bool:
    """Whether each mistake is one that float32 explains, by its rounding or by an overflow."""
    wide = np.concatenate([np.zeros(0), *(x.astype("float64").ravel() for x in words)])
    inexact = np.abs(wide[wide.astype("float32") != wide])
    most = _ROUNDING * inexact.max(initial=0)
    ends = _OVERFLOWS if np.abs(wide).max(initial=0) > _LARGE else ()
    return all(abs(each.offset) <= most or each.actual in ends for each in failure.mistakes)


def _values_in(case: Case) -> list[ir.Array]:
    if case.original:
        return [each.data.array() for each in graph_of(case.original).arguments]
    trees = (tree for trace in traces_of(case) for tree in trace.values())
    inputs = (x for arrays in case.arrays() for x in arrays)
    return [*inputs, *(x.lo for tree in trees for x in leaves(tree))]
