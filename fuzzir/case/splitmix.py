"""SplitMix64. Saved cases depend on its stream, which NumPy's generators do not promise to keep."""

import numpy as np

from fuzzir_compiler.ir import Array

_STEP, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


def mix(seed: int, position: int) -> int:
    """The 64 bits at that position of the seed's stream."""
    z = (seed + (position + 1) * _STEP) % 2**64
    z = (z ^ z >> 30) * _FIRST % 2**64
    z = (z ^ z >> 27) * _SECOND % 2**64
    return z ^ z >> 31


def fractions(seed: int, count: int) -> Array:
    """The start of the stream, as float64 in [0, 1)."""
    z = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(_STEP) + np.uint64(seed % 2**64)
    z = (z ^ z >> 30) * np.uint64(_FIRST)
    z = (z ^ z >> 27) * np.uint64(_SECOND)
    return np.asarray(((z ^ z >> 31) >> 11) * 2.0**-53)
