"""Element types, named as NumPy names them."""

import functools
from typing import Any

import numpy as np

FLOATS = ("float16", "float32", "float64")
INTEGERS = ("int32", "int64")
NUMBERS = FLOATS + INTEGERS
DTYPES = (*NUMBERS, "bool")

# What a type written without a dtype has. It parses, so that the verifier can refuse it.
NO_DTYPE = ""


@functools.cache
def dtype_name(dtype: np.dtype[Any]) -> str:
    """NumPy works `dtype.name` out anew each time, which is slow enough to show in profiles."""
    return dtype.name


def is_float(dtype: str) -> bool:
    return dtype in FLOATS


def is_integer(dtype: str) -> bool:
    return dtype in INTEGERS


@functools.cache
def extremes(dtype: str) -> tuple[int | float, int | float]:
    """The least and the greatest value; for floats, the infinities."""
    if is_float(dtype):
        return -np.inf, np.inf
    if dtype == "bool":
        return False, True
    limits = np.iinfo(dtype)
    return int(limits.min), int(limits.max)
