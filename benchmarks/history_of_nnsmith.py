"""NNSmith's part of history.py: its reports on an old ONNX Runtime that today's does not give."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import against_nnsmith as rival

from fuzzir.errors import template

# Runs a report's model, and judges it as NNSmith does. Each has a process of its own.
_JUDGE = """
import json, os, resource, sys
from pathlib import Path
import numpy as np
import onnxruntime as ort

def mistake(model):
    inputs, right = (np.load(model.with_suffix(f".{part}.npz")) for part in ("inputs", "outputs"))
    try:
        session = ort.InferenceSession(str(model), providers=["CPUExecutionProvider"])
        given = session.run(list(right), {x.name: inputs[x.name] for x in session.get_inputs()})
    except Exception as error:
        return str(error)
    pairs = zip(given, right.values())
    is_right = all(a.shape == b.shape and np.allclose(a, b, 1e-2, 1e-3, True) for a, b in pairs)
    return "" if is_right else "wrong"

mistakes = {}
for model in sorted(Path(sys.argv[1]).glob("*.onnx")):
    (answer := model.with_suffix(".txt")).write_text("crash")
    if not (child := os.fork()):
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        answer.write_text(mistake(model))
        os._exit(0)
    os.waitpid(child, 0)
    mistakes[model.name] = answer.read_text()
print(json.dumps(mistakes))
"""
# An error that comes back in the same words is one bug, and a few cases of it are enough.
_KEPT_OF_AN_ERROR = 3


def fuzz(release: Path, seconds: float, seed: int, out: Path) -> None:
    """It goes on from what that folder holds."""
    environment, reports, progress = out / "environment", out / "reports", out / "progress.json"
    reports.mkdir(parents=True, exist_ok=True)
    _borrow(environment, release)
    used, turns = json.loads(progress.read_text()) if progress.exists() else (0.0, 0)
    # A crash ends its process, and leaves the case at fault among the reports.
    while used < seconds:
        turns += 1
        used += rival.nnsmith_keeping(environment, 1000 * seed + turns, seconds - used, reports)
        progress.write_text(json.dumps([used, turns]))


def fixed_reports(release: Path, out: Path) -> tuple[float, int, list[Path]]:
    """The CPU seconds of that run, how many reports it made, and the models of the fixed ones."""
    (used, _), reports = json.loads((out / "progress.json").read_text()), out / "reports"
    then, now = _mistakes(release / "bin/python", reports), _mistakes(sys.executable, reports)
    by_words: dict[str, list[Path]] = {}
    for name, mistake in then.items():
        if mistake and not now[name]:
            words = name if mistake in ("wrong", "crash") else template(mistake)
            by_words.setdefault(words, []).append(reports / name)
    return used, len(then), [x for each in by_words.values() for x in each[:_KEPT_OF_AN_ERROR]]


def _borrow(environment: Path, release: Path) -> None:
    """It sees the old release first, then NNSmith, and then our torch and onnx."""
    rival.prepare(rival.ENVIRONMENT)
    venv.create(environment, symlinks=True)
    own, *others = (
        sysconfig.get_path("purelib", "venv", {"base": str(each)})
        for each in (environment, release, rival.ENVIRONMENT)
    )
    Path(own, "borrowed.pth").write_text("\n".join([*others, sysconfig.get_path("purelib")]))


def _mistakes(python: Path | str, reports: Path) -> dict[str, str]:
    variables = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    result = subprocess.run(
        [python, "-c", _JUDGE, reports], env=variables, capture_output=True, check=True
    )
    return json.loads(result.stdout.splitlines()[-1])
