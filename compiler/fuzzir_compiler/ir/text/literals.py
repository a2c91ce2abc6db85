"""Scalars and tensors as text that reads back bit for bit."""

import ast
import math
from collections.abc import Iterable

import numpy as np

from fuzzir_compiler.ir.dtypes import extremes, is_float, spell
from fuzzir_compiler.ir.text.source import (
    call_arguments,
    fail,
    read_dtype,
    read_int,
    read_items,
)
from fuzzir_compiler.ir.text.tokens import Run
from fuzzir_compiler.ir.types import MAX_RANK, Array, TensorData

MAX_ELEMENTS = 2**26


def format_tuple(items: Iterable[object]) -> str:
    texts = list(map(str, items))
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"


def format_elements(data: TensorData) -> list[str]:
    flat = data.array().ravel()
    texts = [spell(value, data.dtype) for value in flat]
    if is_float(data.dtype):
        bits = flat.view(f"u{flat.itemsize}")
        plain = np.array(math.nan, data.dtype).view(bits.dtype)
        with np.errstate(invalid="ignore"):
            unusual = np.isnan(flat) & (bits != plain)
        for position in np.flatnonzero(unusual):
            texts[position] = f"bits({int(bits[position]):#x})"
    return texts


def format_tensor_arguments(data: TensorData) -> str:
    return f'{format_tuple(data.shape)}, "{data.dtype}", [{", ".join(format_elements(data))}]'


def read_number(node: ast.expr) -> bool | int | float | None:
    """None if the node is not a number."""
    match node:
        case ast.Constant(value=bool(value) | int(value) | float(value)):
            if isinstance(value, int) and abs(value) > 2**64:
                fail(node, "the number does not fit in 64 bits")
            return value
        case ast.Name(id="nan" | "inf" as name):
            return float(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            number = read_number(operand)
            return None if number is None else -number
    return None


def read_plain_number(node: ast.expr) -> bool | int | float | None:
    """For a setting or an attribute. Every NaN is one object, and so equal to itself in a tuple."""
    number = read_number(node)
    return number if number == number else math.nan


def read_scalar(node: ast.expr, dtype: str) -> bool | int | float:
    number = read_number(node)
    if number is None:
        fail(node, "expected a number")
    if not is_float(dtype):
        low, high = extremes(dtype)
        if isinstance(number, float) or not low <= number <= high:
            fail(node, f"{number} is not a value of {dtype}")
    return number


def read_static_shape(node: ast.expr) -> tuple[int, ...]:
    shape = tuple(map(read_int, read_items(node)))
    check_static_shape(shape, node)
    return shape


def check_static_shape(shape: tuple[int, ...], node: ast.AST) -> None:
    if min(shape, default=0) < 0:
        fail(node, "a size may not be negative")
    if len(shape) > MAX_RANK or math.prod(filter(None, shape)) > MAX_ELEMENTS:
        fail(node, f"a tensor may have {MAX_RANK} axes and {MAX_ELEMENTS} elements")


def read_tensor(call: ast.Call) -> TensorData:
    """Read `(shape, dtype, values)`. The values are in row-major order, flat or nested."""
    given = call_arguments(call, ("shape", "dtype", "values"))
    shape, dtype = read_static_shape(given["shape"]), read_dtype(given["dtype"])
    nodes = _flattened(given["values"])
    if (count := _count(nodes)) != math.prod(shape):
        fail(call, f"shape {shape} needs {math.prod(shape)} values, got {count}")
    _check_nesting(given["values"], shape)
    flat, position = np.empty(count, dtype), 0
    with np.errstate(over="ignore", invalid="ignore"):
        for node in nodes:
            if isinstance(node, Run):
                _store_run(node, flat[position:], dtype)
                position += node.count()
            else:
                _store(node, flat, position, dtype)
                position += 1
    return TensorData.of(flat.reshape(shape))


def _store(node: ast.expr, flat: Array, position: int, dtype: str) -> None:
    match node:
        case ast.Call(func=ast.Name(id="bits"), args=[ast.Constant(value=int(bits))], keywords=[]):
            if not is_float(dtype) or bits >> 8 * flat.itemsize:
                fail(node, f"these are not the bits of a {dtype}")
            flat.view(f"u{flat.itemsize}")[position] = bits
        case _:
            number = read_scalar(node, dtype)
            flat[position] = float(number) if is_float(dtype) else number
            if math.isfinite(number) and not math.isfinite(flat[position]):
                fail(node, f"{number} is too large for {dtype}")


def _store_run(run: Run, flat: Array, dtype: str) -> None:
    """All at once. The first number that does not fit goes to `_store`, which says why."""
    numbers = run.numbers()
    if is_float(dtype):
        flat[: len(numbers)] = wide = np.array(numbers, np.float64)
        misfits = np.isfinite(wide) & ~np.isfinite(flat[: len(numbers)])
    else:
        low, high = extremes(dtype)
        misfits = np.array([isinstance(n, float) or not low <= n <= high for n in numbers])
        if not misfits.any():
            flat[: len(numbers)] = numbers
    if misfits.any():
        _store(run.item(first := int(misfits.argmax())), flat, first, dtype)


def _count(nodes: list[ast.expr]) -> int:
    return sum(node.count() if isinstance(node, Run) else 1 for node in nodes)


def _flattened(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.List | ast.Tuple):
        return [leaf for item in node.elts for leaf in _flattened(item)]
    return [node]


def _check_nesting(node: ast.expr, shape: tuple[int, ...]) -> None:
    """Nested lists must be the shape's own rows, or a transposed table would be read as flat."""
    rows = node.elts if isinstance(node, ast.List | ast.Tuple) else []
    if any(isinstance(row, ast.List | ast.Tuple) for row in rows):
        for row in rows:
            if shape[:1] != (len(rows),) or _count(_flattened(row)) != math.prod(shape[1:]):
                fail(row, f"these rows do not have the shape {shape}")
            _check_nesting(row, shape[1:])
