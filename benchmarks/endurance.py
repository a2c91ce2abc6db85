"""Memory and disk over a long campaign with five seeded faults on, so that cases keep failing."""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

FAULTS = (
    "layernorm-one-pass-variance",
    "layernorm-has-no-lowering",
    "reshape-rewrite-assumes-one-arg",
    "reshape-rewrite-takes-first-arg",
    "kernel-scratch-out-of-bounds",
)
_INTERVAL = 2.0
# Workers grow and are replaced, so one sample says little.
_WINDOW = 120.0


def resident_megabytes(root: psutil.Process) -> float:
    total = 0
    for process in (root, *root.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total / 2**20


def describe(folder: Path) -> str:
    summary, size = json.loads((folder / "summary.json").read_text()), 0
    for path in folder.rglob("*"):
        with contextlib.suppress(OSError):
            size += path.stat().st_size * path.is_file()
    return (
        f"{summary['cases']:,} cases, {summary['verdicts']['fail']:,} failures, "
        f"{len(summary['findings'])} findings, {size / 1024:.0f} KB on disk"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=45)
    parser.add_argument("--jobs", default="2")
    arguments = parser.parse_args()
    flags = ["--seed", "1", "--jobs", arguments.jobs, "--time", f"{arguments.minutes}m"]
    flags += [word for name in FAULTS for word in ("--fault", name)]
    samples: list[tuple[float, float]] = []
    medians = []
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "fuzzir", "run", *flags, "--out", folder]
        started = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
            for minute in range(5, arguments.minutes + 1, 5):
                while (now := time.monotonic() - started) < 60 * minute - _INTERVAL:
                    samples.append((now, resident_megabytes(psutil.Process(run.pid))))
                    time.sleep(_INTERVAL)
                medians.append(statistics.median(m for at, m in samples if at > now - _WINDOW))
                print(f"{minute} min: {medians[-1]:.0f} MB, {describe(Path(folder))}", flush=True)
        print(f"it ended after {(time.monotonic() - started) / 60:.2f} minutes")
    print(f"memory at the end against 5 minutes: {medians[-1] / medians[0]:.2f}, goal 1.2")


if __name__ == "__main__":
    main()
