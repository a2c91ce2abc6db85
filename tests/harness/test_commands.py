"""The command line, run as a user runs it."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest

from fuzzir import load_case, parse_case
from fuzzir.targets.target import unknown_option
from fuzzir_compiler import parse_module
from fuzzir_compiler.faults import FAULTS
from support import FOUNDING, fuzzir, summary_of

SMALL = FOUNDING / "2-large-close-values.fzr"


def test_a_clean_campaign_is_the_same_on_any_number_of_jobs(tmp_path):
    for jobs in (1, 2):
        flags = "--cases", 120, "--seed", 5, "--jobs", jobs, "--ops", 6
        assert fuzzir("run", *flags, "--out", tmp_path / str(jobs)).returncode == 0
    one, two = summary_of(tmp_path / "1"), summary_of(tmp_path / "2")
    assert (one["format"], one["cases"], one["mean_ops"], one["findings"]) == (3, 120, 6, [])
    assert one["tight_share"] > 0.9
    assert 0 < one["cpu_seconds"]["target"] < one["cpu_seconds"]["total"]
    assert all(
        one[key] == two[key]
        for key in ("verdicts", "tight_share", "operator_dtype_counts", "rule_counts")
    )
    assert one["rule_counts"]["plan_memory.reuse"] > 0
    assert all((not n) == (rule in one["not_reached"]) for rule, n in one["rule_counts"].items())


def test_a_campaign_says_whether_it_reached_a_faulty_rule(tmp_path):
    faults = "--fault", "tanh-grad-misplaced-factor", "--fault", "interval-relaxation-exponential"
    flags = "--operators", "reshape,add", "--cases", 20, "--seed", 1, "--jobs", 1
    assert fuzzir("run", *faults, *flags, "--out", tmp_path).returncode == 0
    summary = summary_of(tmp_path)
    assert summary["rule_counts"]["faulty.index.ranges"] > 0
    assert "faulty.derivative.tanh" in summary["not_reached"]


# How soon a default campaign finds them is for benchmarks/find_faults.py to say.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "operators", "most"),
    [
        ("layernorm-one-pass-variance", "layer_norm,add,relu", 1),
        ("layernorm-has-no-lowering", "layer_norm,add,relu", 1),
        ("kernel-scratch-out-of-bounds", "call_tir,add", 6),
        ("reshape-rewrite-assumes-one-arg", "call_tir,split,reshape,add", 6),
        ("reshape-rewrite-takes-first-arg", "call_tir,split,reshape,add", 6),
    ],
)
def test_a_fault_is_found_reduced_blamed_and_replayed(tmp_path, fault, operators, most):
    flags = "--fault", fault, "--seed", 1, "--cases", 4000, "--jobs", 1, "--max-findings", 1
    flags += "--operators", operators
    result = fuzzir("run", *flags, "--out", tmp_path)
    assert result.returncode == 1, result.stderr
    (finding,) = summary_of(tmp_path)["findings"]
    assert (finding["blame"], finding["seeded"], finding["reduced"]) == (
        FAULTS[fault].blame,
        True,
        True,
    )
    assert 1 <= len(finding["operators"]) <= most
    folder = tmp_path / finding["path"]
    assert "seeded fault, not a real bug" in (folder / "issue.md").read_text()
    assert fuzzir("replay", folder, "--fault", fault).stdout.count("FAIL") == 2
    assert fuzzir("replay", folder).returncode == 0

    original = load_case(folder / "original.fzr")
    assert parse_case(fuzzir(*original.note.split()[1:]).stdout).module == original.module

    script = (folder / "repro.py").read_text()
    for text, fails in ((script, True), (script.replace(f"'{fault}'", ""), False)):
        assert (
            bool(subprocess.run([sys.executable, "-c", text], capture_output=True).returncode)
            == fails
        )


def test_repeats_of_one_cause_merge(tmp_path):
    flags = "--fault", "layernorm-has-no-lowering", "--cases", 30, "--seed", 1
    fuzzir("run", *flags, "--operators", "layer_norm,add,relu", "--out", tmp_path)
    (finding,) = summary_of(tmp_path)["findings"]
    assert finding["count"] == summary_of(tmp_path)["verdicts"]["fail"] > 3


def test_an_interrupted_campaign_writes_its_summary(tmp_path):
    flags = "--time", "10m", "--out", tmp_path, "--fault", "layernorm-has-no-lowering"
    command = [sys.executable, "-m", "fuzzir", "run", "--seed", "1", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert any("finding:" in line for line in process.stdout)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 1
    assert summary_of(tmp_path)["finding_counts"] == {"real": 0, "seeded": 1}


def test_a_campaign_that_checks_no_case_is_the_harnesss_failure(tmp_path):
    assert fuzzir("run", "--time", "0.000001s", "--out", tmp_path).returncode == 3


def test_reduce_writes_a_smaller_case(tmp_path):
    fault = "--fault", "layernorm-one-pass-variance"
    result = fuzzir("reduce", SMALL, *fault, "-o", tmp_path / "small.fzr")
    assert (result.returncode, "in LegalizeOps" in result.stdout) == (0, True)
    assert [tensor.shape for tensor in load_case(tmp_path / "small.fzr").inputs[0]] == [(2,)]
    assert fuzzir("replay", tmp_path / "small.fzr", *fault).returncode == 1


@pytest.mark.parametrize("target", ["mini", "reference"])
def test_exec_saves_the_outputs(tmp_path, target):
    assert fuzzir("exec", SMALL, "--target", target, "--save", tmp_path / "out.npz").returncode == 0
    with np.load(tmp_path / "out.npz") as saved:
        np.testing.assert_allclose(saved["arr_0"], [[-1.3416, -0.4472, 0.4472, 1.3416]], atol=2e-3)


def test_exec_dumps_a_module_that_parses():
    dumped = parse_module(fuzzir("exec", SMALL, "--dump-after", "LegalizeOps").stdout)
    assert dumped.operators() == ["call_tir"]


@pytest.mark.parametrize(
    ("listing", "name"),
    [("targets", "mini"), ("faults", "layernorm-has-no-lowering"), ("ops", "softmax")],
)
@pytest.mark.slow
def test_listings(listing, name):
    assert name in [row["name"] for row in json.loads(fuzzir(listing, "--json").stdout)]
    assert name in fuzzir(listing).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["run", "--fault", "layernorm-has-no-lowerin"],
            "did you mean 'layernorm-has-no-lowering'",
        ),
        (["run", "--option", "llvm_opt=9"], "llvm_opt must be one of 0, 1, 2, 3"),
        (["run", "--option", "llvm_opt"], "is not KEY=VALUE"),
        (["run", "--time", "soon"], "is not a time"),
        (["run", "--target", "mimi"], "did you mean 'mini'"),
        (["run", "--out", FOUNDING], "exists already"),
        (["gen", "--seed", 1, "--ops", 10**9], "operators"),
        (["replay", "missing.fzr"], "missing.fzr: No such file"),
        (["replay", "model.onnx"], "a model, and not a case; `fuzzir import`"),
        (["run", "--from", "model.pt2"], "a model, and not a case; `fuzzir import`"),
        (["replay", "."], "no .fzr file"),
        (["reduce", SMALL], "nothing to reduce"),
        (["exec", SMALL, "--dump-after", "FuseTir"], "did you mean 'FuseTIR'"),
        (["exec", SMALL, "--save", "no/such/folder.npz"], "cannot write a file there"),
        (["exec", FOUNDING / "1-scratch-overrun-reduced.fzr"], "out of bounds"),
    ],
)
def test_wrong_usage_gets_one_line_and_leaves_nothing(tmp_path, arguments, message):
    result = fuzzir(*arguments, cwd=tmp_path)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_an_unknown_option_gets_the_nearest_or_else_all():
    known = [f"level_{n}" for n in range(12)]
    assert unknown_option("option", "x", known).endswith("; there are " + ", ".join(known))
    assert unknown_option("option", "x", known[:2]).count("there are") == 1
    assert unknown_option("option", "level3", known).endswith("did you mean 'level_3'?")
    assert unknown_option("option", "x", []) == "unknown option 'x'"


def test_help_gives_both_meanings_of_status_3():
    words = " ".join(fuzzir("--help").stdout.split())
    assert "3 nothing was checked, or fuzzir itself failed" in words


def test_check_says_once_that_it_ran_a_translation(tmp_path):
    script = '@R.function\ndef main(x: R.Tensor((4,), "float32")):\n    return R.nn.relu(x)\n'
    (tmp_path / "bug.py").write_text(script)
    result = fuzzir("check", "bug.py", "--target", "mini", cwd=tmp_path)
    assert (result.returncode, result.stdout.count("translation")) == (0, 1)


def test_an_invalid_module_that_should_pass_is_a_bad_file(tmp_path):
    text = (FOUNDING / "1-scratch-overrun-reduced.fzr").read_text()
    (tmp_path / "case.fzr").write_text(text.replace('"refuse"', '"pass"'))
    result = fuzzir("replay", tmp_path / "case.fzr", SMALL)
    assert (
        result.returncode,
        "the module is invalid" in result.stderr,
        "PASS" in result.stdout,
    ) == (2, True, True)


def test_help_imports_nothing_heavy():
    script = "import sys, fuzzir.cli; sys.exit(len({'numpy', 'llvmlite', 'rich'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    ("expect", "body", "status"),
    [
        ("pass", "return R.relu(x)", 0),
        ("pass", 'y: R.Tensor((n,), "float32") = R.add(x, R.const((0,), "float32", []))', 2),
        ("accept", 'y: R.Tensor((n,), "float32") = R.add(x, R.const((0,), "float32", []))', 1),
        ("pass", 'y: R.Tensor((n,), "float32") = R.softmax(x, axis=99999999999)', 2),
    ],
    ids=["empty result", "valid only on these inputs", "vouched for", "huge axis"],
)
def test_a_users_mistake_is_no_finding(tmp_path, expect, body, status):
    body += "\n    return y" * body.startswith("y")
    module = f'@R.function\ndef main(x: R.Tensor((n,), "float32")):\n    {body}'
    text = f'format = 1\nexpect = "{expect}"\n{module}\ninputs(tensor((0,), "float32", []))'
    (tmp_path / "case.fzr").write_text(text)
    assert fuzzir("replay", tmp_path / "case.fzr").returncode == status


def test_an_interrupt_during_triage_keeps_the_failure(tmp_path):
    script = """
import os, signal
from fuzzir.cli import main
from fuzzir.triage.reducer import Reducer

coordinator = os.getpid()

def interrupted(reducer):
    os.kill(coordinator, signal.SIGINT)
    while not reducer._must_stop():
        pass

Reducer.reduce_fully = interrupted
main()
"""
    fault = "--fault", "layernorm-has-no-lowering"
    flags = "run", "--seed", "1", "--jobs", "1", *fault, "--out", tmp_path
    assert subprocess.run([sys.executable, "-c", script, *flags], timeout=100).returncode == 1
    (finding,) = summary_of(tmp_path)["findings"]
    assert (finding["reduced"], (tmp_path / finding["path"] / "case.fzr").exists()) == (False, True)
