"""Campaigns that are killed, starved of disk, or given an unruly target."""

import os
import random
import resource
import signal
import subprocess
import sys
import time
import uuid

import pytest

from fuzzir import load_case
from support import ROOT, eventually, fuzzir, processes_marked, start_fuzzir, summary_of

FAULTS = [
    word
    for name in ("layernorm-has-no-lowering", "kernel-scratch-out-of-bounds")
    for word in ("--fault", name)
]
FILES = {"case.fzr", "original.fzr", "repro.py", "issue.md"}


def announced(output):
    return [line.strip().rpartition("/")[2] for line in output.splitlines() if "/findings/" in line]


def assert_whole(folder, names):
    for name in names:
        assert {path.name for path in (folder / "findings" / name).iterdir()} >= FILES
        assert load_case(folder / "findings" / name / "case.fzr").module.operators()


def comparable(folder):
    summary = summary_of(folder)
    counts = {each["id"]: each["count"] for each in summary["findings"]}
    keys = "cases", "verdicts", "operator_dtype_counts", "rule_counts", "untriaged_count"
    return counts, {key: summary[key] for key in keys}


def await_progress(process, folder):
    def committed():
        return summary_of(folder)["cases"] if (folder / "summary.json").exists() else 0

    before = committed()
    eventually(lambda: committed() > before or process.poll() is not None)


@pytest.mark.slow
def test_twenty_kills_lose_nothing_and_double_nothing(tmp_path):
    flags = "run", "--seed", 1, "--cases", 500, "--jobs", 2, *FAULTS
    assert fuzzir(*flags, "--out", tmp_path / "whole").returncode == 1
    folder, mark, chance, names = tmp_path / "killed", uuid.uuid4().hex, random.Random(1), []
    progress = set()
    for _ in range(20):
        environment = {**os.environ, "MARK": mark}
        with start_fuzzir(*flags, "--out", folder, "--resume", env=environment) as process:
            # Some signals come before it has begun, some before a commit, and most just after one.
            first = "" if chance.random() < 0.15 else process.stdout.readline()
            if first and chance.random() < 0.7:
                await_progress(process, folder)
            time.sleep(chance.uniform(0, 0.2))
            process.send_signal(
                chance.choice([signal.SIGKILL] * 3 + [signal.SIGTERM, signal.SIGINT])
            )
            names += announced(process.stdout.read())
        progress.add(first)
        assert_whole(folder, names)
        assert eventually(lambda: not processes_marked(mark), 20)
    last = fuzzir(*flags, "--out", folder, "--resume")
    names += announced(last.stdout)
    assert (last.returncode, len(progress) > 5) == (1, True)
    assert comparable(folder) == comparable(tmp_path / "whole")
    assert len(names) == len(set(names)) > 0
    assert {path.name for path in (folder / "findings").iterdir()} == comparable(folder)[0].keys()


@pytest.mark.slow
def test_a_disk_that_fills_ends_it_in_one_line_and_it_resumes(tmp_path):
    flags = "run", "--seed", 1, "--cases", 100, "--jobs", 1, *FAULTS
    with start_fuzzir(*flags, "--out", tmp_path / "full") as process:
        names = announced(next(line for line in process.stdout if "/findings/" in line))
        # From here on, every write past a file's first bytes fails.
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (600, 600))
        names += announced(process.stdout.read())
        errors = [line for line in process.stderr if not line[0].isdigit()]
    assert (process.returncode, len(errors), "--resume goes on" in errors[0]) == (3, 1, True)
    assert_whole(tmp_path / "full", names)
    assert fuzzir("run", "--out", tmp_path / "full", "--resume").returncode == 1
    fuzzir(*flags, "--out", tmp_path / "roomy")
    assert comparable(tmp_path / "full") == comparable(tmp_path / "roomy")


def test_files_that_a_commit_did_not_get_to_write_are_written_by_the_next_start(
    tmp_path, monkeypatch
):
    from fuzzir.campaign.store import Store
    from fuzzir.errors import HarnessError

    def full(*_):
        raise OSError(28, "No space left on device")

    with Store(tmp_path, resume=False) as store, monkeypatch.context() as patch:
        patch.setattr("fuzzir.campaign.store.write_folder", full)
        store.put("findings/a", {"case.fzr": b"text"})
        with pytest.raises(HarnessError, match="No space"):
            store.commit({"count": 1})
    with Store(tmp_path, resume=True) as store:
        assert (store.state["count"], (tmp_path / "findings/a/case.fzr").read_text()) == (1, "text")


@pytest.mark.slow
def test_a_folder_takes_one_campaign_and_keeps_its_settings(tmp_path):
    with start_fuzzir("run", "--seed", 4, "--time", "5m", "--jobs", 1, "--out", tmp_path) as first:
        first.stdout.readline()
        second = fuzzir("run", "--out", tmp_path, "--resume")
        eventually((tmp_path / "summary.json").exists)
        first.terminate()
        first.communicate()
    assert (second.returncode, "another campaign is running" in second.stderr) == (2, True)
    before = (tmp_path / "summary.json").read_text()
    for flags, words in [((), "overwrites nothing"), (("--resume", "--seed", 5), "seed 4")]:
        result = fuzzir("run", "--out", tmp_path, *flags)
        assert (result.returncode, words in result.stderr) == (2, True)
    assert (tmp_path / "summary.json").read_text() == before
    wanted = summary_of(tmp_path)["cases"] + 20
    assert fuzzir("run", "--out", tmp_path, "--resume", "--cases", wanted).returncode == 0
    assert (summary_of(tmp_path)["cases"], summary_of(tmp_path)["seed"]) == (wanted, 4)


@pytest.mark.slow
def test_a_setting_that_cannot_change_is_named_by_its_flags(tmp_path):
    flags = "--cases", 2, "--jobs", 1, "--seed", 1, "--operators", "add", "--option", "llvm_opt=0"
    assert fuzzir("run", *flags, "--out", tmp_path).returncode == 0
    for other, words in [
        (("--operators", "exp"), "began with --operators add,"),
        (("--option", "llvm_opt=1"), "began with --option llvm_opt=0,"),
        (("--shard", "2/2"), "began without --shard 2/2,"),
        (("--ops", 3), "began without --ops 3,"),
    ]:
        result = fuzzir("run", "--out", tmp_path, "--resume", *other)
        assert (result.returncode, words in result.stderr) == (2, True), result.stderr


def test_a_driver_that_dies_is_replaced_and_no_case_is_skipped(tmp_path):
    flags = "--cases", 100, "--seed", 1, "--jobs", 1, "--out", tmp_path
    with start_fuzzir("run", *flags) as process:
        children = ROOT / f"/proc/{process.pid}/task/{process.pid}/children"
        process.stdout.readline()
        os.kill(int(eventually(lambda: children.read_text().split())[0]), signal.SIGKILL)
        process.communicate()
    summary = summary_of(tmp_path)
    assert (process.returncode, summary["cases"], summary["harness_error_count"]) == (3, 100, 1)


@pytest.mark.slow
def test_a_target_that_hangs_floods_or_exhausts_memory_gives_findings(tmp_path):
    flags = "--ops", 1, "--timeout", "0.15s", "--memory", 256, "--max-findings", 3, "--time", "5m"
    # The scripts would hang too, and are given up on sooner than usual.
    code = "import fuzzir.run.sandbox as s, fuzzir.cli as c; s._STARTING_SECONDS = 2; c.main()"
    arguments = "run", "--target", "planted_targets:Unruly", "--seed", 1, *flags, "--out", tmp_path
    subprocess.run([sys.executable, "-c", code, *map(str, arguments)], cwd=ROOT / "tests")
    found = {(each["kind"], *each["operators"]) for each in summary_of(tmp_path)["findings"]}
    assert found == {("timeout", "exp"), ("timeout", "relu"), ("out-of-memory", "subtract")}
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 2**20


@pytest.mark.slow
def test_the_end_of_the_time_does_not_wait_for_a_target_that_hangs(tmp_path):
    flags = "--target", "planted_targets:Unruly", "--operators", "exp", "--timeout", "1h"
    result = fuzzir(
        "run", *flags, "--seed", 1, "--time", "4s", "--out", tmp_path, cwd=ROOT / "tests"
    )
    assert (result.returncode, summary_of(tmp_path)["untriaged_count"] > 0) == (1, True)


@pytest.mark.slow
def test_a_failure_that_does_not_repeat_is_marked_flaky(tmp_path):
    flags = "--target", "planted_targets:Fickle", "--cases", 20, "--seed", 1, "--jobs", 1
    fuzzir("run", *flags, "--out", tmp_path, cwd=ROOT / "tests")
    summary = summary_of(tmp_path)
    assert {each["flaky"] for each in summary["findings"]} == {True}
