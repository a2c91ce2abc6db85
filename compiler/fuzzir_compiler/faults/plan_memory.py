"""Faults in PlanMemory."""

import ctypes
import functools
import math
from collections.abc import Sequence

from fuzzir_compiler import ir
from fuzzir_compiler.faults.fault import Fault
from fuzzir_compiler.ir.lifetimes import byte_count, sharing

_LARGEST_SIZE = 2**63 - 1


def _aliased_but_for_views(value: ir.Value) -> Sequence[str]:
    return () if isinstance(value, ir.View) else value.args


def _fits_at_upper_bound(tensor: ir.TensorType, capacity: ir.Index) -> bool:
    bounds = [ir.Ranges().interval(size) for size in tensor.shape]
    needed = byte_count(tensor)
    if all(low > 0 or high < math.inf for low, high in bounds):
        count = math.prod(int(min(high, _LARGEST_SIZE)) for _, high in bounds)
        needed = ctypes.c_int64(count * ir.bit_width(tensor.dtype) // 8).value
    return ir.Ranges().interval(capacity - needed)[0] >= 0


FAULTS = [
    Fault(
        "planner-misses-lowered-reshape-alias",
        "plan_memory.sharing",
        functools.partial(sharing, aliased=_aliased_but_for_views),
        "PlanMemory",
        "a reshape that is already a view does not keep its source's storage alive",
        "https://github.com/apache/tvm/commit/cec83d1badecf35ba73dc206dc5d206ad4eea12e",
    ),
    Fault(
        "planner-static-size-without-upper-bound",
        "plan_memory.fits",
        _fits_at_upper_bound,
        "PlanMemory",
        "a size with only a lower bound is planned at the largest integer, and its bytes wrap; "
        "no bounds are declared here, so the lower bound is that of a size such as n + 2",
        "https://github.com/apache/tvm/commit/c866abc43c5525b78850d6fd24fba0d250c2949c",
    ),
]
