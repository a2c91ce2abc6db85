"""What is done only for speed changes no case and no bound."""

from unittest import mock

import numpy as np

from fuzzir.generate.cases import draw_case
from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.graph import Graph
from fuzzir_oracles.bounded import leaves
from fuzzir_oracles.judge import expect
from fuzzir_oracles.reference.graph import Reference


def _drawn(count):
    return [draw_case(SeededDraw(seed), ops=10, broken_share=0) for seed in range(count)]


def test_giving_up_early_on_a_step_saves_work_and_changes_no_case():
    with mock.patch.object(
        Reference, "binding", autospec=True, side_effect=Reference.binding
    ) as binding:
        quick, work = _drawn(80), binding.call_count
        with mock.patch.object(Graph, "_check_prospects"):
            thorough = _drawn(80)
    assert [case for case, _ in quick] == [case for case, _ in thorough]
    assert work < binding.call_count - work


def test_the_bounds_from_generation_are_those_of_a_replay():
    for case, expectation in _drawn(80):
        replayed = expect(case.module, case.arrays()).results
        for ours, theirs in zip(leaves(expectation.results), leaves(replayed), strict=True):
            np.testing.assert_array_equal((ours.lo, ours.hi), (theirs.lo, theirs.hi))
