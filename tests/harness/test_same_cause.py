"""Which reduced cases have one cause, from their patterns alone."""

from dataclasses import replace

import numpy as np

from fuzzir.targets.target import COMMON_TO_OPERATORS
from fuzzir.triage.causes import KnownBug, has_same_cause
from fuzzir.triage.pattern import Call, Pattern, Way
from fuzzir.triage.survey import Survey
from fuzzir_oracles.judge import Status, Verdict
from fuzzir_oracles.outcome import Failure, Kind, Mistake
from support import case_of, ramp


def test_a_wrong_shape_from_one_pass_is_one_cause_within_a_family():
    def bug(expression, place="Pull (transformation)"):
        text = f'def main(x: R.Tensor((2, 3), "float32")):\n    return {expression}'
        case = case_of(
            "@R.function\n" + text.replace("(y", "(R.expand_dims(x, axes=[0])"), ramp(2, 3)
        )
        verdict = Verdict(Status.FAIL, Failure(Kind.WRONG_TYPE, f"the shape of {expression}"))
        pattern = replace(Survey(case).pattern, is_complete=False)
        return KnownBug("", case, verdict, "transformations", pattern=pattern, location=place)

    known = bug("R.sum(y, axes=[1])")
    assert has_same_cause(known, bug("R.max(y, axes=[1])"))
    assert not has_same_cause(known, bug("R.max(y, axes=[1])", "Push (transformation)"))
    assert not has_same_cause(known, bug("R.flip(y, axes=[1])"))


def test_a_spreading_nan_is_one_cause_at_any_rank_within_a_night():
    def bug(operator, trait, *, is_accepted=False):
        text = '@R.function\ndef main(x: R.Tensor((2,), "float32")):\n    return R.abs(x)'
        mistakes = (Mistake(0.0, np.nan, np.nan, 0.0),)
        verdict = Verdict(Status.FAIL, Failure(Kind.NON_FINITE, operator, mistakes=mistakes))
        pattern = Pattern(
            frozenset({Call(operator, "float32")}),
            frozenset({trait}),
            ways=frozenset({Way.GIVES_NON_FINITE}),
            is_complete=True,
        )
        case = case_of(text, ramp(2))
        return KnownBug("", case, verdict, "lowering", pattern=pattern, is_accepted=is_accepted)

    later = bug("conv3d", "infinite")
    assert has_same_cause(bug("conv1d", "nan"), later)
    assert not has_same_cause(bug("conv1d", "nan", is_accepted=True), later)
    assert not has_same_cause(bug("conv1d", "large"), later)
    assert not has_same_cause(bug("avg_pool1d", "nan"), later)


def test_a_habit_is_one_cause_whatever_it_leaves_wrong():
    def bug(kind, place):
        text = '@R.function\ndef main(x: R.Tensor((2,), "float32")):\n    return R.abs(x)'
        verdict = Verdict(Status.FAIL, Failure(kind, "it is wrong"))
        return KnownBug("", case_of(text, ramp(2)), verdict, "", pattern=Pattern(), location=place)

    for place, is_one in [(f"Swallowing {COMMON_TO_OPERATORS}", True), ("Abs (ONNX node)", False)]:
        assert has_same_cause(bug(Kind.WRONG_TYPE, place), bug(Kind.NON_FINITE, place)) == is_one
