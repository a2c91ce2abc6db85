"""Turns a failing case into a finding, with as little work as it takes to see that it is known."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from fuzzir.case import Case
from fuzzir.run.check import Checker
from fuzzir.triage.bucket import (
    Bucket,
    bucket_of,
    depends_on_operators,
    is_hang,
    is_same_failure,
    severity,
    unreduced,
)
from fuzzir.triage.reducer import Reducer
from fuzzir.triage.reproducer import reproducer_of
from fuzzir_oracles.judge import Status, Verdict
from fuzzir_oracles.outcome import Failure, Kind


@dataclass(frozen=True)
class Finding:
    bucket: Bucket
    # The cause as it looked half-way through reduction, by which repeats are recognised.
    early_bucket: Bucket
    case: Case
    original: Case
    failure: Failure
    faults: tuple[str, ...]
    reproducer: Mapping[str, str | bytes]
    reduced: bool
    flaky: bool
    version: str = ""
    # Why the harness may be the one at fault, if it may.
    doubt: str = ""
    # What torch says of a wrong element.
    cross_check: str = ""
    # None until repro.py has been run.
    repro_status: int | None = None
    repro_output: str = ""
    evidence: Mapping[str, object] | None = None
    # The class of mistake, if the module is invalid.
    defect: str = ""

    @property
    def verdict(self) -> Verdict:
        return Verdict(Status.FAIL, self.failure, defect=self.defect)


def triage(
    checker: Checker,
    faultless: Checker,
    case: Case,
    verdict: Verdict,
    known: Mapping[Bucket, int],
    must_stop: Callable[[], bool] = lambda: False,
) -> Finding | Bucket:
    """Gives only the cause if it is `known`, at this severity or more.

    `faultless` runs the same target with no seeded fault. What fails there too is a real bug.
    """
    original = case
    checker, case, verdict = plainest_form(checker, faultless, case, verdict)
    target = checker.target
    assert verdict.failure
    reducer = Reducer(checker, case, verdict, must_stop)

    def current_bucket() -> Bucket:
        return bucket_of(
            target, reducer.case, reducer.verdict, reducer.blame, seeded=bool(target.faults)
        )

    is_cut_short = False
    if depends_on_operators(target, verdict, reducer.blame):
        reducer.reduce_graph()
        is_cut_short = must_stop() and len(reducer.case.module.operators()) > 1
    early_bucket = unreduced(current_bucket(), known) if is_cut_short else current_bucket()
    if known.get(early_bucket, -1) >= severity(verdict.failure.kind):
        return early_bucket

    if flaky := is_flaky(checker, case, verdict):
        early_bucket = Bucket("flaky", "unknown", verdict.failure.kind.value, bool(target.faults))
    else:
        reducer.reduce_fully()
    bucket = early_bucket if flaky or is_cut_short else current_bucket()
    return make_finding(checker, reducer, original, bucket, early_bucket, flaky=flaky)


def plainest_form(
    checker: Checker, faultless: Checker, case: Case, verdict: Verdict
) -> tuple[Checker, Case, Verdict]:
    """Without the seeded faults if it needs none, and with all the target's own checks."""
    if checker.target.faults and is_same_failure(verdict, faultless.check(case)):
        checker = faultless
    # Invalid IR shows in many ways further on, and in one way to the verifier.
    checked = case if is_hang(verdict) else checker.target.with_all_checks(case)
    if checked != case and (again := checker.check(checked)).failure:
        return checker, checked, again
    return checker, case, verdict


def is_flaky(checker: Checker, case: Case, verdict: Verdict) -> bool:
    # A fresh worker, in case an earlier case damaged this one.
    checker.sandbox.close()
    return not is_same_failure(verdict, checker.check(case))


def make_finding(
    checker: Checker,
    reducer: Reducer,
    original: Case,
    bucket: Bucket,
    early_bucket: Bucket,
    *,
    flaky: bool,
) -> Finding:
    target, case, failure = checker.target, reducer.case, reducer.verdict.failure
    assert failure
    if failure.kind == Kind.VALID_REFUSED:
        original, case = (replace(each, expect="accept") for each in (original, case))
    return Finding(
        bucket=bucket,
        early_bucket=early_bucket,
        case=case,
        original=original,
        failure=failure,
        faults=target.faults,
        reproducer=reproducer_of(checker, case),
        reduced=reducer.finished,
        flaky=flaky,
        version=target.version,
        defect=reducer.verdict.defect,
    )
