"""Cases a second on one job, on two, and on two Dask workers; and what the coordinator costs.

Run it on an idle machine. Each rate is taken between two commits, so that no start-up is in it.
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


def measure(seconds: float, *flags: str) -> tuple[float, float, float]:
    """Cases a second, and for each case the CPU seconds of the coordinator and of everything."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "fuzzir", "run", "--seed", "1", "--time", "1h"]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(
            [*command, "--out", folder, *flags], stdout=quiet, stderr=quiet
        ) as run:
            path = Path(folder, "summary.json")

            def sample(after: float) -> tuple[float, ...]:
                while not path.exists() or json.loads(path.read_text())["wall_seconds"] < after:
                    time.sleep(0.2)
                summary, own = json.loads(path.read_text()), psutil.Process(run.pid).cpu_times()
                counts = summary["wall_seconds"], summary["cases"], summary["cpu_seconds"]["total"]
                return *counts, own.user + own.system

            first = sample(4)
            last = sample(first[0] + seconds)
            run.terminate()
    wall, cases, total, own = (b - a for a, b in zip(first, last, strict=True))
    return cases / wall, own / cases, total / cases


@contextlib.contextmanager
def cluster(workers: int) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:

        def start(name: str, *flags: str) -> None:
            command = [sys.executable, "-m", f"distributed.cli.dask_{name}", *LOOPBACK, *flags]
            process = subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
            stack.callback(stack.enter_context(process).kill)

        listing = Path(folder, "scheduler.json")
        start("scheduler", "--port", "0", "--scheduler-file", str(listing))
        while not listing.exists() or not listing.read_text().endswith("}"):
            time.sleep(0.1)
        address = json.loads(listing.read_text())["address"]
        for _ in range(workers):
            start("worker", address, "--nthreads", "1", "--no-nanny")
        time.sleep(2)
        yield address


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="for each of the three")
    seconds = parser.parse_args().seconds
    results = {f"--jobs {jobs}": measure(seconds, "--jobs", jobs) for jobs in "12"}
    with cluster(2) as address:
        results["2 Dask workers"] = measure(seconds, "--scheduler", address)
    for name, (rate, own, total) in results.items():
        print(
            f"{name}: {rate:.1f} cases a second; the coordinator takes {1000 * own:.2f} ms of "
            f"{1000 * total:.1f} ms a case, and so could feed {(total - own) / own:.0f} workers"
        )
    one, two, dask = (rate for rate, _, _ in results.values())
    print(f"two jobs against one: {two / one:.2f}, goal 1.8")
    print(f"Dask against two jobs: {dask / two:.2f}, goal 0.85")


if __name__ == "__main__":
    main()
