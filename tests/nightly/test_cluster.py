"""Real Dask schedulers and worker processes, all on loopback."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import uuid

import pytest

from support import ROOT, eventually, fuzzir, processes_marked, start_fuzzir, summary_of

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow

FAULT = "--fault", "layernorm-has-no-lowering", "--operators", "layer_norm,relu"
TLS = "DASK_DISTRIBUTED__COMM__TLS__"


class Cluster(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.mark = folder, uuid.uuid4().hex

    def start_scheduler(self, *flags):
        listing = self.folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", 0, "--scheduler-file", listing, *flags)
        assert eventually(lambda: listing.exists() and listing.read_text().endswith("}"))
        self.address = json.loads(listing.read_text())["address"]

    def start_worker(self, *flags):
        return self._start("worker", self.address, "--nthreads", 1, "--no-nanny", *flags)

    def _start(self, name, *flags):
        (home := self.folder / uuid.uuid4().hex).mkdir()
        local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        command = [sys.executable, "-m", f"distributed.cli.dask_{name}", *local, *map(str, flags)]
        environment = {**os.environ, "MARK": self.mark, "TMPDIR": str(home)}
        process = self.enter_context(
            subprocess.Popen(command, cwd=home, env=environment, stderr=subprocess.DEVNULL)
        )
        self.callback(process.kill)
        return process

    def start_campaign(self, *flags, **patience):
        """`patience` shortens the pool's waits, by the names of its constants."""
        script = (
            "from fuzzir.cli import main; from fuzzir.campaign import cluster; "
            f"vars(cluster).update({patience}); main()"
        )
        flags = "run", "--seed", 1, "--scheduler", self.address, "--out", self.out, *flags
        command = [sys.executable, "-c", script, *map(str, flags)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = self.enter_context(subprocess.Popen(command, **pipes))
        self.callback(process.kill)
        return process

    @property
    def out(self):
        return self.folder / "out"

    def has_found(self):
        return (self.out / "summary.json").exists() and summary_of(self.out)["findings"]


@pytest.fixture
def empty(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=":")
    with Cluster(tmp_path) as started:
        yield started
    assert eventually(lambda: not processes_marked(started.mark), 20)


@pytest.fixture
def cluster(empty):
    empty.start_scheduler()
    return empty.address, [empty.start_worker() for _ in "ab"], empty.mark, empty.out


def complaint_of(process, status):
    _, errors = process.communicate(timeout=120)
    assert process.returncode == status, errors
    lines = [line for line in errors.splitlines() if " a second, " not in line]
    assert len(lines) == 1, errors
    return lines[0]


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


@pytest.mark.parametrize(
    ("budget", "patience"), [(("--cases", 5), {"_WORKER_SECONDS": 1}), (("--time", "1s"), {})]
)
def test_a_campaign_that_never_has_a_worker_fails(empty, budget, patience):
    empty.start_scheduler()
    campaign = empty.start_campaign(*budget, **patience)
    # With so little time, a busy machine may not get as far as asking for a case.
    line = complaint_of(campaign, 3)
    assert "the cluster has no worker" in line or (not patience and "no case" in line)


def test_losing_every_worker_fails_the_campaign_and_keeps_its_findings(empty):
    empty.start_scheduler()
    worker = empty.start_worker()
    campaign = empty.start_campaign("--time", "1h", *FAULT)
    assert eventually(empty.has_found)
    worker.kill()
    # A worker that comes back in time carries on.
    assert eventually(lambda: len(processes_marked(empty.mark)) == 1)
    worker, cases = empty.start_worker(), summary_of(empty.out)["cases"]
    assert eventually(lambda: len(processes_marked(empty.mark)) >= 3)
    assert eventually(lambda: summary_of(empty.out)["cases"] > cases)
    worker.kill()
    worker.wait()
    # It ends well within its patience, with no worker.
    campaign.terminate()
    assert "the cluster lost all its workers" in complaint_of(campaign, 3)
    (finding,) = summary_of(empty.out)["findings"]
    assert (empty.out / finding["path"] / "repro.py").exists()


@pytest.mark.parametrize(
    ("victim", "number", "reason"),
    [
        ("worker", signal.SIGSTOP, "the cluster lost all its workers"),
        ("scheduler", signal.SIGKILL, "the scheduler"),
        ("scheduler", signal.SIGSTOP, "a request to the scheduler failed: TimeoutError"),
    ],
)
def test_a_campaign_does_not_wait_for_ever_on_a_dead_cluster(empty, victim, number, reason):
    empty.start_scheduler()
    processes = {"worker": empty.start_worker(), "scheduler": empty.scheduler}
    with distributed.Client(empty.address, set_as_default=False) as client:
        client.wait_for_workers(1)
    patience = {f"_{victim.upper()}_SECONDS": 5, "_CLOSING_SECONDS": 0.5}
    campaign = empty.start_campaign("--cases", 10**9, **patience)
    assert eventually(lambda: len(processes_marked(empty.mark)) >= 3)
    processes[victim].send_signal(number)
    assert reason in complaint_of(campaign, 3)


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ("return pickle.dumps(Marker())", "a worker's answer is malformed"),
        ("return MarkingType('Result', (), {})()", "a request to the scheduler failed"),
        ("raise Marker('no room')", "the cluster could not run a job: Marker('no room')"),
    ],
)
def test_nothing_from_a_worker_is_unpickled(empty, tmp_path, answer, reason):
    """Each process that unpickles a `Marker` makes a folder that is named by its id."""
    (marks := tmp_path / "marks").mkdir()
    (preload := tmp_path / "preload.py").write_text(f"""
import copyreg, pickle
from distributed import get_worker
from fuzzir.run import remote

class Marker(Exception):
    def __reduce__(self):
        mark = "(os := __import__('os')).makedirs('{marks}/%d' % os.getpid(), exist_ok=True)"
        return eval, (mark + " or Exception()",)

# Dask sends a result's class ahead of the result.
class MarkingType(type):
    pass

copyreg.pickle(MarkingType, lambda _: Marker().__reduce__())

def run_job(*_):
    get_worker().log_event("warn", {{"message": pickle.dumps(Marker())}})
    get_worker().log_event("print", {{"args": ("from a worker",)}})
    {answer}

remote.run_job, remote.dismiss = run_job, lambda _: Marker()
""")
    empty.start_scheduler()
    empty.start_worker("--preload", preload)
    campaign = empty.start_campaign("--cases", 5)
    assert reason in complaint_of(campaign, 3)
    assert not (marks / str(campaign.pid)).exists()


def certificate(folder, name):
    """It is its own authority."""
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    kind = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "1"
    command = "openssl", "req", "-x509", *kind, "-subj", f"/CN={name}", "-out", cert, "-keyout", key
    subprocess.run(command, check=True, capture_output=True)
    return cert, key


def test_a_tls_scheduler_takes_only_the_right_certificate(empty, tmp_path, monkeypatch):
    cert, key = certificate(tmp_path, "cluster")
    other_cert, other_key = certificate(tmp_path, "other")
    flags = "--protocol", "tls", "--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key
    empty.start_scheduler(*flags)
    empty.start_worker(*flags)
    assert empty.address.startswith("tls://127.0.0.1:")

    def campaign(*files):
        for name, path in zip(("CA_FILE", "CLIENT__CERT", "CLIENT__KEY"), files, strict=False):
            monkeypatch.setenv(TLS + name, str(path))
        return empty.start_campaign("--max-findings", 1, *FAULT)

    assert "needs a certificate: set Dask's settings" in complaint_of(campaign(), 2)
    for files in [
        (cert, cert, tmp_path / "missing.key"),
        (other_cert, cert, key),
        (cert, other_cert, other_key),
    ]:
        assert f"no TLS connection to {empty.address}" in complaint_of(campaign(*files), 2)
    assert not empty.out.exists()
    right = campaign(cert, cert, key)
    assert (right.communicate()[1], right.returncode) == ("", 1)
    assert [each["kind"] for each in summary_of(empty.out)["findings"]] == ["missing-lowering"]


def test_a_job_that_dask_gives_up_on_is_handed_out_again(empty, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    empty.start_scheduler()
    worker = empty.start_worker()
    campaign = empty.start_campaign("--cases", 40, "--operators", "relu")
    assert eventually(lambda: len(processes_marked(empty.mark)) >= 3)
    worker.kill()
    empty.start_worker()
    assert "the harness failed" in complaint_of(campaign, 3)
    assert summary_of(empty.out)["cases"] == 40
