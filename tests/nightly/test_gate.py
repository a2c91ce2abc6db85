"""Exit status 0 means that the compiler was checked, and that no new failure was seen."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from fuzzir import UsageError, format_case, load_case, parse_case, save_case
from fuzzir.campaign.summary import fails, read_summary
from fuzzir.case.paths import case_paths
from support import ROOT, case_of, eventually, fuzzir, start_fuzzir, summary_of

TARGET = "chosen_bugs:Compiler"
ON_IT = "--target", TARGET
EXP = case_of(
    '@R.function\ndef main(x: R.Tensor((), "float32")):\n    return R.exp(x)',
    np.float32(4),
    target=TARGET,
)


@pytest.fixture
def night(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=":")
    monkeypatch.chdir(tmp_path)

    def run(bugs, out, *flags, seed=1):
        monkeypatch.setenv("BUGS", bugs)
        flags = *ON_IT, "--jobs", 1, "--dtypes", "float32", "--seed", seed, "--out", out, *flags
        result = fuzzir("run", *flags)
        assert "Traceback" not in result.stderr
        return result.returncode, summary_of(tmp_path / out)

    return run


def statuses(summary):
    return sorted(each["status"] for each in summary["findings"])


@pytest.mark.parametrize("bug", ["worn-crash", "worn-wrong"])
@pytest.mark.slow
def test_a_failure_that_needs_earlier_cases_keeps_them(bug, night, tmp_path):
    status, summary = night(bug, "a", "--cases", 15, "--ops", 2)
    (finding,) = summary["findings"]
    assert (status, finding["flaky"], summary["doubts"]) == (1, True, [])
    assert finding["count"] == summary["verdicts"]["fail"] > 1
    folder = tmp_path / "a" / finding["path"]
    assert 0 < len(load_case(folder / "case.fzr").before) <= 4
    assert fuzzir("replay", folder / "case.fzr", *ON_IT).stdout.startswith("FAIL")
    assert subprocess.run([sys.executable, folder / "repro.py"], capture_output=True).returncode
    status, summary = night(bug, "b", "--cases", 15, "--ops", 2, "--known", "a", seed=2)
    assert (status, statuses(summary)) == (0, ["known"])


@pytest.mark.slow
def test_a_crash_by_chance_is_a_flaky_finding(night):
    status, summary = night("chance-crash", "a", "--cases", 2000, "--max-findings", 1)
    assert (status, [(f["kind"], f["flaky"]) for f in summary["findings"]]) == (
        1,
        [("crash", True)],
    )


@pytest.mark.slow
def test_a_second_bug_of_one_operator_gets_its_own_finding(night):
    flags = "--cases", 40, "--operators", "exp", "--ops", 1
    assert night("exp-high", "a", *flags)[0] == 1
    status, summary = night("exp-high", "b", *flags, "--known", "a", seed=2)
    assert (status, statuses(summary), summary["findings"][0]["count"] > 1) == (0, ["known"], True)
    status, summary = night("exp-high,exp-low", "c", *flags, "--known", "b", seed=3)
    assert (status, statuses(summary)) == (1, ["known", "new"])
    new = next(each for each in summary["findings"] if each["status"] == "new")
    assert load_case(f"c/{new['path']}/case.fzr").arrays()[0][0].max() < 1


@pytest.mark.slow
def test_a_known_case_that_fails_in_another_way_is_new(night):
    assert night("exp says no kernel", "a", "--cases", 5, "--operators", "exp")[0] == 1
    flags = "--cases", 1, "--operators", "add", "--known", "a"
    status, summary = night("exp says no register", "b", *flags)
    assert (status, statuses(summary)) == (1, ["new"])


@pytest.mark.slow
def test_two_faults_of_one_pass_are_two_bugs(tmp_path):
    flags = "run", "--seed", 1, "--jobs", 1, "--max-findings", 1, "--fault", "mul-zero-hides-nan"
    assert fuzzir(*flags, "--operators", "multiply", "--out", tmp_path / "a").returncode == 1
    more = "--fault", "log-exp-cancelled", "--operators", "log,exp", "--known", tmp_path / "a"
    assert fuzzir(*flags, *more, "--cases", 400, "--out", tmp_path / "b").returncode == 1
    assert statuses(summary_of(tmp_path / "b")) == ["known", "new"]


def test_a_known_bug_that_shows_only_in_a_window_is_not_fixed(tmp_path):
    body = "R.sign(R.exp(R.abs(R.layer_norm(R.abs(R.negative(R.negative(R.abs(x))))))))"
    text = f'@R.function\ndef main(x: R.Tensor((4,), "float32")):\n    return {body}'
    save_case(case_of(text, np.float32([3000, 3001.5, 3002, 3003.25])), tmp_path / "deep.fzr")
    fault, corpus = ("--fault", "layernorm-one-pass-variance"), tmp_path / "corpus"
    assert "an open bug" in fuzzir("promote", tmp_path / "deep.fzr", corpus, *fault).stdout
    flags = "--cases", 1, "--operators", "add", "--known", corpus, "--out", tmp_path / "a"
    assert fuzzir("run", *flags, *fault).returncode == 0
    assert statuses(summary_of(tmp_path / "a")) == ["known"]


@pytest.mark.slow
def test_a_hang_at_the_end_fails_the_night_and_is_carried_over(night, tmp_path):
    status, summary = night("late-hang", "a", "--time", "4s", "--operators", "exp")
    assert (status, summary["untriaged_count"], summary["findings"]) == (1, 1, [])
    assert [bool(load_case(path).before) for path in tmp_path.glob("a/untriaged/*")] == [True]
    flags = "--cases", 1, "--operators", "add", "--known", "a"
    status, summary = night("exp-crash", "b", *flags)
    assert (status, statuses(summary), summary["untriaged_count"]) == (1, ["new"], 0)
    status, summary = night("", "c", *flags)
    assert (status, summary["status_counts"]["fixed"]) == (0, 1)
    assert fuzzir("merge", "a", "c", "--out", "merged").returncode == 1
    assert len(list(tmp_path.glob("merged/untriaged/*.fzr"))) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bug", "kinds"), [("scalar-crash", {"wrong-value", "crash"}), ("damage", {"wrong-value"})]
)
def test_a_crash_that_triage_meets_is_a_finding_if_it_happens_alone(night, tmp_path, bug, kinds):
    text = format_case(EXP).replace("()", "(1,)")
    (tmp_path / "a" / "untriaged").mkdir(parents=True)
    (tmp_path / "a" / "untriaged" / "0.fzr").write_text(text)
    shutil.copy(ROOT / "tests" / "formats" / "campaign-1" / "summary.json", tmp_path / "a")
    shutil.copytree(
        ROOT / "tests" / "formats" / "campaign-1" / "findings", tmp_path / "a" / "findings"
    )
    _, summary = night(f"exp-high,{bug}", "b", "--cases", 1, "--known", "a")
    assert {each["kind"] for each in summary["findings"]} == kinds


def test_known_bugs_do_not_excuse_an_untriaged_failure():
    summary = read_summary(ROOT / "tests" / "formats" / "campaign-1")
    summary["findings"] = [{**each, "status": "known"} for each in summary["findings"]]
    summary["status_counts"]["known"] = 2
    assert [fails(summary | {"untriaged_count": count}) for count in (0, 1)] == [False, True]


@pytest.mark.slow
def test_a_compiler_that_declines_everything_is_no_success(night, tmp_path, monkeypatch):
    assert night("declines", "a", "--cases", 5)[0] == 3
    assert night("", "good", "--cases", 2, seed=2)[0] == 0
    assert fuzzir("merge", "good", "a", "--out", "both").returncode == 3
    monkeypatch.setenv("BUGS", "declines")
    (tmp_path / "corpus").mkdir()
    save_case(EXP, tmp_path / "corpus" / "exp.FZR")
    for command in (("merge", "a", "--out", "b"), ("replay", "corpus", *ON_IT, "--junit", "j.xml")):
        result = fuzzir(*command)
        assert (result.returncode, "the licence has expired" in result.stderr) == (3, True)
    assert ElementTree.parse("j.xml").find("testsuite").get("errors") == "1"
    for flags in ((), ("-n", "1")):
        command = [sys.executable, "-m", "pytest", "corpus", "--fuzzir-target", TARGET, *flags]
        result = subprocess.run(command, capture_output=True, text=True)
        assert (result.returncode, "no case got a verdict" in result.stdout) == (1, True)


@pytest.mark.slow
def test_a_target_that_a_signal_skips_is_no_success(night, tmp_path):
    flags = "--target", f"{TARGET},mini", "--time", "10m", "--jobs", 1, "--out", "a"
    with start_fuzzir("run", *flags) as process:

        def has_begun():
            return any(
                json.loads(p.read_text())["cases"] for p in tmp_path.glob("a/*/summary.json")
            )

        assert eventually(has_begun)
        process.send_signal(signal.SIGTERM)
        errors = process.communicate()[1]
    assert (process.returncode, "before it checked mini" in errors) == (3, True)


def test_a_compilers_control_bytes_stay_out_of_reports(night, tmp_path):
    _, summary = night("exp says \x1b[31m\x07\u202e", "a", "--cases", 3, "--operators", "exp")
    for name in (f"{summary['findings'][0]['path']}/issue.md", "report.html"):
        text = (tmp_path / "a" / name).read_text()
        assert ("\\x1b[31m" in text, re.findall("[\x1b\x07\u202e]", text)) == (True, [])


def test_cases_are_found_through_links_and_in_capitals(tmp_path):
    for name in ("corpus/a.FZR", "elsewhere/b.fzr", "corpus/notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "corpus" / "linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "loop").symlink_to(tmp_path / "corpus")
    assert [path.name for path in case_paths([tmp_path / "corpus"])] == ["a.FZR", "b.fzr"]
    (tmp_path / "corpus" / "unmounted").symlink_to(tmp_path / "nowhere")
    with pytest.raises(UsageError, match="unmounted: it is a link to nothing"):
        case_paths([tmp_path / "corpus"])


def test_a_folder_that_cannot_be_read_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "closed").mkdir()
    (tmp_path / "a.fzr").touch()
    listdir = os.listdir

    def refusing(path):  # Permissions do not bind root.
        if str(path).endswith("closed"):
            raise PermissionError(13, "Permission denied", str(path))
        return listdir(path)

    monkeypatch.setattr(os, "listdir", refusing)
    with pytest.raises(UsageError, match="closed: Permission denied"):
        case_paths([tmp_path])


def test_earlier_cases_are_part_of_the_text():
    case = replace(EXP, before=(EXP, EXP))
    text = format_case(case)
    assert (parse_case(text), text.count("format = 2")) == (case, 1)
    for wrong in (
        text.replace("format = 2", "format = 1"),
        format_case(replace(EXP, before=(case,))),
    ):
        with pytest.raises(UsageError, match="needs format = 2, and does not nest"):
            parse_case(wrong)
