"""A real Dask scheduler and two worker processes, all on loopback."""

import contextlib
import json
import os
import subprocess
import sys
import uuid

import pytest

from support import ROOT, eventually, fuzzir, processes_marked, start_fuzzir, summary_of

pytest.importorskip("distributed")
pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=":")
    listing, mark = tmp_path / "scheduler.json", uuid.uuid4().hex
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

    def start(stack, name, *flags):
        (home := tmp_path / uuid.uuid4().hex).mkdir()
        command = [sys.executable, "-m", f"distributed.cli.dask_{name}", *local, *flags]
        environment = {**os.environ, "MARK": mark, "TMPDIR": str(home)}
        process = stack.enter_context(
            subprocess.Popen(command, cwd=home, env=environment, stderr=subprocess.DEVNULL)
        )
        stack.callback(process.kill)
        return process

    with contextlib.ExitStack() as stack:
        start(stack, "scheduler", "--port", "0", "--scheduler-file", str(listing))
        assert eventually(lambda: listing.exists() and listing.read_text().endswith("}"))
        address = json.loads(listing.read_text())["address"]
        workers = [start(stack, "worker", address, "--nthreads", "1", "--no-nanny") for _ in "ab"]
        yield address, workers, mark, tmp_path / "out"
    assert eventually(lambda: not processes_marked(mark), 20)


def test_a_killed_worker_costs_no_case(cluster, tmp_path):
    address, workers, mark, out = cluster
    flags = "run", "--seed", 2, "--cases", 160, "--fault", "layernorm-has-no-lowering"
    with start_fuzzir(*flags, "--scheduler", address, "--out", out) as process:
        # The scheduler, and for each worker itself, a driver and its sandbox.
        assert eventually(lambda: len(processes_marked(mark)) >= 7)
        workers[0].kill()
        _, errors = process.communicate()
    assert process.returncode == 1, errors
    fuzzir(*flags, "--jobs", 1, "--out", tmp_path / "local")
    remote, local = summary_of(out), summary_of(tmp_path / "local")
    for key in ("cases", "verdicts", "operator_dtype_counts"):
        assert remote[key] == local[key]
    (finding,) = remote["findings"]
    assert finding["count"] == local["findings"][0]["count"]
    assert (out / finding["path"] / "repro.py").exists()
    assert eventually(lambda: len(processes_marked(mark)) == 2, 20)


def test_a_compilers_crash_leaves_the_workers_standing(cluster):
    address, workers, _, out = cluster
    flags = "--target", "planted_targets:Aborting", "--operators", "exp,add", "--cases", 30
    result = fuzzir("run", *flags, "--seed", 1, "--scheduler", address, "--out", out)
    assert result.returncode == 1
    assert [each["kind"] for each in summary_of(out)["findings"]] == ["crash"]
    assert [worker.poll() for worker in workers] == [None, None]
