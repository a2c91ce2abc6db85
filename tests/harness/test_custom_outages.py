"""A user's own compiler that is out of service for a while, and its scripts."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

from fuzzir import UnsupportedError, UsageError
from fuzzir.run.check import Checker
from fuzzir.targets import load_target
from fuzzir.targets.probe import capabilities_of
from support import case_of, fuzzir, ramp

HERE = Path(__file__).parent
NAME = Path(__file__).stem
DTYPES = "float32", "int32"
TAKEN = {(operator, dtype) for operator in ("multiply", "relu") for dtype in DTYPES}


class Licensed:
    """Its licence server is down from one compilation to another, as $OUTAGE says."""

    compilations = 0

    def compile(self, program):
        Licensed.compilations += 1
        if Licensed.compilations in range(*map(int, os.environ["OUTAGE"].split())):
            raise UnsupportedError("licence server is down")
        if not {(step.operator, step.dtype) for step in program.steps} <= TAKEN:
            raise UnsupportedError("no kernel")
        return lambda *inputs: [np.zeros(x.shape, x.dtype) for x in program.outputs]


class Abs:
    def supports(self, operator, dtype):
        return operator == "abs"

    def compile(self, program):
        return lambda x: [np.abs(x)]


@pytest.fixture
def probe(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.syspath_prepend(HERE)
    calls = TAKEN | {(operator, dtype) for operator in ("abs", "negative") for dtype in DTYPES}
    monkeypatch.setattr("fuzzir.targets.target.ALL_CALLS", calls)

    def calls_taken(outage):
        monkeypatch.setenv("OUTAGE", outage)
        return capabilities_of(load_target(f"{NAME}:Licensed")).calls

    return calls_taken


@pytest.mark.parametrize("outage", ["0 9999", "12 9999"])
def test_an_outage_is_an_error_and_is_not_kept(probe, outage):
    with pytest.raises(UsageError, match="licence server is down"):
        probe(outage)
    assert probe("0 0") == TAKEN
    assert probe(outage) == TAKEN


def test_what_was_declined_before_the_target_came_into_service_is_asked_again(probe):
    assert probe("0 20") == TAKEN


@pytest.mark.slow
def test_a_campaign_on_a_target_that_declines_everything_gives_its_reason(tmp_path, monkeypatch):
    monkeypatch.setenv("OUTAGE", "0 9999")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    result = fuzzir("run", "--target", f"{NAME}:Licensed", "--out", tmp_path / "out", cwd=HERE)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "licence server is down" in result.stderr


def test_a_script_finds_its_arrays_and_the_compiler_in_two_folders(monkeypatch):
    monkeypatch.chdir(HERE)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(x for x in sys.path if Path(x) != HERE))
    text = '@R.function\ndef main(x: R.Tensor((600,), "float32")):\n    return R.abs(x)'
    case = case_of(text, ramp(600))
    with Checker(load_target(f"{NAME}:Abs")) as checker:
        files = checker.target.reproducer(case, checker.expectation(case))
        status, output = checker.sandbox.run_script(files)
    assert any(name.endswith(".npy") for name in files)
    assert (status, "output 0 is right" in output) == (0, True)
