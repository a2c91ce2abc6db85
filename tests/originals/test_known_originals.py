"""A failure of an original joins a known bug only on evidence, in whichever language it was met."""

from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("onnx")

from fuzzir.campaign.suppression import Suppression
from fuzzir.case import Case
from fuzzir.run.check import Checker
from fuzzir.targets import load_target
from fuzzir.triage.causes import KnownBug, has_same_cause
from fuzzir.triage.finding import Finding
from fuzzir.triage.investigation import Investigator, Knowledge
from fuzzir.triage.pattern import Call, Pattern
from fuzzir.triage.triage import as_bug
from fuzzir_oracles.judge import Status, Verdict
from fuzzir_oracles.outcome import Failure, Kind
from onnx_files import original_of
from originals.test_generated_torch import program

X = np.float32([[0.3, 1.7, -0.6], [1.1, 0.4, 2.2]])


def case_with(call, x=X):
    lines = ["a = aten.tanh.default(x)", f"b = {call}", "c = aten.neg_.default(x)", "return (b,)"]
    return Case.of(program(lines, x=x))


@pytest.fixture
def checker(monkeypatch):
    monkeypatch.setenv("PLANTED", "cumsum,cummax")
    with Checker(load_target("planted_originals:TorchCompiler")) as checker:
        yield checker


def investigated(checker, case, *bugs, keeps_spelling=True):
    investigator = Investigator(checker, checker, keeps_spelling=keeps_spelling)
    knowledge = Knowledge(bugs, {})
    return investigator.investigate(
        case, checker.check(case), knowledge, lambda _: (), lambda: False
    )


@pytest.mark.slow
def test_one_cause_is_one_finding_and_a_second_bug_is_not_hidden(checker):
    found = investigated(checker, case_with("aten.cumsum.default(a, 0)")).triaged
    assert found.needs.startswith("cumsum in float32")
    known = as_bug(found, "first")

    again = case_with("as_method(aten.cumsum_.default(a, -1))", X.astype("float64"))
    assert investigated(checker, again, known).known_id == "first"
    assert Suppression(checker.baselines.trace).held(found.case, [known.pattern])
    assert not Suppression(checker.baselines.trace).held(
        case_with("aten.neg.default(a)"), [known.pattern]
    )

    lines = ["a = aten.cumsum.default(x, 0)", "p = aten.cummax.default(x, 0)", "b = p[0]"]
    both = Case.of(program([*lines, "return (a, b)"], x=X))
    other = investigated(checker, both, known).triaged
    assert isinstance(other, Finding)
    assert other.case.operators() == ["cummax"]


def test_a_generated_program_becomes_a_module_where_that_fails_alike(checker):
    case = case_with("as_function(aten.cumsum.default(a, 0))")
    found = investigated(checker, case, keeps_spelling=False).triaged
    assert (found.case.original, found.case.operators()) == (None, ["cumsum"])
    known = replace(as_bug(found, "module"), is_accepted=False)
    assert investigated(checker, case, known).known_id == "module"


@pytest.mark.parametrize(("what", "is_one"), [("size", True), ("dtype", False)])
def test_dtypes_do_not_tell_two_wrong_shapes_apart(what, is_one):
    def bug(dtype, name):
        graph = f"({name}[2] x) => ({name}[2] y) {{ y = Abs(x) }}"
        case = Case.of(original_of(graph, x=np.ones(2, dtype)))
        verdict = Verdict(Status.FAIL, Failure(Kind.WRONG_TYPE, dtype, signature=what))
        pattern = Pattern(frozenset({Call("Abs", dtype)}), language="onnx", is_complete=True)
        return KnownBug("", case, verdict, "kernel", pattern=pattern)

    assert has_same_cause(bug("int8", "int8"), bug("float32", "float")) == is_one
