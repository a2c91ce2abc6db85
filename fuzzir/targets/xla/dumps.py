"""Learns from XLA's dumps which HLO passes it has, and which of them changed a module.

Any interpreter can run this file.
"""

from __future__ import annotations

import importlib
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

# A dump's name gives the pipeline, the pass that has just run, and the next one.
_DUMP = re.compile(r"\.\d+\.([\w-]+)\.after_([\w-]+)\.before_[\w-]+\.txt")
_NO_PASS = "pipeline-start"
# XLA dumps only after a pass that changed the module if it gets the first, and always otherwise.
_IF_CHANGED, _ALWAYS = ".*", ".+"


def _folder() -> Path:
    return Path(tempfile.gettempdir(), f"xla-dumps-{os.getpid()}")


def import_jax() -> Any:
    return importlib.import_module("jax")


def start_xla() -> None:
    """It starts its threads, and reads its flags, when it first compiles."""
    dumping = f"--xla_dump_to={_folder()} --xla_dump_hlo_pass_re={_IF_CHANGED}"
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {dumping}"
    _compile_sample({})


def _compile_sample(options: dict[str, object]) -> None:
    jax = import_jax()
    jax.config.update("jax_platforms", "cpu")
    square = jax.ShapeDtypeStruct((2, 2), "float32")
    jax.jit(lambda x: x @ x + x).lower(square).compile(options)


def take_passes() -> list[str]:
    """Those that have left a dump since the last call, without the pipelines that hold them."""
    pipelines, passes = {_NO_PASS}, set()
    for path in _folder().rglob("*.txt"):
        if found := _DUMP.search(path.name):
            pipelines.add(found[1])
            passes.add(found[2])
    shutil.rmtree(_folder(), ignore_errors=True)
    return sorted(passes - pipelines)


def list_passes() -> list[str]:
    _compile_sample({"xla_dump_hlo_pass_re": _ALWAYS})
    return take_passes()
