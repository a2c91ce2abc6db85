"""The nightly workflow's own shell steps, run as GitHub runs them."""

import os
import subprocess

import pytest

from support import ROOT

yaml = pytest.importorskip("yaml")
JOBS = yaml.safe_load((ROOT / ".github/workflows/nightly.yml").read_text())["jobs"]
SHARDS = JOBS["fuzz"]["strategy"]["matrix"]["shard"]


def passes(job, name, folder, **variables):
    (script,) = (step["run"] for step in JOBS[job]["steps"] if step.get("name") == name)
    environment = {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}", **variables}
    command = "bash", "-eo", "pipefail", "-c", script
    return not subprocess.run(command, cwd=folder, env=environment, check=False).returncode


@pytest.mark.parametrize(
    ("status", "has_report", "is_green"),
    [(0, True, True), (1, True, True), (1, False, False), (3, True, False), (137, False, False)],
)
def test_a_shard_fails_unless_it_ran_to_its_end(tmp_path, status, has_report, is_green):
    report = "mkdir shard && touch shard/report.html" if has_report else ""
    (tmp_path / "fuzzir").write_text(f"#!/bin/sh\n{report}\nexit {status}\n")
    (tmp_path / "fuzzir").chmod(0o755)
    assert passes("fuzz", "Fuzz", tmp_path) == is_green


@pytest.mark.parametrize("result", ["success", "failure"])
@pytest.mark.parametrize("missing", [None, *SHARDS])
def test_the_merge_fails_if_a_shard_is_missing_or_failed(tmp_path, missing, result):
    for shard in set(SHARDS) - {missing}:
        (folder := tmp_path / f"shards/shard-mini-{shard}").mkdir(parents=True)
        (folder / "summary.json").touch()
    name = "Fail if a shard is missing or failed"
    is_green = passes("merge", name, tmp_path, TARGET="mini", FUZZ_RESULT=result)
    assert is_green == (missing is None and result == "success")
