"""What commit 1a7d6a7 wrote still opens, and a program that follows its manual still runs.

That commit wrote night/ and corpus/ in formats/release-1a7d6a7/, for a target of
their_compiler.py. The night has a new finding, a known one, a contract difference, and a failure
that it was stopped before it could triage. Nothing in that folder ever changes.
"""

import contextlib
import json
import shutil
import sqlite3
import subprocess
import sys

import pytest

from support import ROOT, fuzzir, summary_of

RELEASE = ROOT / "tests" / "formats" / "release-1a7d6a7"
TARGET = "--target", "their_compiler:Buggy"
RELU, ABS = "miscompile-compile-907150", "miscompile-compile-48e39a"


@pytest.fixture
def home(tmp_path):
    return shutil.copytree(RELEASE, tmp_path / "home")


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    home = shutil.copytree(RELEASE, tmp_path_factory.mktemp("resumed") / "home")
    result = fuzzir(
        "run", *TARGET, "--resume", "--out", "night", "--cases", 104, "--jobs", 1, cwd=home
    )
    assert (result.returncode, result.stderr) == (1, "")
    return home / "night"


def statuses(folder):
    return {each["id"]: each["status"] for each in summary_of(folder)["findings"]}


def python(*arguments, cwd):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=cwd)


def test_the_program_runs(home):
    result = python("program.py", ".", cwd=home)
    assert (result.stderr, result.stdout) == ("", "all is as documented\n")


def test_the_saved_reproducer_runs(home):
    result = python(f"night/findings/{RELU}/repro.py", cwd=home)
    assert (result.returncode, result.stderr, "WRONG" in result.stdout) == (1, "", True)


def test_the_night_merges_and_has_a_report(home):
    assert fuzzir("merge", "night", "--out", "merged", cwd=home).returncode == 1
    merged = summary_of(home / "merged")
    assert statuses(home / "merged") == {RELU: "known", ABS: "new"}
    assert (merged["cases"], merged["untriaged_count"]) == (101, 1)
    assert (home / "merged" / "contract" / "signed_zeros.fzr").exists()
    assert "Expected and actual" in (home / "merged" / "report.html").read_text()


def test_the_night_resumes_and_triages_what_it_had_left(resumed):
    summary = summary_of(resumed)
    assert (summary["cases"], summary["untriaged_count"]) == (104, 0)
    assert statuses(resumed).items() >= {RELU: "known", ABS: "new"}.items()
    assert any("no register is free" in each["message"] for each in summary["findings"])
    assert summary["contract_differences"][0]["count"] >= 7


@pytest.mark.parametrize(("known", "new"), [("night", 1), ("corpus", 0)])
@pytest.mark.slow
def test_its_bugs_are_known_to_the_next_night(home, known, new):
    """The night's untriaged failure is a new bug. The case that is generated is a sound one."""
    flags = "--known", known, "--operators", "add", "--cases", 1, "--jobs", 1, "--seed", 1
    result = fuzzir("run", *TARGET, *flags, "--out", "next", cwd=home)
    found = statuses(home / "next")
    assert (found.pop(RELU), found.pop(ABS)) == ("known", "known")
    assert (list(found.values()), result.returncode) == (["new"] * new, new)


def test_the_corpus_replays(home):
    open_bugs = fuzzir("replay", f"corpus/{RELU}.fzr", f"corpus/{ABS}.fzr", *TARGET, cwd=home)
    assert (open_bugs.returncode, open_bugs.stdout.count("OPEN ")) == (0, 2)
    sound = fuzzir(
        "replay", "corpus/seven.fzr", "corpus/signed_zeros.fzr", "--target=mini", cwd=home
    )
    assert (sound.returncode, "2 pass" in sound.stdout) == (0, True)


def read_summary(folder):
    summary = summary_of(folder)
    return summary["format"], {*summary, *(f"findings.{key}" for key in summary["findings"][0])}


def read_database(folder):
    with contextlib.closing(sqlite3.connect(folder / "campaign.db")) as database:
        state = {key: json.loads(text) for key, text in database.execute("SELECT * FROM state")}
    inner = (f"{key}.{each}" for key in ("settings", "cursor") for each in state[key])
    return state["format"], {*state, *inner}


def read_evidence(folder):
    path = max(folder.glob("findings/*/evidence.json"), key=lambda path: path.stat().st_mtime)
    evidence = json.loads(path.read_text())
    return evidence["format"], set(evidence) - {"before", "after"}


@pytest.mark.parametrize("read", [read_summary, read_database, read_evidence])
def test_a_file_that_holds_other_keys_has_a_higher_format(home, resumed, read):
    (old_format, old_keys), (new_format, new_keys) = read(home / "night"), read(resumed)
    assert new_format > old_format or new_keys == old_keys
