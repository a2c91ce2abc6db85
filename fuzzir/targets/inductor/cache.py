"""Keeps Inductor's files in the worker's own temporary folder, and keeps them few."""

import importlib
import os
import shutil
from pathlib import Path
from typing import Any

_PLACE = "TORCHINDUCTOR_CACHE_DIR"
_HEADERS = "precompiled_headers"
_BUILDING = "_CxxBuild"
_FILES_KEPT = 600
# What each case leaves. The precompiled headers and the probes of the CPU cost seconds, and stay.
_OF_ONE_CASE = ("??/*.main.*", "??/*.py", "locks/*")


def import_inductor() -> None:
    """The import pins the cache's place in the environment, where repro.py would inherit it."""
    importlib.import_module("torch._inductor.compile_fx")
    os.environ.pop(_PLACE, None)


def start_private_cache() -> None:
    """In torch's default place under TMPDIR, where repro.py finds it too."""
    folders = importlib.import_module("torch._inductor.runtime.cache_dir_utils")
    folder = Path(folders.default_cache_dir())
    os.environ[_PLACE] = str(folder)
    # torch fixes these on import, which may have been before the worker had its folder.
    codecache: Any = importlib.import_module("torch._inductor.codecache")
    codecache._HEADER_DIR = str(folder / _HEADERS)
    codecache._HEADER_LOCK_DIR = str(folder / _HEADERS / "locks")
    prune(folder)
    # The first compile builds the header, and would use up a case's time limit on a busy machine.
    torch = importlib.import_module("torch")
    torch.compile(torch.neg)(torch.ones(64))


def prune(folder: Path, kept: int = _FILES_KEPT) -> None:
    # torch takes half a header, left by a killed worker, for a whole one. g++ then ignores it.
    for unfinished in folder.glob(f"{_HEADERS}/*{_BUILDING}"):
        unfinished.with_name(unfinished.name.replace(_BUILDING, ".gch")).unlink(missing_ok=True)
        shutil.rmtree(unfinished)
    files = [path for pattern in _OF_ONE_CASE for path in folder.glob(pattern) if path.is_file()]
    for path in sorted(files, key=lambda path: path.stat().st_mtime, reverse=True)[kept:]:
        path.unlink()
