"""Loads OpenVINO, and reads which passes changed a model. Any interpreter can run this file."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

_PROFILE = "OV_ENABLE_PROFILE_PASS"
_HEAD = '<ir_version: 10, opset_import: ["": 21]>\n'
# No pass has anything to do in these.
_IDLE = tuple(f"g (float[{size}] x) => (float[{size}] y) {{y = Sin(x)}}" for size in ("2", "n"))
# The passes for low precision and for snippets run only on models that have a use for them.
_BUSY = """g (float[1, 4, 8, 8] x) => (float[1, 4, 8, 8] y) <float s = {0.5}, uint8 z = {3}> {
    q = QuantizeLinear(x, s, z)
    d = DequantizeLinear(q, s, z)
    p = MatMul(d, d)
    e = Softmax(p)
    a = Abs(e)
    m = Mul(a, x)
    y = Add(m, a)
}"""
_ALWAYS = "it reports a change even where it makes none"

# The passes of the last compilation that was watched, and whether each changed the model.
_watched: list[tuple[str, bool]] = []


def load_openvino() -> Any:
    """Without its converter, which starts telemetry as it is imported."""
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    importlib.import_module("onnx")
    return importlib.import_module("openvino")


def watcher() -> contextlib.AbstractContextManager[None]:
    """What was seen before is kept if nothing is compiled, as when only the inputs are new."""
    return _watching()


@contextlib.contextmanager
def _watching() -> Iterator[None]:
    passes: list[tuple[str, bool]] = []
    try:
        with _profiled() as passes:
            yield
    finally:
        _watched[:] = passes or _watched


def changed() -> list[str]:
    return [name for name, has_changed in _watched if has_changed and name not in _always()]


def installed() -> dict[str, str]:
    """Each pass of the pipeline, with the reason why its firing cannot be seen, or ""."""
    names = {name for text in (*_IDLE, _BUSY) for name, _ in _passes_on(text)}
    return {name: _ALWAYS if name in _always() else "" for name in sorted(names)}


@functools.cache
def _always() -> frozenset[str]:
    return frozenset(name for text in _IDLE for name, says in _passes_on(text) if says)


def _passes_on(text: str) -> list[tuple[str, bool]]:
    core = load_openvino().Core()
    data = importlib.import_module("onnx.parser").parse_model(_HEAD + text).SerializeToString()
    config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    with _profiled() as passes:
        core.compile_model(core.read_model(data), "CPU", {**config, "ENABLE_CPU_PINNING": False})
    return passes


@contextlib.contextmanager
def _profiled() -> Iterator[list[tuple[str, bool]]]:
    """The list is filled at the end, with each pass that ran and whether it changed the model."""
    passes: list[tuple[str, bool]] = []
    with tempfile.NamedTemporaryFile("r", errors="replace") as log, _without_output():
        os.environ[_PROFILE] = log.name
        try:
            yield passes
        finally:
            del os.environ[_PROFILE]
            # A pass's line is "t;name;manager;nanoseconds;changed".
            rows = (line.rstrip().split(";") for line in log if line.startswith("t;"))
            passes += [(row[1].rpartition("::")[2], row[-1] == "1") for row in rows]


@contextlib.contextmanager
def _without_output() -> Iterator[None]:
    """The profiler also prints a line for each pass manager, which would bury a crash's words."""
    kept = os.dup(1)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    try:
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
