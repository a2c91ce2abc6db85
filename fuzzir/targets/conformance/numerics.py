"""Small programs on hard values, in which a compiler shows how it treats floating point."""

import itertools
from collections.abc import Iterator

import numpy as np

from fuzzir.case import Case
from fuzzir.run.contract_fit import FUNCTIONS
from fuzzir_compiler import ir, parse_module

_SIZE = 256
# In these, ONE, ZERO, THIRD and LARGE are constants.
_ON_SPECIAL_VALUES = {
    "x + y": "R.add(x, y)",
    "x * y": "R.multiply(x, y)",
    "x + 0": "R.add(x, ZERO)",
    "x * 0": "R.multiply(x, ZERO)",
    "x - x": "R.subtract(x, x)",
    "x == x": "R.equal(x, x)",
    "maximum": "R.maximum(x, y)",
    "minimum": "R.minimum(x, y)",
    "relu": "R.relu(x)",
}
_ON_ORDINARY_VALUES = {
    "x * y + z": "R.add(R.multiply(x, y), z)",
    "x / y": "R.divide(x, y)",
    "x / constant": "R.divide(x, THIRD)",
    "(1 / x) * y": "R.multiply(R.divide(ONE, x), y)",
    "(x + constant) + constant": "R.add(R.add(x, LARGE), THIRD)",
    "(x * constant) * constant": "R.multiply(R.multiply(x, THIRD), LARGE)",
    "sqrt": "R.sqrt(R.abs(x))",
}
_ON_HALVES = {
    "x * y - z": "R.subtract(R.multiply(x, y), z)",
    "a cast of x * y": 'R.cast(R.multiply(x, y), dtype="float32")',
    "sum": "R.sum(R.abs(x))",
    "cumsum": "R.cumsum(R.abs(x))",
    "matmul": "R.matmul(x, x)",
    **{name: f"R.{name}(x)" for name in ("softmax", "sigmoid", "tanh", "gelu", "layer_norm")},
}
_ON_LARGE_INTEGERS = {"x + 1 > x": "R.greater(R.add(x, ONE), x)", "sum": "R.sum(x)"}
_CONSTANTS = {"ONE": 1, "ZERO": 0, "THIRD": 0.3, "LARGE": 100.7}


def numeric_trials() -> Iterator[tuple[str, Case]]:
    """Each with its name. Those that tell most come first."""
    random = np.random.default_rng(0)
    ordinary = [random.uniform(-4, 4, _SIZE) for _ in "xyz"]
    limits = np.finfo("float32")
    specials = 0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, limits.tiny, -limits.tiny / 4
    pairs = list(np.array(list(itertools.product(specials, repeat=2))).T)
    large = [np.iinfo("int32").max - np.arange(4)]
    wide = [np.concatenate([ordinary[0], ordinary[1] * 2.0 ** random.integers(-24, 5, _SIZE)])]
    for programs, dtype, arrays in [
        (_ON_SPECIAL_VALUES, "float32", pairs),
        (_ON_ORDINARY_VALUES, "float32", ordinary),
        *((_ON_HALVES, dtype, ordinary) for dtype in ir.HALVES),
        (_ON_LARGE_INTEGERS, "int32", large),
        ({name: f"R.{name}(x)" for name in FUNCTIONS}, "float32", wide),
    ]:
        for name, expression in programs.items():
            yield f"{name} on {dtype}", _case(expression, [x.astype(dtype) for x in arrays])


def _case(expression: str, arrays: list[ir.Array]) -> Case:
    dtype = ir.dtype_name(arrays[0].dtype)
    for name, value in _CONSTANTS.items():
        expression = expression.replace(name, f'R.const((), "{dtype}", [{value}])')
    params = ", ".join(
        f'{name}: R.Tensor({x.shape}, "{dtype}")' for name, x in zip("xyz", arrays, strict=False)
    )
    module = parse_module(f"@R.function\ndef main({params}):\n    return {expression}\n")
    return Case(module, (tuple(map(ir.TensorData.of, arrays)),))
