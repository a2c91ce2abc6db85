"""Faults in the arithmetic of indices."""

import functools

from fuzzir_compiler.faults.fault import Fault
from fuzzir_compiler.ir import Index, Ranges, symbolic
from fuzzir_compiler.ir.ranges import Interval
from fuzzir_compiler.kernel.index_rules import floormod_low_digits, period
from fuzzir_compiler.kernel.simplify_indices import settle_term


def _no_carry_below_base(ranges: Ranges, low: Index, base: Index) -> int | None:
    return 0 if ranges.interval(base - low)[0] > 0 else period(ranges, low, base)


def _add_rather_than_subtract(ranges: Ranges, term: Index) -> Index:
    match symbolic.terms_of(term):
        case [([atom], scale)] if scale < 0 and atom.op not in ("min", "max"):
            if ranges.interval(term) == (scale, 0):
                return scale - term
    return settle_term(ranges, term)


class _ForgetfulRanges(Ranges):
    def variable_interval(self, name: str) -> Interval:
        return self.expand(name)


FAULTS = [
    Fault(
        "floormod-negative-addend",
        "index.floormod_low_digits",
        functools.partial(floormod_low_digits, carry_of=_no_carry_below_base),
        "SimplifyIndices",
        "an addend is pulled out of a floormod if it is below the stride, even if it is negative",
        "https://github.com/apache/tvm/commit/6991396aa159aff54e187271dc8f536df5314395",
    ),
    Fault(
        "negated-mod-two-flipped",
        "index.term",
        _add_rather_than_subtract,
        "SimplifyIndices",
        "subtracting a term of extent 2 becomes adding it and subtracting 1, which flips it",
        "https://github.com/apache/tvm/commit/f622e7f180bdb95c9d3121bb1f78fe459a57812a",
    ),
    Fault(
        "interval-relaxation-exponential",
        "index.ranges",
        _ForgetfulRanges,
        "SimplifyIndices",
        "a variable's bounds are expanded anew at each mention; loops start at 0 here, so the cost "
        "doubles at each loop whose extent names the one outside it twice",
        "https://github.com/apache/tvm/commit/96b825700288d568ca6ea67351c0b035f7170f43",
    ),
]
