"""Tells what an interpreter has installed."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import os
import platform
import sys

import numpy as np


def python_and_numpy() -> str:
    return f"Python {platform.python_version()}, NumPy {np.__version__}"


def find_package(distribution: str, module: str) -> tuple[str, float] | None:
    """Its version, and when it last changed. A build that was never installed has no metadata."""
    try:
        spec = importlib.util.find_spec(module)
    except ImportError:
        return None
    if spec is None:
        return None
    try:
        version = importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        if not spec.origin:
            return None
        # OpenVINO would import its converter, which starts telemetry.
        sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
        version = str(getattr(importlib.import_module(module), "__version__", "unversioned"))
    return version, os.stat(spec.origin).st_mtime if spec.origin else 0.0


def version_of_class(module: str, name: str, needed: str) -> str:
    """Of a user's target. Raises if it cannot be made, or if the module `needed` is missing."""
    if importlib.util.find_spec(needed) is None:
        raise ModuleNotFoundError(f"No module named {needed!r}")
    sys.path.insert(1, "")
    return str(getattr(getattr(importlib.import_module(module), name)(), "version", "unversioned"))
