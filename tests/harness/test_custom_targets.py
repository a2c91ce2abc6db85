"""A user's own compiler, and through it all that external targets share."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import fuzzir as api
from fuzzir.campaign.replay import Overrides, Replayer
from fuzzir.cli.reducing import reduce_file
from fuzzir.export.program import flatten
from fuzzir.run.check import Checker
from fuzzir.run.sandbox import without_folders
from fuzzir.targets import load_target
from fuzzir.triage.triage import triage
from fuzzir_oracles.reference.rules import RULES
from support import FOUNDING, ROOT, case_of, fuzzir, ramp

EXAMPLE = "examples.numpy_target:NumPyTarget"
TESTS = ROOT / "tests"
RELU = """
@R.function
def main(x: R.Tensor((4,), "float32")):
    return R.relu(x)
"""


def campaign(folder, target, *flags):
    arguments = "--target", f"planted_targets:{target}", "--seed", 1, "--jobs", 1, "--out", folder
    result = fuzzir("run", *arguments, *flags, cwd=TESTS)
    return result, json.loads((folder / "summary.json").read_text())


@pytest.mark.slow
def test_the_example_has_no_finding(tmp_path):
    """That it conforms is an example in the manual."""
    flags = "--target", EXAMPLE, "--cases", 150, "--seed", 1
    result = fuzzir("run", *flags, "--out", tmp_path, cwd=ROOT)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (result.returncode, summary["verdicts"]["unsupported"]) == (0, 0)
    assert summary["operator_counts"].keys() >= {"add", "matmul", "sum"}


def test_an_entry_point_gives_a_target_its_name(tmp_path, monkeypatch):
    (info := tmp_path / "mine-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[fuzzir.targets]\nmine = planted_targets:Declared\n")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{TESTS}", prepend=":")
    (row,) = json.loads(fuzzir("targets", "mine", "--json").stdout)
    assert row["operators"]["relu"] == ["float32", "int32"]
    (path := tmp_path / "case.fzr").write_text(
        fuzzir("gen", "--seed", 1, "--target", "mine").stdout
    )
    assert fuzzir("replay", path).stdout.startswith("PASS")


@pytest.fixture(scope="module")
def three_bugs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("three")
    return folder, *campaign(folder, "ThreeBugs", "--cases", 400)


@pytest.mark.slow
def test_the_probe_hides_no_bug_and_each_is_one_reduced_finding(three_bugs):
    _, result, summary = three_bugs
    found = {(each["kind"], *each["operators"]) for each in summary["findings"]}
    assert found == {("wrong-value", "sum"), ("crash", "exp"), ("internal-error", "matmul")}
    # sum is wrong on floats and on integers, which are one finding only if they are wrong alike.
    assert (result.returncode, len(summary["findings"]), summary["doubts"]) == (1, 3, [])


@pytest.mark.slow
def test_a_campaign_steers_away_from_what_it_has_found(three_bugs):
    _, _, summary = three_bugs
    assert summary["avoided_cases"] > summary["verdicts"]["fail"]
    failures = summary["verdicts"]["fail"] + summary["neighbour_failures"]
    assert sum(each["count"] for each in summary["findings"]) == failures


@pytest.mark.slow
def test_each_script_has_been_run_and_fails_again(three_bugs):
    folder, _, summary = three_bugs
    for finding in summary["findings"]:
        script = folder / finding["path"] / "repro.py"
        result = subprocess.run([sys.executable, script], capture_output=True, text=True, cwd=TESTS)
        issue = script.with_name("issue.md").read_text()
        assert (result.returncode != 0, script.read_text() in issue) == (True, True)
        assert ("The script " in issue, str(ROOT) in issue) == (True, False)
        if finding["kind"] == "wrong-value":
            assert "expected" in result.stdout
            assert "torch eager in float64" in issue


@pytest.mark.slow
def test_a_case_cannot_make_fuzzir_import_a_module(three_bugs):
    folder, _, summary = three_bugs
    path = folder / summary["findings"][0]["path"] / "case.fzr"
    refused = fuzzir("replay", path, cwd=TESTS)
    assert (refused.returncode, "a case cannot load code" in refused.stderr) == (2, True)
    with pytest.raises(api.UsageError, match="cannot load code"):
        api.check_case(api.load_case(path))
    assert fuzzir("replay", path, "--target", summary["target"], cwd=TESTS).returncode == 1


def test_a_contract_difference_fails_only_when_asked(tmp_path):
    flags = "--operators", "multiply", "--dtypes", "float32", "--cases", 40
    result, summary = campaign(tmp_path / "lenient", "Flushing", *flags)
    (difference,) = summary["contract_differences"]
    assert (result.returncode, summary["findings"], difference["field"]) == (0, [], "subnormals")
    replay = "replay", tmp_path / "lenient" / difference["path"], "--target", summary["target"]
    assert fuzzir(*replay, cwd=TESTS).returncode == 0
    assert fuzzir(*replay, "--strict", cwd=TESTS).returncode == 1
    assert campaign(tmp_path / "strict", "Flushing", *flags, "--strict")[0].returncode == 1


def reported(folder, target, body, *arrays):
    params = ", ".join(f'{name}: R.Tensor((), "float32")' for name in "xy"[: len(arrays)])
    case = case_of(f"@R.function\ndef main({params}):\n    return {body}", *arrays)
    api.save_case(case, folder / "case.fzr")
    with Replayer(Overrides(f"planted_targets:{target}")) as replayer:
        reduce_file(replayer, folder / "case.fzr", folder / "small.fzr", folder / "report", 60)
    return (folder / "report" / "issue.md").read_text()


def test_where_torch_sides_with_the_target_it_is_the_harness_that_is_doubted(tmp_path, monkeypatch):
    monkeypatch.setitem(RULES, "relu", RULES["abs"])
    issue = reported(tmp_path, "Declared", "R.relu(x)", np.float32(-2))
    assert "fuzzir's mistake, since torch in float64 sides with the target" in issue


def test_a_skipped_rounding_is_no_doubt(tmp_path):
    body = "R.subtract(R.add(x, y), y)"
    assert "Do not file" not in reported(tmp_path, "Widening", body, np.float32(1), np.float32(1e9))


@pytest.mark.slow
def test_every_failure_is_counted_with_a_finding(tmp_path):
    flags = "--target", "planted_targets:ThreeBugs", "--cases", 60, "--seed", 1, "--jobs", 1
    assert fuzzir("run", *flags, "--out", tmp_path, cwd=TESTS).returncode == 1
    summary = json.loads((tmp_path / "summary.json").read_text())
    counted = sum(each["count"] for each in summary["findings"])
    failures = summary["verdicts"]["fail"] + summary["neighbour_failures"]
    assert (summary["untriaged_count"], len(summary["findings"]), counted) == (0, 3, failures)


def test_a_workers_children_are_charged_for_and_end_with_it():
    with Checker(load_target("planted_targets:Spawning")) as checker:
        failure = checker.check(case_of(RELU, ramp(4))).failure
        assert checker.sandbox.cpu_seconds > 0.5
    status = Path(f"/proc/{int(failure.message.rpartition(' ')[2])}/stat")

    def is_alive():
        try:
            return status.read_text().split()[2] != "Z"
        except OSError:
            return False

    assert not all(is_alive() and not time.sleep(0.05) for _ in range(200))


@pytest.mark.slow
def test_a_damaged_probe_cache_is_made_again(tmp_path, monkeypatch):
    before = fuzzir("targets", EXAMPLE, cwd=ROOT).stdout
    (tmp_path / "fuzzir").mkdir()
    for path in Path(os.environ["XDG_CACHE_HOME"], "fuzzir").glob("probe-*.json"):
        (tmp_path / "fuzzir" / path.name).write_text('{"declined": 3')
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert "9 operators" in before
    assert fuzzir("targets", EXAMPLE, cwd=ROOT).stdout == before


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("nowhere:Target", "No module named 'nowhere'"),
        ("json:JSONDecoder", "no method compile"),
        ("a b:c", "is not module:Class"),
        ("tmv", "tvm"),
    ],
)
def test_a_target_that_does_not_load_is_one_line(target, words, tmp_path):
    result = fuzzir("run", "--target", target, "--out", tmp_path / "out")
    assert (result.returncode, result.stderr.count("\n"), words in result.stderr) == (2, 1, True)
    assert not (tmp_path / "out").exists()


def test_a_missing_target_gives_the_command_that_installs_it(monkeypatch):
    monkeypatch.setattr("fuzzir.targets.is_installed", lambda package: False)
    with pytest.raises(api.UsageError, match=r"pip install '\.\[tvm\]'"):
        load_target("tvm")


def test_an_open_bug_is_expected_to_fail_and_is_announced_when_it_passes(tmp_path):
    case = replace(api.load_case(FOUNDING / "2-large-close-values.fzr"), open_bug="non-finite")
    api.save_case(case, path := tmp_path / "case.fzr")
    still = fuzzir("replay", path, "--fault", "layernorm-one-pass-variance")
    other = fuzzir("replay", path, "--fault", "layernorm-has-no-lowering")
    fixed = fuzzir("replay", path)
    words = [(each.returncode, each.stdout.split()[0]) for each in (still, other, fixed)]
    assert words == [(0, "OPEN"), (1, "FAIL"), (1, "FIXED")]


def test_a_flat_program_has_no_functions_no_tuples_and_no_name_from_the_case():
    text = """
    @R.function(private=True)
    def halves(secret: R.Tensor((m, 4), "float32")):
        return R.split(secret, sections=2, axis=1)

    @R.function
    def main(hidden: R.Tensor((rows, 4), "float32")):
        parts = halves(hidden)
        return (R.concat(parts), (hidden,))
    """
    module = case_of(text).module
    program = flatten(module, {"rows": 3})
    split, concat = program.steps
    assert (concat.operands, concat.attributes) == (split.results, {"axis": 0})
    assert [tensor.shape for tensor in program.outputs] == [(6, 2), (3, 4)]
    assert not any(name in repr(flatten(module)) for name in ("secret", "hidden", "rows"))
    assert [step.at_sizes({"n0": 3}) for step in flatten(module).steps] == [split, concat]


def test_reports_name_no_folder_of_the_machine():
    text = 'File "/home/me/env/lib/site-packages/tvm/relax/op.py", /home/me/src/a.cc:3 and x/y/z'
    assert without_folders(text) == 'File "tvm/relax/op.py", src/a.cc:3 and x/y/z'


def test_an_empty_axis_that_the_bug_does_not_need_makes_no_second_bucket(monkeypatch):
    monkeypatch.chdir(TESTS)
    text = RELU.replace("relu", "exp")
    cases = [case_of(text.replace("4", str(size)), ramp(size)) for size in (0, 4)]
    with Checker(load_target("planted_targets:ThreeBugs")) as checker:
        found = [triage(checker, case, checker.check(case), {}) for case in cases]
    assert found[0].bucket == found[1].bucket
