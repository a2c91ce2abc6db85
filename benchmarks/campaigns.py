"""Runs `fuzzir run` as a user does, and reads its summary."""

import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any


def campaign(*flags: object) -> dict[str, Any]:
    return campaign_until(lambda summary: False, *flags)


def campaign_until(is_enough: Callable[[dict[str, Any]], bool], *flags: object) -> dict[str, Any]:
    """It is ended early once its summary so far is enough."""
    with tempfile.TemporaryDirectory() as folder:
        return campaign_in(Path(folder), is_enough, *flags)


def campaign_in(
    folder: Path, is_enough: Callable[[dict[str, Any]], bool], *flags: object
) -> dict[str, Any]:
    with tempfile.TemporaryFile("w+") as errors:
        command = [sys.executable, "-m", "fuzzir", "run", "--out", folder, *map(str, flags)]
        path = Path(folder, "summary.json")
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors) as run:
            while run.poll() is None and not (path.exists() and is_enough(_read(path))):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    run.wait(1)
            run.terminate()
        if run.returncode > 1:
            errors.seek(0)
            sys.exit(errors.read())
        return _read(path)


def _read(path: Path) -> dict[str, Any]:
    summary: dict[str, Any] = json.loads(path.read_text())
    return summary
