"""Finds the stage to blame, by bisection over a target's switches."""

import bisect
from collections.abc import Sequence

from fuzzir.case import Case
from fuzzir.run.check import Checker
from fuzzir.targets.target import Switch
from fuzzir.triage.bucket import is_same_failure
from fuzzir_oracles.judge import Verdict


def find_blame(checker: Checker, case: Case, verdict: Verdict) -> str:
    """The first stage that makes the case fail in that way."""
    failure = verdict.failure
    assert failure

    def fails(switch: Switch) -> bool:
        return is_same_failure(verdict, checker.check(switch.case))

    def fails_plainly(switch: Switch) -> bool:
        plain = checker.check(switch.case)
        # Constant folding runs a kernel early, so the same error may show in another stage.
        is_alike = plain.failure is not None and plain.failure.kind == failure.kind
        return is_same_failure(verdict, plain) or (bool(failure.stage) and is_alike)

    def first_failing(switches: Sequence[Switch]) -> Switch:
        found = switches[bisect.bisect_left(switches, True, hi=len(switches) - 1, key=fails)]
        return first_failing(found.parts) if found.parts else found

    # Most bugs are in the first stage, which has the code for each operator.
    first, *later = checker.target.switches(case, failure)
    guilty = first if not later or fails_plainly(first) else first_failing(later)
    return checker.target.refine_blame(guilty, failure, checker)
