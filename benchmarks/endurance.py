"""A night in miniature: one campaign that is killed and resumed, with its memory and disk.

FLAGS go to `fuzzir run`, such as: --target xla,iree --time 90m --known corpora/upstream.
The kills take turns: SIGKILL, SIGTERM, and SIGKILL to a worker, which the campaign must outlive.
The exit status is 1 if a finding was lost, or a process outlived its campaign.
"""

import contextlib
import itertools
import json
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import click
import psutil

_SECONDS_BETWEEN_SAMPLES = 5
_SECONDS_TO_END = 10


def summaries(out: Path) -> dict[Path, dict[str, Any]]:
    """By the campaign's folder, with the one that ran last at the end."""
    paths = [*out.glob("summary.json"), *out.glob("*/summary.json")]
    paths.sort(key=lambda path: path.stat().st_mtime)
    return {path.parent: json.loads(path.read_text()) for path in paths}


def finding_ids(out: Path) -> set[str]:
    return {
        name
        for summary in summaries(out).values()
        for finding in summary["findings"] + summary["fixed"] + summary["unchecked"]
        for name in (finding["id"], *finding.get("aliases", ()))
    }


def megabytes(processes: list[psutil.Process]) -> float:
    """Pages that several of them share count once."""
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 2**20


def kilobytes(paths: list[Path]) -> int:
    total = 0
    for path in paths:
        with contextlib.suppress(OSError):
            total += path.stat().st_size * path.is_file()
    return total // 1024


def row(out: Path, minute: float, samples: list[tuple[float, float]]) -> str:
    folder, summary = list(summaries(out).items())[-1]
    # Workers grow and are replaced, so one sample says little.
    coordinator, everything = (statistics.median(each) for each in zip(*samples, strict=True))
    return (
        f"minute {minute:.0f}, {summary['target']}: {summary['cpu_seconds']['total']:.0f} CPU s, "
        f"{summary['cases']} cases, {len(summary['findings'])} findings, "
        f"{everything:.0f} MB of which the coordinator has {coordinator:.0f}, "
        f"{kilobytes(list(folder.rglob('*')))} KB on disk "
        f"of which the feedback corpus has {kilobytes([folder / 'corpus.json'])}"
    )


def stop(run: psutil.Popen, how: signal.Signals) -> list[psutil.Process]:
    """Returns the processes that outlive it."""
    children = run.children(recursive=True)
    run.send_signal(how)
    run.wait()
    alive = psutil.wait_procs(children, _SECONDS_TO_END)[1]
    return [each for each in alive if each.status() != psutil.STATUS_ZOMBIE]


@click.command(help=__doc__, context_settings={"ignore_unknown_options": True})
@click.argument("out", type=click.Path(path_type=Path))
@click.argument("flags", nargs=-1, type=click.UNPROCESSED)
@click.option("--kill-at", type=float, multiple=True, metavar="MINUTE", help="Repeatable.")
@click.option("--row-every", default=5.0, metavar="MINUTES")
def main(out: Path, flags: tuple[str, ...], kill_at: tuple[float, ...], row_every: float) -> None:
    def start() -> psutil.Popen:
        command = [sys.executable, "-m", "fuzzir", "run", "--out", out, "--resume", *flags]
        return psutil.Popen(command, stdout=subprocess.DEVNULL)

    kills = list(zip(sorted(kill_at), itertools.cycle([signal.SIGKILL, signal.SIGTERM, None])))
    run, began, next_row, faults = start(), time.monotonic(), row_every, 0
    samples: list[tuple[float, float]] = []
    reported: set[str] = set()
    while run.poll() is None:
        minute = (time.monotonic() - began) / 60
        children = run.children(recursive=True)
        samples.append((megabytes([run]), megabytes([run, *children])))
        found = finding_ids(out)
        if lost := reported - found:
            print(f"minute {minute:.0f}: lost {', '.join(sorted(lost))}", flush=True)
            faults += 1
        reported = found
        if minute >= next_row:
            print(row(out, minute, samples), flush=True)
            samples, next_row = [], next_row + row_every
        if kills and minute >= kills[0][0] and children:
            if how := kills.pop(0)[1]:
                left = stop(run, how)
                said = f"{how.name}: status {run.returncode}, {len(left)} processes left"
                run, faults = start(), faults + len(left)
            else:
                children[-1].kill()
                said = "SIGKILL to a worker"
            print(f"minute {minute:.0f}, {said}", flush=True)
        time.sleep(_SECONDS_BETWEEN_SAMPLES)
    print(f"the campaign ended with status {run.returncode}")
    sys.exit(bool(faults or run.returncode not in (0, 1)))


if __name__ == "__main__":
    main()
