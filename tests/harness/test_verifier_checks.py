"""The checks of the verifier, the prover and the printers each see their own kind of mistake."""

import itertools
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from fuzzir.generate import drills, lemmas, tables
from fuzzir.generate.capabilities import EVERYTHING
from fuzzir.generate.cases import draw_case
from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.intervals import interval_of
from fuzzir.generate.oddities import add_odd_kernel
from fuzzir.generate.plans import add_tenants
from fuzzir.generate.screens import screened
from fuzzir.generate.terms import as_index, draw_term, value_of
from fuzzir.generate.values import draw_tensors
from fuzzir.targets.mini.adapter import MiniTarget
from fuzzir.targets.mini_algebra import check_algebra
from fuzzir.targets.mini_misuse import check_interface
from fuzzir.targets.mini_shortcuts import check_shortcuts
from fuzzir.targets.mini_text import printing
from fuzzir.targets.mini_text.outliers import check_outliers
from fuzzir.targets.mini_text.specimens import check_specimen
from fuzzir.targets.mini_text.typos import check_typos
from fuzzir_compiler import ir, pipeline
from fuzzir_compiler.ir import infer, ranges, symbolic, verifier
from fuzzir_compiler.ir.text import parse_graph, parse_kernel, printer
from fuzzir_compiler.ir.verifier import graph, kernel
from fuzzir_compiler.kernel import simplify_indices
from fuzzir_oracles.bounded import Bounded
from fuzzir_oracles.errors import InvalidModuleError
from fuzzir_oracles.form import check_form
from fuzzir_oracles.judge import judge
from fuzzir_oracles.outcome import Kind
from fuzzir_oracles.reference.graph import Reference
from fuzzir_oracles.reference.sizes import index_value

HEAD = '@T.prim_func\ndef f(a: T.Buffer((4,), "int64"), out: T.Buffer((4,), "int64")):\n '
TOTAL = HEAD + (
    "for i, k in T.grid(4, 3):\n"
    '  with T.block("out", spatial=[i], reduce=[k], where=[k <= i]):\n'
    "   with T.init(): out[i] = 0\n"
    "   out[i] += a[k]"
)


def failures(drawn):
    for case, expectation in filter(None, drawn):
        outcome = MiniTarget().run(case, mock.Mock())
        if failure := judge(expectation, outcome, must_refuse=case.expect == "refuse").failure:
            yield failure


def drilled(monkeypatch, add, count, **changes):
    chosen = next(each for each in drills._WEIGHTS if each.add is add)
    monkeypatch.setattr(drills, "_WEIGHTS", {replace(chosen, **changes): 1})
    return (drills.draw_drill(SeededDraw(seed), EVERYTHING) for seed in range(count))


@pytest.mark.parametrize(
    ("body", "is_valid"),
    [
        ("for i in T.unroll(1): out[i] = 0", True),
        ("for i in T.unroll(0): out[i] = 0", False),
        ("for i in T.vectorized(4): out[i] += a[3 - i]", True),
        ("for i in T.vectorized(3): out[i + 1] = out[i]", False),
        ("for i in T.vectorized(3): out[0] = a[i]", False),
        ("for i in range(4): out[i] = T.index(j)", False),
        ("for i in range(4):\n  for i in range(4): out[i] = 0", False),
        ("for i in range(4): out[i] = T.add(a[i])", False),
        ("for i in range(4): out[i] = a[i] < 0", False),
        ("for i in range(0): out[i, i] = 0", False),
        ("for i in range(j): pass", False),
        ("for i in range(2):\n  for i in range(2): pass", False),
    ],
)
def test_the_rules_of_form_and_the_verifier_agree(body, is_valid):
    module = ir.parse_module(HEAD + body)
    for check, error in ((check_form, InvalidModuleError), (ir.verify, ir.DiagnosticError)):
        if is_valid:
            check(module)
        else:
            with pytest.raises(error):
                check(module)


def test_a_loop_around_nothing_may_not_divide_by_zero():
    with pytest.raises(ir.DiagnosticError, match="the divisor in 4 // i may not be positive"):
        ir.verify(ir.parse_module(HEAD + "for i, j in T.grid(2, 4 // i): pass"))


def test_a_walk_finds_what_a_strict_verifier_refuses(monkeypatch):
    def strict(body):
        yield from check(body)
        yield from ("no" for stmt in body if getattr(stmt, "kind", None) == ir.LoopKind.UNROLLED)

    check = kernel.check_loop_kinds
    drawn = drilled(monkeypatch, add_tenants, 60, walking=1, planned=0)
    monkeypatch.setattr(kernel, "check_loop_kinds", strict)
    assert next(failures(drawn)).kind == Kind.VALID_REFUSED


def test_a_gradient_that_inference_wrongly_refuses_stays_in_the_case(monkeypatch):
    def refuse(*_):
        raise ir.DiagnosticError("no")

    drawn = drilled(monkeypatch, drills._gradients, 5)
    monkeypatch.setattr(infer, "_gradient_type", refuse)
    assert next(failures(drawn)).kind == Kind.VALID_REFUSED


def test_plans_share_slots_and_show_a_verifier_that_forgets_a_tenant(monkeypatch):
    drawn = list(drilled(monkeypatch, add_tenants, 20, walking=0, planned=1))
    plans = [
        [slot for b in case.module.main.body for slot in getattr(b.value, "slots", ())]
        for case, _ in drawn
    ]
    assert sum(len(set(plan)) < len(plan) for plan in plans) >= 5
    assert not list(failures(drawn))
    last_uses = graph.last_uses
    monkeypatch.setattr(graph, "last_uses", lambda *a: {k: v - 1 for k, v in last_uses(*a).items()})
    drawn = drilled(monkeypatch, add_tenants, 20)
    assert next(failures(drawn)).kind == Kind.WRONG_VALUE


@pytest.mark.parametrize("extents", lemmas.EXTENTS, ids=str)
def test_every_lemma_is_true_and_the_prover_follows_it(extents):
    loops = tuple(zip("ij", extents, strict=True))
    points = dict(zip("ijnm", np.indices((7, 7, 4, 4)).reshape(4, -1), strict=True))
    runs = np.logical_and(*(points[name] < index_value(size, points) for name, size in loops))
    points = {name: values[runs] for name, values in points.items()}
    asked = itertools.product(lemmas.LEMMAS, lemmas.all_parts(extents))
    for claim, *facts in {tuple(lemma(parts)) for lemma, parts in asked}:
        holds = np.asarray(index_value(claim, points)) >= 0
        for fact in facts:
            holds = holds | (index_value(fact, points) < 0)
        assert holds.all(), claim
        for order in (facts, facts[::-1]):
            assert ir.Ranges(loops, tuple(order)).proves(claim), claim


def test_lemmas_show_a_prover_that_has_lost_a_rule(monkeypatch):
    assert not list(failures(drilled(monkeypatch, lemmas.add_lemma_kernel, 3)))
    monkeypatch.setattr(ranges, "_proves", lambda known, claim: False)
    drawn = drilled(monkeypatch, lemmas.add_lemma_kernel, 3)
    assert [each.kind for each in failures(drawn)] == [Kind.VALID_REFUSED] * 3


def test_intervals_hold_every_value():
    points = dict(zip("ijn", np.indices((5, 3, 6)).reshape(3, -1), strict=True))
    tight = 0
    for seed in range(300):
        term = draw_term(SeededDraw(seed), "ijn", [("+", "j", 1), ("+", "n", 1)], 3)
        low, high = interval_of(as_index(term), {"i": 5, "j": 3})
        values = value_of(term, points)
        assert low <= np.min(values) <= np.max(values) <= high
        tight += (low, high) == (np.min(values), np.max(values))
    assert tight > 60


@pytest.mark.parametrize(
    ("owner", "name", "wrong", "problem"),
    [
        (ranges.Ranges, "_atom_interval", lambda self, atom: (0, 0), "an interval leaves out"),
        (ranges.Ranges, "_extreme", lambda self, index, upper: 0, "a span leaves out"),
        (ranges, "size_min", ranges.size_max, "the lesser of two sizes"),
    ],
)
def test_listed_values_show_a_wrong_bound(monkeypatch, request, owner, name, wrong, problem):
    def problems():
        modules = (ir.parse_module(f"{HEAD}out[0] = {number}") for number in range(10))
        return [each.message for module in modules if (each := check_algebra(module, ""))]

    assert not problems()
    request.addfinalizer(ranges._proves.cache_clear)
    monkeypatch.setattr(owner, name, wrong)
    assert any(each.startswith(problem) for each in problems())


def test_specimens_show_a_parser_that_misreads_or_trips(monkeypatch):
    def problems():
        draws = (SeededDraw(seed) for seed in range(40))
        return {(check_specimen(d) or check_typos(d, TOTAL)).partition("\n")[0] for d in draws}

    assert problems() == {""}
    monkeypatch.setattr(parse_graph, "_is_none", lambda node: False)
    assert "a valid text is refused" in problems()
    monkeypatch.undo()
    monkeypatch.setattr(parse_kernel, "_guard", lambda node: 0)
    assert "a typo is passed over" in problems()


def test_edits_show_a_printer_that_drops_a_wrong_type(monkeypatch):
    module = ir.parse_module(
        '@R.function\ndef f(x: R.Tensor((2,), "int8")):\n t = (x, x)\n y = t[0]\n return y'
    )

    def problems():
        return [printing.check_edited(SeededDraw(seed), module) for seed in range(10)]

    assert not any(problems())
    monkeypatch.setattr(printer, "_is_evident", lambda binding, types: True)
    assert any(problems())


@pytest.mark.parametrize(("old", "new"), [("a = p", "out = p"), ("k < 3", "i < 4"), ("+=", "*=")])
def test_a_wrong_dag_shows(monkeypatch, old, new):
    (total,) = ir.parse_module(TOTAL).kernels
    assert not printing.check_dag(total)
    wrong = printing.format_dag(total).replace(old, new)
    monkeypatch.setattr(printing, "format_dag", lambda _: wrong)
    assert printing.check_dag(total).startswith("a DAG has")


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16"])
def test_flat_tensors_lie_at_each_extreme(dtype):
    arrays = (draw_tensors(SeededDraw(s), "flat", dtype, [(9,)])[0].array() for s in range(60))
    assert {x[0].item() for x in arrays if (x == x[0]).all()} >= set(ir.extremes(dtype))


def test_a_public_function_must_keep_its_interface():
    text = '@R.function\ndef f(x: R.Tensor((2,), "int8")):\n return x, x'
    module = ir.parse_module(text)
    assert check_interface(module, module) is None
    for changed in (text.replace("x, x", "x,"), text.replace("def f", "def g")):
        assert check_interface(module, ir.parse_module(changed)).kind == Kind.WRONG_TYPE


def test_the_reference_takes_operands_that_the_ir_wrongly_refuses(monkeypatch):
    def refuse(self, call, values):
        raise ir.DiagnosticError("no")

    x = Bounded.exactly(np.float32([1, 2]))
    call = ir.op_call("layer_norm", ["x"], {"bias": "x"})
    monkeypatch.setattr(ir.Operator, "arguments", refuse)
    assert Reference(ir.Module()).type_of(call, [x, x]) == ir.TensorType((2,), "float32")


@pytest.mark.parametrize(
    "call",
    [
        ir.OpCall("flip", ("x",)),
        ir.OpCall("sum", ("x",), (("keepdims", 1),)),
        ir.OpCall("sum", ("x",), (("keepdims", None),)),
        ir.OpCall("abs", ("x",), (("axis", 0),)),
        ir.OpCall("abs", ("x", "x"), (), ("bias",)),
        ir.OpCall("layer_norm", ("x",) * 3, (), ("bias", "bias")),
    ],
)
def test_the_reference_refuses_a_malformed_call(call):
    with pytest.raises(InvalidModuleError):
        Reference(ir.Module()).type_of(call, [Bounded.exactly(np.float32([1]))] * len(call.args))


def test_the_simplifier_is_asked_until_it_errs(monkeypatch):
    def wrong(known, a, b):
        return a if b == 4 else None

    monkeypatch.setitem(simplify_indices._OWN_RULES, "index.floormod_nested", wrong)
    monkeypatch.setitem(pipeline.RULES, "index.floormod_nested", wrong)
    drawn = drilled(monkeypatch, tables.add_index_table, 10, symbolic=0, scheduled=0)
    assert len(list(failures(drawn))) >= 7


def test_every_set_of_inputs_of_a_drill_has_its_result():
    drawn = [draw_case(SeededDraw(seed)) for seed in range(60)]
    valid = [(case, each) for case, each in drawn if not each.problem and case.expect != "refuse"]
    assert all(len(c.inputs) == len(each.inputs) == len(each.results) for c, each in valid)
    assert sum(len(case.inputs) > 1 for case, _ in valid) > 15


def test_a_screen_picks_the_schedule_on_which_a_pass_raises(monkeypatch):
    def raising(schedule, block, variable):
        raise ZeroDivisionError

    drawn = drilled(monkeypatch, add_odd_kernel, 8, scheduled=0, screened=0)
    cases = [case for case, _ in filter(None, drawn)]
    assert all(screened(SeededDraw(1), case, 10, 1) == case for case in cases)
    monkeypatch.setitem(pipeline.RULES, "schedule.rfactor", raising)
    for case in cases:
        steps = screened(SeededDraw(1), case, 10, 1).schedule
        assert "rfactor" in [step.primitive for step in steps]


def test_oddities_are_valid_and_have_idle_loops_and_orphans(monkeypatch):
    drawn = list(filter(None, drilled(monkeypatch, add_odd_kernel, 40)))
    assert not any(failures(drawn))
    kernels = [each for case, _ in drawn for each in case.module.kernels]
    extents = {e for k in kernels for loops, _ in ir.blocks_in(k.body) for _, e in loops}
    assert {-1, 0} <= extents
    assert any(not ir.stores_in(each.body) for each in kernels)


def test_outliers_show_a_verifier_that_takes_any_number(monkeypatch):
    def problems():
        return [check_outliers(SeededDraw(seed), ir.parse_module(TOTAL)) for seed in range(20)]

    assert not any(problems())
    monkeypatch.setattr(symbolic, "fits_in_64_bits", lambda index: True)
    assert any(problems())


def test_edits_show_a_second_look_that_skips_a_changed_body(monkeypatch):
    def problems():
        texts = (TOTAL.replace("= 0", f"= {number}") for number in range(10))
        return [check_shortcuts(ir.parse_module(text), "") for text in texts]

    def careless(module, since=None):
        if not since or since.kernels[0].params != module.kernels[0].params:
            verifier.verify(module)

    assert not any(problems())
    monkeypatch.setattr(ir, "verify", careless)
    assert {each.kind for each in problems() if each} == {Kind.INVALID_ACCEPTED}
