"""The focused generators reach every target that can take them, and show what they are for."""

from dataclasses import replace
from unittest import mock

import pytest

from fuzzir import format_case
from fuzzir.generate.capabilities import Capabilities, Selection
from fuzzir.generate.cases import draw_case
from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.focused import focused_generators, gradients
from fuzzir.targets.mini.adapter import MiniTarget
from fuzzir.targets.mini.generation import CAPABILITIES, FOLDS, HAZARDS
from fuzzir_compiler import ir
from fuzzir_compiler.ir import infer
from fuzzir_compiler.schedule import stages, state
from fuzzir_oracles.judge import judge
from fuzzir_oracles.outcome import Kind
from support import focused_cases, generator_of

PLAIN = Capabilities(features=frozenset())


def name_of(generator):
    return f"{generator.add.__module__.rpartition('.')[2]}.{generator.add.__name__}"


def failure_of(case, expectation):
    outcome = MiniTarget().run(case, mock.Mock())
    return judge(expectation, outcome, must_refuse=case.expect == "refuse").failure


@pytest.mark.parametrize("generator", focused_generators(CAPABILITIES), ids=name_of)
def test_its_cases_pass_on_the_mini_compiler(generator):
    drawn = list(focused_cases(generator, 3))
    assert drawn
    for case, expectation in drawn:
        assert failure_of(case, expectation) is None, format_case(case)


def test_a_target_gets_those_whose_features_it_has():
    plain = set(focused_generators(PLAIN))
    with_kernels = set(focused_generators(Capabilities(features=frozenset({"kernels"}))))
    assert {each.needs for each in plain} == {()}
    assert set(map(name_of, with_kernels - plain)) == {
        "programs.add_kernels",
        "programs.add_gathers",
    }
    assert HAZARDS in set(focused_generators(CAPABILITIES)) - with_kernels


@pytest.mark.parametrize("generator", focused_generators(PLAIN), ids=name_of)
def test_its_cases_keep_to_what_a_target_takes(generator):
    selection = Selection(exclude_operators=("add", "reshape"), dtypes=("float32", "int32"))
    drawn = list(focused_cases(generator, 10, selection.narrow(PLAIN)))
    assert drawn
    for case, _ in drawn:
        bindings = [b for function in case.module.functions for b in function.body]
        tensors = ir.tensors_in(*(b.type for b in bindings))
        assert not {"add", "reshape", "call_tir"} & set(case.module.operators())
        assert not any(isinstance(b.value, ir.View) for b in bindings)
        # Comparisons give bools, and argmax gives int64.
        assert {each.dtype for each in tensors} <= {"float32", "int32", "bool", "int64"}
        assert all(isinstance(size, int) and size for each in tensors for size in each.shape)
        assert (case.passes, case.schedule, case.options) == (None, (), ())


def test_hazards_show_a_schedule_that_ignores_dependences(monkeypatch):
    require = stages.require

    def lax(condition, reason):
        require(condition or reason == "another block writes what it uses", reason)

    monkeypatch.setattr(stages, "require", lax)
    culprit = next(each for each in focused_cases(HAZARDS, 500) if failure_of(*each))
    monkeypatch.undo()
    assert failure_of(*culprit) is None


@pytest.mark.parametrize("taken", ["independent", "commutative"])
def test_folds_show_a_schedule_that_takes_a_freedom_for_granted(monkeypatch, taken):
    freedom = state._freedom
    monkeypatch.setattr(state, "_freedom", lambda block: replace(freedom(block), **{taken: True}))
    culprit = next(each for each in focused_cases(FOLDS, 60) if failure_of(*each))
    monkeypatch.undo()
    assert failure_of(*culprit) is None


def test_a_gradient_that_inference_wrongly_refuses_stays_in_the_case(monkeypatch):
    def refuse(*_):
        raise ir.DiagnosticError("no")

    monkeypatch.setattr(infer, "_gradient_type", refuse)
    drawn = next(focused_cases(generator_of(gradients.add_primitives), 5))
    assert failure_of(*drawn).kind == Kind.VALID_REFUSED


def test_a_type_that_inference_gets_wrong_becomes_a_case(monkeypatch):
    wrong = replace(ir.OPERATORS["flip"], infer=lambda x, axes: ir.TensorType((), x.dtype))
    monkeypatch.setitem(ir.OPERATORS, "flip", wrong)
    capabilities = Capabilities(frozenset({("flip", "float32")}), frozenset({"invalid"}))
    case, expectation = draw_case(SeededDraw(1), ops=1, broken_share=0, capabilities=capabilities)
    assert failure_of(case, expectation).kind == Kind.VALID_REFUSED
    monkeypatch.undo()
    assert failure_of(case, expectation) is None
