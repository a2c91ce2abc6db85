"""Faults in the schedule primitives."""

from fuzzir_compiler import ir
from fuzzir_compiler.faults.fault import Fault
from fuzzir_compiler.schedule.loops import residue_class


def _residue_by_divisor(dividend: ir.Index, divisor: int) -> int:
    base, step = residue_class(dividend, divisor)
    return base % divisor if step > 1 else 0


def _every_guard(partial: ir.Block) -> ir.Shape:
    return partial.guards


FAULTS = [
    Fault(
        "split-guard-lost-by-bad-mod-bound",
        "split.least_remainder",
        _residue_by_divisor,
        "ApplySchedule",
        "the bound of a floormod reduces the residue by the divisor and not by the gcd, and so "
        "proves the guard of a split redundant",
        "https://github.com/apache/tvm/commit/dcdf32bd480baebe6b2a86962719138ef4e435e3",
    ),
    Fault(
        "rfactor-stale-tail-guard",
        "rfactor.merge_guards",
        _every_guard,
        "ApplySchedule",
        "rfactor leaves the tail's guard on a new block, outside the loops that the guard names",
        "https://github.com/apache/tvm/commit/e929ea62b1aa3dff8f62b4d58eb475923d14e9f4",
    ),
]
