"""Values as Python source, for scripts that begin with `IMPORTS`."""

import base64

import numpy as np

from fuzzir_compiler import ir

IMPORTS = "import numpy as np\nfrom numpy import inf, nan\n"
_LARGEST_LITERAL = 4096


def emit_array(array: ir.Array) -> str:
    """An expression for those very values. bfloat16 needs ml_dtypes to have been imported."""
    dtype = ir.dtype_name(array.dtype)
    if array.size > _LARGEST_LITERAL:
        text = base64.b64encode(array.tobytes()).decode()
        data = f'__import__("base64").b64decode("{text}")'
        return f'np.frombuffer({data}, "{dtype}").reshape({array.shape}).copy()'
    if not array.size:
        return f'np.zeros({array.shape}, "{dtype}")'
    return f'np.array({_nested(array, dtype)}, "{dtype}")'


def _nested(array: ir.Array, dtype: str) -> str:
    if np.ndim(array):
        return f"[{', '.join(_nested(row, dtype) for row in array)}]"
    return ir.spell(array[()], dtype)
