"""Calls and numbers as Python source, for the exporters that write an expression for each step."""

from collections.abc import Callable, Sequence

import numpy as np

from fuzzir_compiler import ir

# It takes the step, its operands' names by position, and its attributes by keyword.
Rule = Callable[..., str]
Ints = Sequence[int]


def emit_scalar(value: float, dtype: str) -> str:
    """Rounded first, since a framework may refuse a number that overflows the dtype."""
    with np.errstate(over="ignore"):
        return repr(np.array(float(value) if ir.is_float(dtype) else value).astype(dtype).item())


def emit_call(function: str, *args: object, **keywords: object) -> str:
    """Keywords that are None are left out."""
    named = (f"{key}={value}" for key, value in keywords.items() if value is not None)
    return f"{function}({', '.join([*map(str, args), *named])})"
