"""A corpus in someone else's CI: by the command, and by the pytest plug-in."""

import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from fuzzir import save_case
from support import ROOT, case_of, fuzzir, ramp

CRASHING = "planted_targets:ThreeBugs"


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=":")
    for name, operator, open_bug in [
        ("a <&> \x01 passes", "relu", ""),
        ("b crashes", "exp", ""),
        ("c open", "exp", "crash"),
        ("d fixed", "relu", "crash"),
    ]:
        text = f'@R.function\ndef main(x: R.Tensor((4,), "float32")):\n    return R.{operator}(x)'
        case = replace(case_of(text, ramp(4)), target=CRASHING, open_bug=open_bug)
        save_case(case, tmp_path / f"{name}.fzr")
    (tmp_path / "e bad.fzr").write_text("format = 1\nnonsense")
    return tmp_path


def test_replay_in_parallel_keeps_the_order_and_writes_junit(corpus):
    result = fuzzir(
        "replay", corpus, "--target", CRASHING, "--jobs", 3, "--junit", corpus / "j.xml"
    )
    words = [line.split()[0] for line in result.stdout.splitlines()]
    assert (result.returncode, words) == (2, ["PASS", "FAIL", "OPEN", "FIXED", "5"])
    suite = ElementTree.parse(corpus / "j.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == list("5211")
    tags = [[child.tag for child in case] for case in suite]
    assert tags == [[], ["failure"], ["skipped"], ["failure"], ["error"]]
    assert suite[0].get("name") == "a <&> \\x01 passes.fzr"


def test_an_open_bug_that_passes_by_chance_is_not_fixed(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=":")
    monkeypatch.chdir(tmp_path)
    text = 'def main(x: R.Tensor((4,), "float32")):\n    return R.relu(x)'
    case = case_of(f"@R.function\n{text}", ramp(4) - 9)
    target = "planted_targets:WrongInThirdProcess"
    save_case(replace(case, target=target, open_bug="wrong-value"), path := tmp_path / "case.fzr")
    result = fuzzir("replay", path, "--target", target)
    assert (result.returncode, result.stdout.split()[0]) == (0, "OPEN")
    assert "it does not fail on every run" in result.stdout


def pytest_in(folder, *flags):
    command = [sys.executable, "-m", "pytest", "-q", *flags]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


@pytest.mark.parametrize("flags", [(), ("-n", "2")], ids=["alone", "xdist"])
@pytest.mark.slow
def test_the_plug_in_collects_cases_and_survives_a_crash(corpus, flags):
    (corpus / "night" / "findings").mkdir(parents=True)
    (corpus / "night" / "summary.json").write_text("{}")
    (corpus / "night" / "findings" / "case.fzr").write_text("not a test")
    output = pytest_in(corpus, "--fuzzir-target", CRASHING, *flags)
    assert "3 failed, 1 passed, 1 xfailed" in output
    assert all(words in output for words in ("SIGABRT", "it passes now", "e bad.fzr:2"))


def test_the_plug_in_imports_nothing_where_there_is_no_case(tmp_path):
    (tmp_path / "test_light.py").write_text(
        "import sys\n"
        "def test_light():\n"
        "    ours = {name for name in sys.modules if name.startswith(('fuzzir', 'llvmlite'))}\n"
        "    assert ours == {'fuzzir', 'fuzzir.pytest_plugin'}\n"
    )
    assert "1 passed" in pytest_in(tmp_path)
