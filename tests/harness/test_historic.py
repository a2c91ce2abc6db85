"""Each case in corpora/historic/ meets the fault of its name. The plug-in replays it without."""

import pytest

from fuzzir import load_case
from fuzzir.run.check import Checker
from fuzzir.run.sandbox import Limits
from fuzzir.targets import load_target
from fuzzir.triage.blame import find_blame
from fuzzir_compiler.faults import FAULTS
from fuzzir_compiler.pipeline import RULES
from support import ROOT

CASES = sorted((ROOT / "corpora" / "historic").glob("*.fzr"))
# Several times what any of these cases needs, and short enough to wait out a hang.
LIMITS = Limits(seconds=1.0)


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_the_case_fails_with_its_fault_and_blame_names_the_stage(path):
    case, fault = load_case(path), FAULTS[path.stem]
    with Checker(load_target("mini", [fault.name]), LIMITS) as checker:
        verdict = checker.check(case)
        assert verdict.failure, verdict
        assert find_blame(checker, case, verdict) == fault.blame


def test_each_fault_replaces_a_rule_that_exists():
    assert {fault.rule for fault in FAULTS.values()} <= RULES.keys()
