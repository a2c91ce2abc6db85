"""Oracles that need no reference, for ablations.py: a case against an equivalent of itself.

Without a schedule, the mini compiler keeps the order of all arithmetic, so twins agree to the bit.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from fuzzir.case import Case
from fuzzir.triage.shrink.calls import inline_call
from fuzzir.triage.shrink.shapes import fix_symbolic_sizes
from fuzzir_compiler.pipeline import DEFAULT_PASSES, completed
from fuzzir_oracles.outcome import Outcome, Returned, arrays_in

_REORDERING, _FUSING = ("ApplySchedule", "DefaultSchedule"), ("FuseOps", "FuseTIR")


def _without(case: Case, names: tuple[str, ...]) -> Case:
    passes = DEFAULT_PASSES if case.passes is None else case.passes
    return replace(case, passes=tuple(name for name in passes if name not in names))


def _twins(case: Case) -> Iterator[Case | None]:
    yield replace(case, passes=completed(case.module, ())).with_options({"llvm_opt": 0})
    yield _without(case, _FUSING)
    yield next(fix_symbolic_sizes(case), None)
    yield next(inline_call(case), None)


def twins_disagree(case: Case, run: Callable[[Case], Outcome]) -> bool:
    """Unoptimised, unfused, at fixed sizes, and with a call written out."""
    for tensors in case.inputs:
        one = replace(_without(case, _REORDERING), inputs=(tensors,))
        first = run(one)
        if any(twin and _differ(first, run(twin)) for twin in _twins(one)):
            return True
    return False


def _differ(a: Outcome, b: Outcome) -> bool:
    if not isinstance(a, Returned) or not isinstance(b, Returned):
        return False
    with np.errstate(invalid="ignore"):
        return not all(
            np.array_equal(x.astype(np.float64), y.astype(np.float64), equal_nan=True)
            for x, y in zip(arrays_in(a.runs[0].result), arrays_in(b.runs[0].result), strict=True)
        )
