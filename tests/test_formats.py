"""Files saved by a release open in every later one. The samples under formats/ never change."""

import hashlib
import json
import shutil
import subprocess
import sys

import pytest

from fuzzir import check_case, load_case
from fuzzir.campaign.migrate import open_evidence
from fuzzir_oracles.judge import expect
from support import ROOT, fuzzir, summary_of

FORMATS = ROOT / "tests" / "formats"


def test_a_case_of_format_1():
    case = load_case(FORMATS / "case-1" / "every-form.fzr")
    data = b"".join(array.tobytes() for arrays in case.arrays() for array in arrays)
    assert hashlib.sha256(data).hexdigest().startswith("ad4379539bdeccf9")
    assert dict(case.options) == {"llvm_opt": 1, "llvm_cpu": "generic", "round_trip": True}
    assert check_case(case).status == "pass"


def test_a_case_of_format_2(monkeypatch):
    case = load_case(FORMATS / "case-2" / "sequence.fzr")
    assert [each.module.operators() for each in case.before] == [
        ["add"],
        ["relu"],
        ["exp"],
        ["add"],
    ]
    monkeypatch.setenv("BUGS", "worn-wrong")
    assert check_case(case, target="chosen_bugs:Compiler").status == "fail"
    assert check_case(case).status == "pass"


def test_control_flow_of_format_3():
    case = load_case(FORMATS / "case-3" / "control-flow.fzr")
    assert [each.lo.tolist() for each in expect(case.module, case.arrays()).results] == [
        [4, 10],
        [4, 29],
    ]
    assert check_case(case).status == "pass"


def test_a_campaign_folder_of_format_1():
    folder = FORMATS / "campaign-1"
    summary = json.loads((folder / "summary.json").read_text())
    assert fuzzir("replay", folder).returncode == 0
    assert len(summary["findings"]) == 2
    for finding in summary["findings"]:
        case = load_case(folder / finding["path"] / "case.fzr")
        assert check_case(case, faults=summary["faults"]).status == "fail"
        script = folder / finding["path"] / "repro.py"
        result = subprocess.run([sys.executable, script], capture_output=True, text=True)
        assert (result.returncode, "expected" in result.stdout) == (1, True)


def test_a_lowered_case_of_format_1():
    case = load_case(FORMATS / "case-1" / "lowered.fzr")
    assert (case.expect, case.passes, check_case(case).status) == ("accept", (), "pass")


def test_a_campaign_database_of_format_1_resumes(tmp_path):
    folder = shutil.copytree(FORMATS / "campaign-1-database", tmp_path / "night")
    (before,) = summary_of(folder)["findings"]
    result = fuzzir("run", "--out", folder, "--resume", "--cases", 30, "--jobs", 1)
    summary = summary_of(folder)
    assert (result.returncode, summary["cases"], "resumed after 10" in result.stdout) == (
        1,
        30,
        True,
    )
    assert [(f["id"], f["count"] > before["count"]) for f in summary["findings"]] == [
        (before["id"], True)
    ]
    assert summary["status_counts"] == {"new": 1, "regressed": 0, "known": 0, "fixed": 1}
    assert "Before LegalizeOps" in (folder / "report.html").read_text()


def test_a_promoted_case_of_format_1():
    case = load_case(FORMATS / "case-1" / "promoted.fzr")
    assert (case.open_bug, dict(case.origin)["blame"]) == ("wrong-value", "LegalizeOps")


def test_an_onnx_original_of_format_3():
    case = load_case(FORMATS / "case-3" / "onnx.fzr")
    assert [(x.name, x.role) for x in case.original.arguments] == [("x", "input"), ("w", "weight")]
    assert [each.name for each in case.module.main.params] == ["x"]
    assert check_case(case).status == "pass"
    pytest.importorskip("onnx")
    assert case.operators() == ["MatMul", "Mul"]
    assert check_case(case, target="planted_originals:OnnxCompiler").status == "pass"


def test_a_torch_original_of_format_3():
    case = load_case(FORMATS / "case-3" / "torch.fzr")
    x, y, z, weight, count = case.original.arguments
    assert (x.strides, y.offset, x.storage, y.storage, z.dynamic_axes) == ((1, 4), 5, 1, 1, (0,))
    assert (z.data.array()[0], weight.requires_grad, count.role) == (3 + 4j, True, "buffer")
    pytest.importorskip("torch")
    assert check_case(case, target="planted_originals:TorchCompiler").status == "pass"


def test_evidence_of_format_2():
    stored = json.loads((FORMATS / "evidence-2" / "evidence.json").read_text())
    evidence = open_evidence(stored, "evidence.json")
    assert evidence["title"] == "Where loses the sign of zero"
    assert "= Where(" in evidence["program"]


def test_a_campaign_of_format_2_resumes_and_is_known(tmp_path, monkeypatch):
    folder = shutil.copytree(FORMATS / "campaign-2", tmp_path / "night")
    monkeypatch.setenv("BUGS", "add-high,subtract-high,relu")
    flags = "--target", "chosen_bugs:Compiler", "--jobs", 1, "--cases"
    fuzzir("run", *flags, 21, "--out", folder, "--resume", cwd=ROOT / "tests")
    known = "--known", FORMATS / "campaign-2", "--operators", "multiply", "--out", tmp_path / "next"
    assert fuzzir("run", *flags, 1, *known, cwd=ROOT / "tests").returncode == 0
    for each, cases in ((folder, 21), (tmp_path / "next", 1)):
        summary = summary_of(each)
        found = {(f["id"], *f["aliases"]): f["wont_fix"] for f in summary["findings"]}
        assert found == {("relu", "again"): True, ("miscompile-compile-0211de",): False}
        assert summary["cases"] == cases


def test_a_campaign_of_format_3_resumes_with_its_aim_and_its_corpus(tmp_path):
    folder = shutil.copytree(FORMATS / "campaign-3", tmp_path / "night")
    before = summary_of(folder)
    flags = "--target", "rare_rules:Rewriting", "--jobs", 1, "--cases", before["cases"] + 1
    assert fuzzir("run", *flags, "--out", folder, "--resume", cwd=ROOT / "tests").returncode == 0
    after = summary_of(folder)
    assert (after["passes"], after["mutant_cases"]) == (["exp-of-sum"], before["mutant_cases"] + 1)
    assert after["rule_first_cpu_seconds"].items() >= before["rule_first_cpu_seconds"].items()


def test_a_campaign_database_of_format_4_resumes(tmp_path):
    folder = shutil.copytree(FORMATS / "campaign-4", tmp_path / "night")
    result = fuzzir("run", "--out", folder, "--resume", "--cases", 3, "--jobs", 1)
    assert (result.returncode, summary_of(folder)["cases"]) == (0, 3)
    assert "resumed after 2 cases" in result.stdout
