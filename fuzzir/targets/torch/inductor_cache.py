"""Keeps Inductor's files in the worker's own temporary folder, and keeps them few."""

import functools
import importlib
import os
from pathlib import Path
from typing import Any

_PLACE = "TORCHINDUCTOR_CACHE_DIR"
_FILES_KEPT = 600
# What each case leaves. The precompiled headers and the probes of the CPU cost seconds, and stay.
_OF_ONE_CASE = ("??/*.main.*", "??/*.py", "locks/*")


def import_inductor() -> None:
    """The import pins the cache's place in the environment, where repro.py would inherit it."""
    importlib.import_module("torch._inductor.compile_fx")
    os.environ.pop(_PLACE, None)


def use_private_cache() -> None:
    """In torch's default place under TMPDIR, where repro.py finds it too."""
    folders = importlib.import_module("torch._inductor.runtime.cache_dir_utils")
    _adopt(Path(folders.default_cache_dir()), os.getpid())


def prune(folder: Path, kept: int = _FILES_KEPT) -> None:
    files = [path for pattern in _OF_ONE_CASE for path in folder.glob(pattern)]
    for path in sorted(files, key=lambda path: path.stat().st_mtime, reverse=True)[kept:]:
        path.unlink()


@functools.cache
def _adopt(folder: Path, process: int) -> None:
    """Once for each worker, which takes only so many cases."""
    os.environ[_PLACE] = str(folder)
    # torch fixes these on import, which may have been before the worker had its folder.
    codecache: Any = importlib.import_module("torch._inductor.codecache")
    codecache._HEADER_DIR = str(folder / "precompiled_headers")
    codecache._HEADER_LOCK_DIR = str(folder / "precompiled_headers" / "locks")
    prune(folder)
