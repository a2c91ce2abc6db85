"""The generator's and the mini target's own checks each see the mistake that they are for."""

import itertools
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import fuzzir_compiler as compiler
from fuzzir import format_case, parse_case
from fuzzir.campaign.settings import Settings
from fuzzir.generate import drills
from fuzzir.generate.capabilities import EVERYTHING, Capabilities
from fuzzir.generate.cases import draw_case
from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.hazards import add_hazard_kernel
from fuzzir.generate.idioms import IDIOMS, INNER, Fit
from fuzzir.generate.limits import draw_limit
from fuzzir.generate.margins import draw_margin
from fuzzir.targets.mini.adapter import MiniTarget
from fuzzir.targets.mini_misuse import check_layout, check_misuse
from fuzzir.targets.mini_text.arithmetic import check_arithmetic
from fuzzir.targets.mini_text.junk import check_junk
from fuzzir.targets.mini_text.limits import check_limit
from fuzzir.targets.mini_text.tensors import check_tensor
from fuzzir.targets.mini_text.typos import check_typos, read_as_file
from fuzzir_compiler import ir, pipeline
from fuzzir_compiler.backend import runtime
from fuzzir_compiler.ir import infer, symbolic
from fuzzir_compiler.ir.text import literals, source, tokens
from fuzzir_compiler.ir.verifier import bounds, graph
from fuzzir_compiler.schedule import stages, state
from fuzzir_oracles.judge import judge
from fuzzir_oracles.outcome import Kind

TEXT = """\
@R.function
def main(x: R.Tensor((2, 3), "float32")):
    y: R.Tensor((2, 3), "float32") = R.negative(x)
    return y
"""
KERNEL = """\
@T.prim_func
def total(a: T.Buffer((3,), "int32"), out: T.Buffer((), "int32")):
    for k in range(3):
        with T.block("out", reduce=[k]):
            with T.init():
                out[()] = 0
            out[()] += a[k]
"""


def failure_of(case, expectation):
    outcome = MiniTarget().run(case, mock.Mock())
    return judge(expectation, outcome, must_refuse=case.expect == "refuse").failure


def test_seeds_that_follow_each_other_share_out_the_even_choices():
    def choices(seed):
        draw = SeededDraw(seed)
        return draw.evenly({"rare": 1, "common": 9}), draw.evenly(dict.fromkeys(range(10), 1))

    counts = Counter(map(choices, range(7000, 8000)))
    assert all(8 <= counts["rare", each] <= 12 for each in range(10))
    assert all(88 <= counts["common", each] <= 92 for each in range(10))


def test_even_choices_stay_random_when_the_seed_is_used_up():
    draw = SeededDraw(0)
    counts = Counter(draw.evenly({0: 1, 1: 1}) for _ in range(2000))
    assert 900 < counts[0] < 1100


def test_a_campaigns_seeds_follow_each_other_only_in_their_low_part():
    notes = (Settings(Path(), 3, ops=1).case(index)[0].note for index in range(3))
    highs, lows = zip(*(divmod(int(note.split()[3]), 2**32) for note in notes), strict=True)
    assert (len(set(highs)), np.diff(lows).tolist()) == (3, [1, 1])


def test_margins_are_refused_unless_the_verifier_is_off_by_one(monkeypatch):
    def failures():
        drawn = filter(None, (draw_margin(SeededDraw(seed), EVERYTHING) for seed in range(12)))
        return [failure_of(*each) for each in drawn]

    assert failures() == [None] * 12

    def lax(ranges, index, size):
        return ranges.proves_within(index + 1, size + 1)

    monkeypatch.setattr(bounds, "is_within", lax)
    monkeypatch.setattr(runtime.Executable, "__call__", lambda *_, **__: ())
    assert sum(f is not None and f.kind == Kind.INVALID_ACCEPTED for f in failures()) >= 9


@pytest.mark.parametrize("sizes", [(3, 5), (ir.var("n"), 2), (ir.var("n"), ir.var("m"))], ids=str)
def test_every_idiom_is_true_and_the_verifier_follows_it(sizes):
    ranges = ir.Ranges(tuple(zip("ij", sizes, strict=True)))
    a, b = (Fit(ir.var(name), size) for name, size in ranges.loops)
    for outer, inner in itertools.product(IDIOMS, [lambda a, b, c: a, *INNER]):
        at, size = outer(inner(a, b, 3), b, 2)
        assert ranges.proves_within(at, size), (at, size)
        for n, m in ((1, 1), (4, 3)):
            extents = ir.substitute_all(sizes, {"n": n, "m": m})
            for i, j in itertools.product(*((0, extent - 1) for extent in extents)):
                index, end = ir.substitute_all((at, size), {"i": i, "j": j, "n": n, "m": m})
                assert 0 <= index < end


def test_limits_hold_on_both_sides_and_a_shifted_one_shows(monkeypatch):
    drawn = [draw_limit(SeededDraw(seed), EVERYTHING) for seed in range(21)]
    assert len({(case.module, case.expect) for case, _ in drawn}) >= 12
    assert not any(failure_of(*each) for each in drawn)
    assert all(parse_case(format_case(case)).module == case.module for case, _ in drawn)
    monkeypatch.setattr(graph, "MAX_CALL_DEPTH", 33)
    monkeypatch.setattr(infer, "MAX_TUPLE_SIZE", 4095)
    kinds = {failure.kind for each in drawn if (failure := failure_of(*each))}
    assert kinds == {Kind.INVALID_ACCEPTED, Kind.VALID_REFUSED}


def test_hazards_show_a_schedule_that_ignores_dependences(monkeypatch):
    weights = {each: 1 for each in drills._WEIGHTS if each.add is add_hazard_kernel}
    monkeypatch.setattr(drills, "_WEIGHTS", weights)
    require = stages.require

    def lax(condition, reason):
        require(condition or reason == "another block writes what it uses", reason)

    monkeypatch.setattr(stages, "require", lax)
    drawn = (drills.draw_drill(SeededDraw(seed), EVERYTHING) for seed in range(300))
    culprit = next(each for each in drawn if each and failure_of(*each))
    monkeypatch.undo()
    assert failure_of(*culprit) is None


def test_a_type_that_inference_gets_wrong_becomes_a_case(monkeypatch):
    wrong = replace(ir.OPERATORS["flip"], infer=lambda x, axes: ir.TensorType((), x.dtype))
    monkeypatch.setitem(ir.OPERATORS, "flip", wrong)
    capabilities = Capabilities(frozenset({("flip", "float32")}), frozenset({"invalid"}))
    case, expectation = draw_case(SeededDraw(1), ops=1, broken_share=0, capabilities=capabilities)
    assert failure_of(case, expectation).kind == Kind.VALID_REFUSED
    monkeypatch.undo()
    assert failure_of(case, expectation) is None


def test_arithmetic_shows_a_wrong_algebra(monkeypatch):
    def problems():
        return [check_arithmetic(SeededDraw(seed)) for seed in range(10)]

    assert not any(problems())
    monkeypatch.setitem(symbolic.OPERATIONS, "min", symbolic.maximum)
    assert any("wrong value" in each for each in problems())


def test_junk_shows_a_verifier_that_takes_any_name(monkeypatch):
    def problems():
        return [check_junk(SeededDraw(seed), ir.parse_module(TEXT)) for seed in range(10)]

    assert not any(problems())
    monkeypatch.setattr(graph, "check_names", lambda names: ())
    assert any(problems())


def test_typos_show_a_parser_that_passes_over_an_argument(monkeypatch):
    def problems():
        return {check_typos(SeededDraw(seed), KERNEL).partition("\n")[0] for seed in range(30)}

    assert problems() == {""}
    monkeypatch.setattr(source, "read_items", lambda node: getattr(node, "elts", [node])[:1])
    assert "a typo is passed over" in problems()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"int32")):', '"int32")) -> int:', "a kernel returns nothing"),
        ("reduce=[k]):", "reduce=[k]) as b:", "expected a loop, a block or a store"),
        ("T.init():", "T.init() as b:", "a block holds stores"),
        ("T.init():", "T.init(0):", "a block holds stores"),
    ],
)
def test_the_parser_passes_over_nothing(old, new, cause):
    with pytest.raises(ir.ParseError, match=cause):
        ir.parse_module(KERNEL.replace(old, new))


def test_a_kernel_may_say_that_it_returns_none():
    annotated = KERNEL.replace('"int32")):', '"int32")) -> None:')
    assert ir.parse_module(annotated) == ir.parse_module(KERNEL)


def test_an_index_of_another_dtype_is_refused():
    out = ir.Buffer("out", (), "int32")
    block = ir.Block("out", (), (), (), (ir.Store("out", (), ir.IndexValue(1, "int32")),))
    with pytest.raises(compiler.DiagnosticError, match="an index is int64"):
        compiler.verify(ir.Module((), (ir.Kernel("f", (out,), (), (block,)),)))


def test_misuse_and_odd_layouts_show_missing_guards(monkeypatch):
    module, x = ir.parse_module(TEXT), np.arange(6, dtype="float32").reshape(2, 3) + math.pi
    executable, memory = compiler.compile_module(module), runtime.Memory()
    assert check_misuse(module, executable, [x], "") is None
    assert check_layout(executable, [x], memory) is None
    monkeypatch.setattr(pipeline, "_check_order", lambda *_: None)
    assert check_misuse(module, executable, [x], "").message == "an unknown pass is accepted"
    monkeypatch.setattr(runtime, "_dense", lambda value: value)
    assert check_layout(executable, [x], memory).kind == Kind.WRONG_VALUE


def test_text_limits_hold_on_both_sides_and_a_shifted_one_shows(monkeypatch):
    def problems():
        return {check_limit(SeededDraw(seed)) for seed in range(60)}

    assert problems() == {""}
    monkeypatch.setattr(source, "_MAX_SHAPE_TERMS", 1023)
    monkeypatch.setattr(literals, "MAX_RANK", 9)
    assert problems() == {
        "",
        "text at a limit is refused\nterms: 1024",
        "text past a limit is read\nrank: 9",
    }


def test_a_file_may_have_a_long_grid_of_plain_numbers():
    names, extents = [f"i{depth}" for depth in range(20)], [1, 2] * 10
    loop = f"for {', '.join(names)} in T.grid({', '.join(map(str, extents))}): out[()] = 0"
    module = read_as_file(f'@T.prim_func\ndef f(out: T.Buffer((), "int8")):\n {loop}')
    ((loops, _),) = ir.blocks_in(module.kernels[0].body)
    assert loops == tuple(zip(names, extents, strict=True))


@pytest.mark.parametrize(
    ("owner", "name", "wrong", "problem"),
    [
        (literals, "extremes", lambda dtype: (-(2**63), 1), "a tensor is refused"),
        (tokens, "_number", lambda word: 1, "a tensor is read as another"),
        (tokens, "_place", lambda text, offset: (1, 1), "a misfit is reported elsewhere"),
    ],
)
def test_tensors_show_a_wrong_reader(monkeypatch, owner, name, wrong, problem):
    def problems():
        return {check_tensor(SeededDraw(seed)).partition("\n")[0] for seed in range(40)}

    assert problems() == {""}
    monkeypatch.setattr(owner, name, wrong)
    assert problem in problems()


@pytest.mark.parametrize("taken", ["independent", "commutative"])
def test_folds_show_a_schedule_that_takes_a_freedom_for_granted(monkeypatch, taken):
    monkeypatch.setattr(drills, "_WEIGHTS", {d: 1 for d in drills._WEIGHTS if d.draw_schedule})
    freedom = state._freedom
    monkeypatch.setattr(state, "_freedom", lambda block: replace(freedom(block), **{taken: True}))
    drawn = (drills.draw_drill(SeededDraw(seed), EVERYTHING) for seed in range(40))
    culprit = next(each for each in drawn if each and failure_of(*each))
    monkeypatch.undo()
    assert failure_of(*culprit) is None
