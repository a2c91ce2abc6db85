"""Triage that sees a failure to be a repeat before reducing it."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fuzzir.case import Case
from fuzzir.run.check import Checker
from fuzzir.targets.protocol import Adapter
from fuzzir.triage.bucket import Bucket, is_stated, signature_of
from fuzzir.triage.finding import Finding, is_flaky, make_finding
from fuzzir.triage.pattern import Pattern, Survey
from fuzzir.triage.reducer import Reducer
from fuzzir.triage.shrink import GRAPH
from fuzzir.triage.shrink.graph import keep_one_input_set
from fuzzir_oracles.judge import Verdict

_MOST_SUSPECTS = 3


@dataclass(frozen=True)
class Occurrence:
    """One way in which a cause has shown."""

    bucket: Bucket
    signature: tuple[str, ...]
    pattern: Pattern
    # Whether the same operators and signature mean the same cause, with no need to ask for blame.
    is_per_operator: bool


def triage_grouped(
    checker: Checker,
    case: Case,
    verdict: Verdict,
    occurrences: Sequence[Occurrence],
    must_stop: Callable[[], bool] = lambda: False,
) -> tuple[Occurrence, Finding | None] | None:
    """The finding comes only with a new cause. None if time ran out before the cause was plain."""
    assert verdict.failure
    target, signature = checker.target, signature_of(verdict.failure)
    alike = [each for each in occurrences if each.signature == signature]
    reducer = Reducer(checker, case, verdict, must_stop)

    def recognised(*, among_others: bool = False) -> tuple[Occurrence, None] | None:
        survey = Survey(reducer.case)
        general = {site.call.general for site in survey.sites}
        for each in alike:
            if (
                each.is_per_operator
                and (among_others or general == {call.general for call in each.pattern.calls})
                and survey.matches(each.pattern, any_width=True)
            ):
                calls, old = survey.pattern.calls, each.pattern
                pattern = Pattern(calls, old.traits, old.options, old.passes)
                return Occurrence(each.bucket, signature, pattern, is_per_operator=True), None
        return None

    # The program stays the same, so a target that keeps its last one need not compile.
    reducer.take_first(keep_one_input_set(case))
    survey = Survey(reducer.case)
    suspects = (survey.matches(each.pattern, any_width=True) for each in alike)
    excerpts = map(survey.excerpt, itertools.islice(filter(None, suspects), _MOST_SUSPECTS))
    if (reducer.take_first(excerpts) or len(survey.sites) == 1) and (known := recognised()):
        return known
    reducer.bisect()
    if known := recognised():
        return known
    reducer.shrink([*GRAPH])
    if known := recognised():
        return known
    reducer.shrink([target.simpler_settings])
    if must_stop():
        return None
    early = _occurrence(target, reducer, reducer.blame)
    if not early.is_per_operator and any(each.bucket == early.bucket for each in alike):
        return early, None

    flaky = is_flaky(checker, reducer.case, reducer.verdict)
    if not flaky:
        reducer.reduce_fully()
    # What stays beside a known pattern is mostly there to feed it, or to let it show.
    if known := recognised(among_others=True):
        return known
    found = _occurrence(target, reducer, reducer.blame)
    if flaky:
        found = Occurrence(
            Bucket("flaky", "unknown", signature[0], False), signature, found.pattern, True
        )
    elif any(each.bucket == found.bucket for each in occurrences):
        return found, None
    return found, make_finding(checker, reducer, case, found.bucket, found.bucket, flaky=flaky)


def as_reduced(
    checker: Checker, case: Case, verdict: Verdict, blame: str
) -> tuple[Occurrence, Finding]:
    """For the case of an earlier finding. Its `blame` is found again only if it is empty."""
    reducer = Reducer(checker, case, verdict)
    reducer.finished = True
    found = _occurrence(checker.target, reducer, blame or reducer.blame)
    return found, make_finding(checker, reducer, case, found.bucket, found.bucket, flaky=False)


def _occurrence(target: Adapter, reducer: Reducer, blame: str) -> Occurrence:
    failure = reducer.verdict.failure
    assert failure
    signature, pattern = signature_of(failure), Survey(reducer.case).pattern
    is_per_operator = not is_stated(failure) and target.is_per_operator(blame)
    detail = pattern.detail if is_per_operator else failure.signature
    return Occurrence(
        Bucket(signature[0], blame, detail, False), signature, pattern, is_per_operator
    )
