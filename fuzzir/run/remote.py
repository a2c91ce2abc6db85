"""What a Dask worker runs. It only passes bytes to a child process, where compilers may crash."""

import os
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe

from fuzzir.errors import UsageError
from fuzzir.run import wire
from fuzzir.run.pool import End, end_with_parent, serve

# After which the coordinator is taken to be dead.
_IDLE_SECONDS = 300.0
_DONE, _LOST = wire.dumps(End.DONE), wire.dumps(End.LOST)

_lock = threading.Lock()
_drivers: dict[tuple[str, int], tuple[subprocess.Popen[bytes], Connection]] = {}


@dataclass(frozen=True)
class Raised:
    """An error that ended a driver, as data."""

    message: str
    is_usage: bool


def run_job(campaign: str, handler: bytes, job: bytes) -> bytes:
    """The answers, one to a line. Each of the worker's threads keeps a driver for the campaign."""
    key, answers = (campaign, threading.get_ident()), []
    with _lock:
        for ended in [
            each for each, (process, _) in _drivers.items() if process.poll() is not None
        ]:
            _drivers.pop(ended)[1].close()
    _, connection = _drivers.get(key) or _start(key, handler)
    try:
        connection.send_bytes(job)
        while (answer := connection.recv_bytes()) != _DONE:
            answers.append(answer)
    except (EOFError, OSError):
        return b"\n".join([*answers, _LOST])
    return b"\n".join([*answers, _DONE])


def dismiss(campaign: str) -> None:
    with _lock:
        processes = [process for key, (process, _) in _drivers.items() if key[0] == campaign]
    for process in processes:
        process.terminate()
        threading.Thread(target=process.wait, daemon=True).start()


def _start(key: tuple[str, int], handler: bytes) -> tuple[subprocess.Popen[bytes], Connection]:
    # A new interpreter, since a fork of a process with threads can hang.
    ours, theirs = Pipe()
    process = subprocess.Popen(
        [sys.executable, "-m", __name__, str(theirs.fileno()), str(os.getpid())],
        pass_fds=[theirs.fileno()],
        env={"OPENBLAS_NUM_THREADS": "1", **os.environ},
    )
    theirs.close()
    ours.send_bytes(handler)
    with _lock:
        _drivers[key] = process, ours
    return process, ours


def _encode(answer: object) -> bytes:
    if isinstance(answer, Exception):
        answer = Raised(str(answer), isinstance(answer, UsageError))
    return wire.dumps(answer)


if __name__ == "__main__":
    end_with_parent(int(sys.argv[2]), signal.SIGTERM)
    channel = Connection(int(sys.argv[1]))
    serve(channel.recv(), channel, _encode, _IDLE_SECONDS)
