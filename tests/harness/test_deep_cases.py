"""Modules too deep for their bounds: judged in windows, and as the start of a campaign."""

import re
from dataclasses import replace

import numpy as np
import pytest

from fuzzir import Case, check_case, load_case, parse_case, save_case
from fuzzir.case.windows import WIDEST, windows
from fuzzir.checker import Checker
from fuzzir.targets import load_target
from fuzzir_compiler import FunctionBuilder, Module, TensorType, ir, var
from fuzzir_oracles.judge import expect
from support import fuzzir, summary_of

FAULT = "layernorm-one-pass-variance"


def deep_case(offset):
    """Chaotic, so that no oracle can say what the last norm's input is."""
    random, build = np.random.default_rng(0), FunctionBuilder()
    x = build.param("x", TensorType((var("n"), 8), "float32"))
    weight = build.param("weight", TensorType((8, 8), "float32"))
    for _ in range(14):
        x = build.op("sin", build.op("matmul", x, weight))
    shift = build.emit(ir.Constant(ir.TensorData.of(np.float32(offset))))
    x = build.op("tanh", build.op("layer_norm", build.op("add", x, shift)))
    arrays = random.normal(size=(3, 8)), 3 * random.normal(size=(8, 8))
    inputs = tuple(ir.TensorData.of(array.astype("float32")) for array in arrays)
    return Case(Module((build.finish(x),)), (inputs,))


def test_windows_cover_every_operator_and_stay_tight():
    case = deep_case(0)
    assert expect(case.module, case.arrays()).results[0].tight_count == 0
    covered = set()
    for window in windows(case):
        assert len(window.module.operators()) <= WIDEST
        (result,) = expect(window.module, window.arrays()).results
        assert result.tight_count >= 0.8 * result.lo.size
        covered |= {binding.name for binding in window.module.main.body}
    assert covered == {binding.name for binding in case.module.main.body}


def test_a_window_shows_what_the_whole_cannot():
    case = deep_case(2000)
    with Checker(load_target("mini", [FAULT])) as checker:
        assert checker.check(case).failure is None
    assert "in the window " in check_case(case, faults=[FAULT]).failure.message
    verdict = check_case(case)
    assert verdict.status == "inconclusive"
    assert re.fullmatch(r"no output element is decided, though \d+ windows pass", verdict.reason)


def test_a_failing_window_is_reduced_and_says_where_it_was(tmp_path):
    save_case(deep_case(2000), path := tmp_path / "deep.fzr")
    result = fuzzir("reduce", path, "--fault", FAULT)
    assert "in LegalizeOps, from 31 operators to 1" in result.stderr
    reduced = parse_case(result.stdout)
    assert reduced.module.operators() == ["layer_norm"]
    assert "reduced from the window " in reduced.note


def test_a_campaign_from_a_case_finds_what_its_own_values_do_not(tmp_path):
    save_case(deep_case(0), path := tmp_path / "deep.fzr")
    assert check_case(deep_case(0), faults=[FAULT]).failure is None
    flags = "--seed", 1, "--jobs", 1, "--cases", 2000, "--max-findings", 1, "--fault", FAULT
    assert fuzzir("run", "--from", path, *flags, "--out", tmp_path / "out").returncode == 1
    (finding,) = summary_of(tmp_path / "out")["findings"]
    assert (finding["operators"], finding["seeded"]) == (["layer_norm"], True)
    original = load_case(tmp_path / "out" / finding["path"] / "original.fzr")
    assert parse_case(fuzzir(*original.note.split()[1:]).stdout).module == original.module


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--ops", 3], "--ops cannot go with --from"), (["--dtypes", "int8"], "takes too little")],
)
def test_settings_that_leave_nothing_to_vary_are_refused(tmp_path, flags, cause):
    save_case(deep_case(0), path := tmp_path / "deep.fzr")
    result = fuzzir("run", "--from", path, *flags, "--out", tmp_path / "out")
    assert (result.returncode, cause in result.stderr) == (2, True)
    assert not (tmp_path / "out").exists()


def test_many_middling_inputs_are_saved_so_that_they_load(tmp_path):
    random, build = np.random.default_rng(0), FunctionBuilder()
    names = [build.param("x", TensorType((8000,), "float64")) for _ in range(40)]
    main = build.finish(build.emit(ir.MakeTuple(tuple(names))))
    inputs = tuple(ir.TensorData.of(random.normal(size=8000)) for _ in names)
    save_case(case := Case(Module((main,)), (inputs,)), tmp_path / "wide.fzr")
    assert replace(load_case(tmp_path / "wide.fzr"), note="") == case
