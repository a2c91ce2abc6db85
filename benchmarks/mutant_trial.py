"""One campaign on one mutant, until its first failing case or the end of its CPU time."""

import compileall
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mutant_probe
import psutil
from mutator import Mutation, mutated

CAUGHT, SURVIVED = "caught", "survived"
NO_IMPORT, BROKE_HARNESS = "fails on import", "breaks the harness"

COMPILER = "fuzzir_compiler"
_REPOSITORY = Path(__file__).resolve().parent.parent
_PACKAGES = "fuzzir", "oracles/fuzzir_oracles", f"compiler/{COMPILER}"
_POLL_SECONDS, _LAST_WORDS = 0.25, 30.0
# A worker has a limit of its own. This one is for a driver that a mutant sends astray.
_MOST_BYTES = 8 * 2**30


@dataclass(frozen=True)
class Trial:
    outcome: str
    # For a catch it is an upper bound, since the campaign reports only now and then.
    cpu_seconds: float
    cases: int
    is_evaluated: bool
    has_differed: bool
    # By the digest of each case, those of its code and its outcome.
    outputs: dict[str, list[str]]
    last_words: str


def take_snapshot(folder: Path) -> None:
    """Compiled once for all mutants, and out of the reach of edits made meanwhile."""
    for package in _PACKAGES:
        source = _REPOSITORY / package
        shutil.copytree(source, folder / source.name, ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(folder, quiet=1)


def plant(snapshot: Path, mutation: Mutation | None, folder: Path) -> dict[str, str]:
    """Puts the mutant in the folder, and gives the environment in which Python imports it."""
    shutil.copytree(snapshot / COMPILER, folder / COMPILER)
    if mutation:
        path = folder / COMPILER / mutation.path
        path.write_text(mutated(path.read_text(), mutation))
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, (folder, snapshot))),
        # So that two runs of one compiler give the same text.
        "PYTHONHASHSEED": "0",
        # As the command sets them, but NumPy is imported before the command starts.
        "OPENBLAS_NUM_THREADS": "1",
        "TMPDIR": str(folder),
    }


def run_trial(snapshot: Path, mutation: Mutation | None, flags: list[str], budget: float) -> Trial:
    """The budget covers all the campaign's processes, and their start-up."""
    with tempfile.TemporaryDirectory(prefix="mutant-") as name:
        folder = Path(name)
        variables = plant(snapshot, mutation, folder)
        with (folder / "stderr").open("w") as stderr:
            process = _start(folder, variables, flags, stderr)
        try:
            seconds = _watch(process, folder, budget)
        finally:
            _end(process)
        summary = _summary(folder)
        outputs = _read(folder / mutant_probe.OUTPUTS).splitlines()
        return Trial(
            _outcome(mutation, summary, process.returncode, has_lasted=seconds >= budget),
            round(seconds, 1),
            summary.get("cases", 0),
            (folder / mutant_probe.EVALUATED).exists(),
            (folder / mutant_probe.DIFFERED).exists(),
            {case: digests for case, *digests in map(str.split, outputs)},
            _last_words(summary, _read(folder / "stderr")),
        )


def _start(folder: Path, variables: dict[str, str], flags: list[str], stderr: Any) -> psutil.Popen:
    command = [sys.executable, mutant_probe.__file__, "run", "--jobs", "1", "--out", "out"]
    return psutil.Popen(
        [*command, "--time", "8h", *flags],
        cwd=folder,
        env=variables,
        stdout=subprocess.DEVNULL,
        stderr=stderr,
    )


def _watch(process: psutil.Popen, folder: Path, budget: float) -> float:
    """Gives the CPU seconds that it took."""
    seconds = 0.0
    while not _has_ended(process, _POLL_SECONDS):
        used, size = _usage(process)
        seconds = max(seconds, used)
        summary = _summary(folder)
        if _failures(summary) or summary.get("harness_error_count") or size > _MOST_BYTES:
            break
        if seconds >= budget:
            # It starts no further case, and reports on those since its last report.
            process.send_signal(signal.SIGTERM)
            _has_ended(process, _LAST_WORDS)
            break
    return seconds


def _has_ended(process: psutil.Popen, patience: float) -> bool:
    with contextlib.suppress(psutil.TimeoutExpired):
        process.wait(patience)
    return process.returncode is not None


def _family(process: psutil.Popen) -> list[psutil.Process]:
    with contextlib.suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def _usage(process: psutil.Popen) -> tuple[float, int]:
    """CPU seconds, those of workers that have ended included, and resident bytes."""
    seconds, size = 0.0, 0
    for member in _family(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds += sum(member.cpu_times()[:4])
            size += member.memory_info().rss
    return seconds, size


def _end(process: psutil.Popen) -> None:
    for member in _family(process) if process.returncode is None else ():
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


def _outcome(
    mutation: Mutation | None, summary: dict[str, Any], status: int, *, has_lasted: bool
) -> str:
    if status == mutant_probe.IMPORT_FAILED:
        return NO_IMPORT
    has_errors = summary.get("harness_error_count")
    # The harness runs on ir/ too, and once that is broken its verdicts prove nothing.
    is_shared = mutation is not None and mutation.path.startswith("ir/")
    if _failures(summary) and not (has_errors and is_shared):
        return CAUGHT
    is_stuck = is_shared and not summary.get("cases")
    return SURVIVED if has_lasted and not (has_errors or is_stuck) else BROKE_HARNESS


def _failures(summary: dict[str, Any]) -> int:
    return int(summary["verdicts"]["fail"]) if summary else 0


def _last_words(summary: dict[str, Any], stderr: str) -> str:
    errors = summary.get("harness_errors")
    text = errors[0]["traceback"] if errors else stderr
    return str(text.strip().rpartition("\n")[2][:200])


def _summary(folder: Path) -> dict[str, Any]:
    summary: dict[str, Any] = json.loads(_read(folder / "out/summary.json") or "{}")
    return summary


def _read(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""
