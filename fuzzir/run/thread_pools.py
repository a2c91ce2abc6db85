"""Keeps a forked child from waiting for its parent's pools of threads, which it does not have.

GNU OpenMP, which torch uses, and TVM's runtime would wait for ever. The other OpenMP runtimes and
OpenBLAS see to a fork themselves, and a session of ONNX Runtime does its pool's work without it.
"""

import contextlib
import ctypes
import os
import re
import sys
from pathlib import Path

_OMP_PAUSE_SOFT = 1
_TVM_BIG_CORES = 1
# A wheel may bring its own copy, with a digest in its name.
_GNU_OPENMP = re.compile(r"/.*/libgomp[^/\n]*\.so[.\d]*$", re.MULTILINE)

# Whether this process, or one that it was forked from, has threads that could not be ended.
_has_had_threads = False


def before_fork() -> None:
    """End OpenMP's idle threads. It starts new ones when they are needed, in either process."""
    global _has_had_threads
    if not _has_other_threads():
        return
    for path in set(_GNU_OPENMP.findall(os.fsdecode(Path("/proc/self/maps").read_bytes()))):
        # Releases before GCC 9 have no such function.
        with contextlib.suppress(OSError, AttributeError):
            ctypes.CDLL(path).omp_pause_resource_all(_OMP_PAUSE_SOFT)
    _has_had_threads = _has_had_threads or _has_other_threads()


def in_child() -> None:
    """TVM's pool cannot be ended, so it is told to work on the calling thread alone."""
    if _has_had_threads and (tvm := sys.modules.get("tvm")):
        cores = os.sched_getaffinity(0)
        tvm.get_global_func("runtime.config_threadpool")(_TVM_BIG_CORES, 1)
        os.sched_setaffinity(0, cores)  # That call also chooses cores.


def has_started_jax() -> bool:
    """XLA's pools can be neither ended nor done without, so no forked child can compile."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    return bool(bridge and bridge.backends_are_initialized())


def has_started_openvino() -> bool:
    """Nor can those of OpenVINO's CPU plugin, which is loaded when it is first used."""
    is_imported = "openvino" in sys.modules
    return is_imported and b"libopenvino_intel_cpu_plugin" in Path("/proc/self/maps").read_bytes()


def _has_other_threads() -> bool:
    return len(os.listdir("/proc/self/task")) > 1
