"""Runs `fuzzir run` as a user does, and reads its summary."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any


def campaign(*flags: object) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "fuzzir", "run", "--out", folder, *map(str, flags)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode > 1:
            sys.exit(result.stderr)
        summary: dict[str, Any] = json.loads(Path(folder, "summary.json").read_text())
    return summary
