"""Tells the mistakes that the CPU plugin makes in one operator after another."""

import numpy as np

from fuzzir.case import Case
from fuzzir.case.excerpts import traces_of
from fuzzir.case.original.graph import graph_of
from fuzzir.targets.target import COMMON_TO_OPERATORS, Bench
from fuzzir_compiler import ir
from fuzzir_oracles.bounded import leaves
from fuzzir_oracles.outcome import Failure, Kind, Unsupported

SATURATION = f"Saturating 8-bit arithmetic {COMMON_TO_OPERATORS}"
THROUGH_FLOAT32 = f"Integer arithmetic in float32 {COMMON_TO_OPERATORS}"
ROUNDED_QUOTIENT = f"Rounding 8-bit quotients to the nearest {COMMON_TO_OPERATORS}"
SWALLOWED_REFUSAL = f"Swallowing a refusal on one thread {COMMON_TO_OPERATORS}"
# In fuzzir's names and in ATen's. Of ONNX's own nodes, only BitShift is judged where it overflows.
_MAY_OVERFLOW = """BitShift abs add addmm baddbmm bmm cumsum einsum floor_divide left_shift linear
matmul mm mul multiply neg negative prod scatter scatter_elements scatter_nd square sub subtract sum
trunc_divide"""
# The plugin adds the negated operand, and -128 is negated to 127.
_SUBTRACTING = "Sub floor_divide rsub sub subtract"
# The front end shifts by dividing.
_DIVIDING = "BitShift Div div floor_divide right_shift trunc_divide"
# These subtract a product that is about as large as the dividend.
_REMAINDERS = "Mod floor_mod fmod remainder trunc_mod"
# What a float32 beyond int32's range becomes: either end, or the last float32 within it.
_OVERFLOWS = -(2**31), 2**31 - 128, 2**31 - 1
# No product of two integers of this size overflows.
_LARGE = 2**15
# float32 holds every integer up to this size.
_EXACT = 2**24
# A few roundings, as a share of the greatest value.
_ROUNDING = 4 * float(np.finfo("float32").eps)


def swallowed_error(case: Case, bench: Bench) -> str:
    """For wrong results on one thread: what the plugin raises on two, as a place, or "".

    A refusal is its right, so only the swallowing is wrong. An error is a bug of those operators.
    """
    match bench.run(case.with_options({"threads": 2})):
        case Unsupported():
            return SWALLOWED_REFUSAL
        case Failure(kind=Kind.INTERNAL_ERROR, message=error):
            operators = ", ".join(sorted(set(case.operators())))
            return f"{operators} (one thread swallows an error that two raise: {error})"
    return ""


def habit_behind(case: Case, failure: Failure) -> str:
    """One on integers, as `Adapter.locate` gives it, or "". The reduced case needs its values."""
    # Only integers and bools have no slack.
    if not failure.mistakes or any(each.slack for each in failure.mistakes):
        return ""
    # A quantised result is meant to be rounded and saturated, so those say nothing of a mistake.
    if _calls(case, "QuantizeLinear quantize"):
        return ""
    values = _values_in(case)
    bytes_ = [x for x in values if x.dtype.name in ("int8", "uint8")]
    if _calls(case, _MAY_OVERFLOW) and _is_at_ends(failure, bytes_):
        return SATURATION
    if bytes_ and all(abs(each.offset) == 1 for each in failure.mistakes):
        if _calls(case, _SUBTRACTING) and any(x.min(initial=0) == -128 for x in bytes_):
            return SATURATION
        if _calls(case, _DIVIDING):
            return ROUNDED_QUOTIENT
    words = [x for x in values if x.dtype.name in ("int32", "int64") and x.size]
    is_rounded = _is_rounded(failure, words, has_products=_calls(case, _REMAINDERS))
    return THROUGH_FLOAT32 if is_rounded else ""


def _calls(case: Case, operators: str) -> bool:
    return any(name.rstrip("_") in operators.split() for name in case.operators())


def _is_at_ends(failure: Failure, arrays: list[ir.Array]) -> bool:
    ends = {end for x in arrays for end in ir.extremes(x.dtype.name)}
    return all(each.actual in ends for each in failure.mistakes)


def _is_rounded(failure: Failure, words: list[ir.Array], *, has_products: bool) -> bool:
    """Whether each mistake is one that float32 explains, by its rounding or by an overflow."""
    wide = np.concatenate([np.zeros(0), *(x.astype("float64").ravel() for x in words)])
    is_inexact = np.abs(wide) > _EXACT if has_products else wide.astype("float32") != wide
    most = _ROUNDING * np.abs(wide[is_inexact]).max(initial=0)
    ends = _OVERFLOWS if np.abs(wide).max(initial=0) > _LARGE else ()
    return all(abs(each.offset) <= most or each.actual in ends for each in failure.mistakes)


def _values_in(case: Case) -> list[ir.Array]:
    if case.original:
        return [each.data.array() for each in graph_of(case.original).arguments]
    trees = (tree for trace in traces_of(case) for tree in trace.values())
    inputs = (x for arrays in case.arrays() for x in arrays)
    # The reference holds narrow integers in int64.
    made = (x.lo.astype(x.dtype) for tree in trees for x in leaves(tree) if not x.is_float)
    return [*inputs, *made]
