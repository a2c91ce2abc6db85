"""`conform`: the problems that it names, and the contract that it prints."""

import json
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from fuzzir.run.check import Checker
from fuzzir.run.contract_fit import Relaxation, as_source, explaining, relaxed
from fuzzir.targets import is_installed, load_target
from fuzzir.targets.conformance import Conformance
from fuzzir_oracles import Contract
from fuzzir_oracles.outcome import Returned, Run
from support import ROOT, case_of

SUM = """
@R.function
def main(x: R.Tensor((), "float32"), y: R.Tensor((), "float32")):
    return R.add(x, y)
"""


def fuzzir(*arguments, cwd=ROOT / "tests"):
    command = [sys.executable, "-m", "fuzzir", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def pasted(lines):
    names = {"Contract": Contract}
    exec(textwrap.dedent("\n".join(lines)), names)
    return names["contract"]


@pytest.mark.parametrize(
    ("x", "y", "result", "needed"),
    [
        (1, 2, 3, []),
        (1e-40, 0, 0, [("subnormals", False)]),
        (-0.0, 0, -0.0, [("signed_zeros", False)]),
        (np.nan, 1, 1, [("loses_nan", "add")]),
        (1, 2, 3.0001, None),
    ],
)
def test_only_the_relaxations_that_a_result_needs(x, y, result, needed):
    case = case_of(SUM, np.float32(x), np.float32(y))
    outcome = Returned((Run(np.array(result, "float32"), tuple(case.arrays()[0])),))
    assert explaining(Contract(), case, outcome) == needed


def test_a_printed_contract_reads_back():
    tolerances = [Relaxation("tolerances", (name, "float16", 2**-9)) for name in "abcdefgh"]
    contract = relaxed(Contract(sqrt_ulps=2.0), [*tolerances, Relaxation("sqrt_ulps", 1.0)])
    assert contract.sqrt_ulps == 2.0
    for each in (contract, Contract()):
        assert pasted(as_source(each, {"sqrt_ulps": "sqrt on float32"})) == each


def test_it_prints_the_contract_of_a_compiler_that_flushes():
    result = fuzzir("conform", "planted_targets:FlushingSilently")
    lines = [line for line in result.stdout.splitlines() if line.startswith("    ")]
    assert (result.returncode, pasted(lines)) == (0, Contract(subnormals=False))


def test_a_wrong_operator_is_no_relaxation():
    result = fuzzir("conform", "planted_targets:WrongRelu")
    assert result.returncode == 1 and "relu on float32: wrong-value: output 0" in result.stdout


def test_forgotten_constants():
    result = fuzzir("conform", "planted_targets:ForgetsConstants")
    assert result.returncode == 1 and "a constant operand" in result.stdout


def test_it_starts_nothing_once_its_time_is_up(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests")
    heard, clock = [], iter(range(10**6))
    monkeypatch.setattr("fuzzir.targets.conformance.monotonic", lambda: next(clock))
    with Checker(load_target("planted_targets:Declared")) as checker:
        conformance = Conformance(checker, 20, lambda words, done: heard.append(words))
        assert not list(conformance.problems())
    parts = {words.partition(",")[0] for words in heard}
    assert parts == {"each operator", "hard values", "other dtypes", "generated programs"}
    assert len(heard) < 20 and conformance.untried


@pytest.mark.slow
def test_a_finding_names_the_relaxation_that_would_allow_it(tmp_path):
    flags = "--seed", 1, "--jobs", 1, "--max-findings", 1, "--cases", 5000, "--out", tmp_path
    fuzzir("run", "--target", "planted_targets:FlushingSilently", *flags)
    finding, *_ = json.loads((tmp_path / "summary.json").read_text())["findings"]
    assert "the contract needs subnormals=False" in finding["message"]


@pytest.mark.slow
@pytest.mark.skipif(not is_installed("tinygrad"), reason="tinygrad is not installed")
@pytest.mark.skipif(not shutil.which("clang"), reason="tinygrad compiles with clang")
def test_the_tinygrad_example():
    assert len((ROOT / "examples/tinygrad_target.py").read_text().splitlines()) < 60
    target = "examples.tinygrad_target:Tinygrad"
    result = fuzzir("replay", "examples/transpose.fzr", "--target", target, cwd=ROOT)
    assert (result.returncode, result.stdout.split()[0]) == (0, "PASS")
