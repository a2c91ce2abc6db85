"""Triage for a compiler whose runs are dear: see that a failure is known before reducing it."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fuzzir.case import Case
from fuzzir.run.check import Checker
from fuzzir.targets.protocol import Adapter
from fuzzir.triage.cause import Cause, is_stated, symptom_of
from fuzzir.triage.finding import Finding, is_flaky, make_finding
from fuzzir.triage.reducer import Reducer
from fuzzir.triage.shrink import GRAPH
from fuzzir.triage.shrink.graph import keep_one_input_set
from fuzzir.triage.trigger import Survey, Trigger
from fuzzir_oracles.judge import Verdict

_MOST_SUSPECTS = 3


@dataclass(frozen=True)
class Sighting:
    """One way in which a cause has shown."""

    cause: Cause
    symptom: tuple[str, ...]
    trigger: Trigger
    # Whether the same operators and symptom mean the same cause, with no need to ask for blame.
    is_per_operator: bool


def triage_grouped(
    checker: Checker,
    case: Case,
    verdict: Verdict,
    sightings: Sequence[Sighting],
    must_stop: Callable[[], bool] = lambda: False,
) -> tuple[Sighting, Finding | None] | None:
    """The finding comes only with a new cause. None if time ran out before the cause was plain."""
    assert verdict.failure
    target, symptom = checker.target, symptom_of(verdict.failure)
    alike = [each for each in sightings if each.symptom == symptom]
    reducer = Reducer(checker, case, verdict, must_stop)

    def recognised(*, among_others: bool = False) -> tuple[Sighting, None] | None:
        survey = Survey(reducer.case)
        general = {site.call.general for site in survey.sites}
        for each in alike:
            if (
                each.is_per_operator
                and (among_others or general == {call.general for call in each.trigger.calls})
                and survey.matches(each.trigger, any_width=True)
            ):
                calls, old = survey.trigger.calls, each.trigger
                trigger = Trigger(calls, old.traits, old.options, old.passes)
                return Sighting(each.cause, symptom, trigger, is_per_operator=True), None
        return None

    # The program stays the same, so a target that keeps its last one need not compile.
    reducer.take_first(keep_one_input_set(case))
    survey = Survey(reducer.case)
    suspects = (survey.matches(each.trigger, any_width=True) for each in alike)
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
    early = _sighting(target, reducer, reducer.blame)
    if not early.is_per_operator and any(each.cause == early.cause for each in alike):
        return early, None

    flaky = is_flaky(checker, reducer.case, reducer.verdict)
    if not flaky:
        reducer.reduce_fully()
    # What stays beside a known trigger is mostly there to feed it, or to let it show.
    if known := recognised(among_others=True):
        return known
    found = _sighting(target, reducer, reducer.blame)
    if flaky:
        found = Sighting(Cause("flaky", "unknown", symptom[0], False), symptom, found.trigger, True)
    elif any(each.cause == found.cause for each in sightings):
        return found, None
    return found, make_finding(checker, reducer, case, found.cause, found.cause, flaky=flaky)


def as_reduced(
    checker: Checker, case: Case, verdict: Verdict, blame: str
) -> tuple[Sighting, Finding]:
    """For the case of an earlier finding. Its `blame` is found again only if it is empty."""
    reducer = Reducer(checker, case, verdict)
    reducer.finished = True
    found = _sighting(checker.target, reducer, blame or reducer.blame)
    return found, make_finding(checker, reducer, case, found.cause, found.cause, flaky=False)


def _sighting(target: Adapter, reducer: Reducer, blame: str) -> Sighting:
    failure = reducer.verdict.failure
    assert failure
    symptom, trigger = symptom_of(failure), Survey(reducer.case).trigger
    is_per_operator = not is_stated(failure) and target.is_per_operator(blame)
    detail = trigger.detail if is_per_operator else failure.signature
    return Sighting(Cause(symptom[0], blame, detail, False), symptom, trigger, is_per_operator)
