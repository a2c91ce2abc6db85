"""Suits NumPy to many calls on small tensors, by variables that it reads as it is imported."""

import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path

# NumPy's names from 2.4 on, and then its earlier ones. It passes over those that it does not know.
_AVX512 = (
    *("X86_V4", "AVX512_ICL", "AVX512_SPR"),
    *("AVX512F", "AVX512CD", "AVX512_SKX", "AVX512_CLX", "AVX512_CNL"),
)


def numpy_settings() -> dict[str, str]:
    """The environment variables to add. Any that the user has set stay as they are."""
    # Every core has a driver, so BLAS threads would only spin.
    settings = {"OPENBLAS_NUM_THREADS": "1"}
    if _is_from_wheel():
        settings |= narrow_vectors(_processor(), os.environ)
    return {name: value for name, value in settings.items() if name not in os.environ}


def narrow_vectors(processor: str, environment: Mapping[str, str]) -> dict[str, str]:
    """After each 512-bit instruction a Xeon may lower its clock, and so slow all the Python too."""
    is_affected = {"GenuineIntel", "avx512f"} <= set(processor.split())
    # NumPy refuses to load with both that variable and ours.
    if not is_affected or environment.get("NPY_ENABLE_CPU_FEATURES"):
        return {}
    return {"NPY_DISABLE_CPU_FEATURES": " ".join(_AVX512), "OPENBLAS_CORETYPE": "Haswell"}


def _is_from_wheel() -> bool:
    """Another build may need AVX-512 throughout, and would refuse to load without it."""
    spec = importlib.util.find_spec("numpy")
    return bool(spec and spec.origin and Path(spec.origin).parent.with_suffix(".libs").is_dir())


def _processor() -> str:
    """What Linux says of the first one."""
    try:
        with Path("/proc/cpuinfo").open(errors="replace") as file:
            return file.read(4096)
    except OSError:
        return ""
