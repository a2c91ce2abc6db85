"""One timed turn of NNSmith's own fuzzing loop. against_nnsmith.py runs it in NNSmith's Python.

Arguments: a file for the figures, the CPU seconds to run for, and then NNSmith's own settings.
If KEEP_REPORTS_IN names a folder, each failing case is left there as a model and its arrays.
"""

import itertools
import json
import os
import random
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import hydra
import numpy as np
import onnx
import torch
from nnsmith.cli.fuzz import FuzzingLoop
from nnsmith.materialize import BugReport

_MEMORY_CAP = 2 * 2**30
_WARM_UP_CASES = 5
# NNSmith has no limit of its own unless it isolates its cases. This is fuzzir's.
_CASE_CPU_SECONDS = 20


def cpu_seconds() -> float:
    """With isolation, each case runs in child processes, which have ended by the next case."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def timed(function: Callable[..., object], spent: list[float]) -> Callable[..., None]:
    def call(*args: Any, **keywords: Any) -> None:
        before = cpu_seconds()
        function(*args, **keywords)
        spent.append(cpu_seconds() - before)

    return call


def keep_reports(
    loop: FuzzingLoop, folder: Path, spent: list[float], note: Callable[[], None]
) -> None:
    """A case is saved before it runs, and the figures are noted, so that a crash loses neither.

    A hang ends the process as a crash does, and its time is not charged.
    """
    validate, numbers = loop.validate_and_report, itertools.count()

    def save(testcase: Any, name: str) -> None:
        onnx.save(testcase.model.native_model, folder / f"{name}.onnx")
        np.savez(folder / f"{name}.inputs.npz", **testcase.oracle.input)
        np.savez(folder / f"{name}.outputs.npz", **testcase.oracle.output)
        note()

    def validate_and_keep(testcase: Any) -> bool:
        name = f"{os.getpid()}-{next(numbers)}"
        timed(save, spent)(testcase, name)
        limit = round(time.process_time()) + _CASE_CPU_SECONDS
        resource.setrlimit(resource.RLIMIT_CPU, (limit, resource.RLIM_INFINITY))
        if has_passed := validate(testcase):
            for part in ("onnx", "inputs.npz", "outputs.npz"):
                (folder / f"{name}.{part}").unlink()
        return has_passed

    loop.validate_and_report = validate_and_keep


def fuzz(settings: list[str], seconds: float, figures: Path) -> None:
    # Writing bug reports is its triage, and is left out as ours is.
    reporting: list[float] = []
    BugReport.dump = timed(BugReport.dump, reporting)
    # It tries its operators before it takes its seed, and some draws there trip its own assertion.
    random.seed(0)
    # Its loop stops by the clock, so it runs a second at a time.
    loop = FuzzingLoop(hydra.compose("main", [*settings, "fuzz.time=1"]))
    status = loop.status
    # The first cases import the exporter, and count as start-up.
    while status.n_testcases < _WARM_UP_CASES:
        loop.run()
        if status.n_fail_make_test > status.n_testcases:
            sys.exit("NNSmith fails to make most of its cases")
    status.n_testcases = status.n_fail_make_test = 0
    reporting.clear()
    start = cpu_seconds()

    def used() -> float:
        return cpu_seconds() - start - sum(reporting)

    def note() -> None:
        counts = {"cases": status.n_testcases, "unmade": status.n_fail_make_test}
        figures.write_text(json.dumps({**counts, "cpu_seconds": used()}))

    if folder := os.environ.get("KEEP_REPORTS_IN"):
        keep_reports(loop, Path(folder), reporting, note)
    while used() < seconds:
        loop.run()
    note()


def main() -> None:
    figures, seconds, *settings = sys.argv[1:]
    # Not the address space, much of which torch's libraries take without using it.
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_CAP, _MEMORY_CAP))
    # It was written for a torch that exported by tracing, and an onnx that had this function.
    torch.onnx.export = partial(torch.onnx.export, dynamo=False)
    onnx._serialize = lambda model: model.SerializeToString()
    with hydra.initialize_config_module("nnsmith.config", version_base=None):
        fuzz(settings, float(seconds), Path(figures))


if __name__ == "__main__":
    main()
