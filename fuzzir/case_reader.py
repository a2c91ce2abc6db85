"""Reads `.fzr` files. They are parsed, and never executed."""

import ast
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from fuzzir.case import Case, Input, OptionValue, Uniform
from fuzzir.errors import CaseError, UsageError
from fuzzir.files import read_text
from fuzzir_compiler import Step, ir
from fuzzir_compiler.ir.text import literals, source
from fuzzir_compiler.ir.text.parser import read_module
from fuzzir_compiler.ir.text.source import fail
from fuzzir_oracles.bounded import Bounded, format_of
from fuzzir_oracles.errors import InvalidModuleError
from fuzzir_oracles.outcome import Kind
from fuzzir_oracles.reference.sizes import bind_call

FORMAT = 1
MAX_INPUT_SETS = 64
# Over all the inputs of a case, since each recipe is a few bytes of text.
MAX_INPUT_ELEMENTS = 2 * ir.MAX_ELEMENTS

_SETTINGS = ("format", "target", "expect", "open_bug", "passes", "options", "origin", "schedule")


def load_case(path: str | os.PathLike[str]) -> Case:
    """Raises `CaseError`, with the file, the place and the cause in one line."""
    path = Path(path)
    try:
        text = read_text(path, source.MAX_CHARACTERS)
    except OSError as error:
        raise CaseError(f"{path}: {error.strerror}") from None
    except UsageError as error:
        raise CaseError(str(error)) from None
    return _parse(text, str(path), path.parent)


def parse_case(text: str) -> Case:
    """As `load_case`, for a case that has no tensor in a file beside it."""
    return _parse(text, "<text>", None)


def _parse(text: str, name: str, folder: Path | None) -> Case:
    try:
        statements, note = source.parse_documented_source(text)
        return _read_case(statements, note, folder)
    except ir.ParseError as error:
        raise CaseError(f"{name}:{error}") from None


def _read_case(statements: list[ast.stmt], note: str, folder: Path | None) -> Case:
    _check_format(statements)
    settings: dict[str, Any] = {}
    functions, input_calls = [], []
    for node in statements:
        match node:
            case ast.FunctionDef():
                functions.append(node)
            case ast.Assign(targets=[ast.Name(id=key)], value=value):
                if key in settings:
                    fail(node, f"{key} is set twice")
                settings[key] = _read_setting(key, value, node)
            case ast.Expr(value=ast.Call(func=ast.Name(id="inputs")) as call):
                input_calls.append(call)
            case _:
                fail(node, "expected a setting, a function or inputs(...)")
    del settings["format"]
    module = read_module(functions)
    main = module.function.get(ir.ENTRY)
    if main is None or main.private:
        fail(statements[-1], f"the case has no public function {ir.ENTRY}")
    if main.size_params or not all(isinstance(t, ir.TensorType) for t in main.param_types):
        place = next(node for node in functions if node.name == ir.ENTRY)
        fail(place, f"{ir.ENTRY} may take only tensors")
    if not 1 <= len(input_calls) <= MAX_INPUT_SETS:
        fail(statements[-1], f"a case needs from 1 to {MAX_INPUT_SETS} calls of inputs(...)")
    reader = _InputReader(main, folder)
    return Case(module, tuple(map(reader.read, input_calls)), note=note, **settings)


def _check_format(statements: list[ast.stmt]) -> None:
    """Before all else, since a later format may hold anything."""
    for node in statements:
        match node:
            case ast.Assign(targets=[ast.Name(id="format")], value=value):
                if not 1 <= (version := source.read_int(value)) <= FORMAT:
                    fail(value, f"format {version} is unknown; this fuzzir reads up to {FORMAT}")
                return
    raise ir.ParseError(f"not a case: it has no line such as format = {FORMAT}")


def _read_setting(key: str, node: ast.expr, statement: ast.stmt) -> object:
    match key:
        case "format":
            return source.read_int(node)
        case "target":
            return source.read_string(node)
        case "expect":
            if (verdict := source.read_string(node)) not in ("pass", "accept", "refuse"):
                fail(node, 'expect must be "pass", "accept" or "refuse"')
            return verdict
        case "open_bug":
            if (kind := source.read_string(node)) not in (kinds := [k.value for k in Kind]):
                fail(node, source.unknown("kind of failure", kind, kinds))
            return kind
        case "passes":
            return tuple(map(source.read_string, source.read_items(node)))
        case "schedule":
            return tuple(map(_read_step, source.read_items(node)))
        case "options" | "origin":
            if not isinstance(node, ast.Dict):
                fail(node, 'expected a dict such as {"llvm_opt": 0}')
            names = [source.read_string(name or node) for name in node.keys]
            if len(set(names)) < len(names):
                fail(node, "an option is set twice")
            return tuple(sorted(zip(names, map(_read_option, node.values), strict=True)))
    fail(statement, source.unknown("setting", key, _SETTINGS))


def _read_step(node: ast.expr) -> Step:
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name):
        fail(node, "expected a step such as split(block=0, loop=1, factor=4)")
    given = source.call_arguments(node, (), Step._fields[1:])
    return Step(node.func.id, **{key: source.read_int(value) for key, value in given.items()})


def _read_option(node: ast.expr) -> OptionValue:
    number = literals.read_number(node)
    return source.read_string(node) if number is None else number


class _InputReader:
    def __init__(self, main: ir.Function, folder: Path | None) -> None:
        self._main, self._folder = main, folder
        self._elements = 0

    def read(self, call: ast.Call) -> tuple[Input, ...]:
        names = [param.name for param in self._main.params]
        given = source.call_arguments(call, names)
        tensors = tuple(self._tensor(given[name]) for name in names)
        stand_ins = [Bounded(np.broadcast_to(0, t.shape), 0, t.dtype) for t in tensors]
        try:
            bind_call(self._main, stand_ins, ())
        except InvalidModuleError as error:
            fail(call, f"these inputs do not fit: {error}")
        return tensors

    def _tensor(self, node: ast.expr) -> Input:
        readers: dict[str, Callable[[ast.Call], Input]] = {
            "tensor": literals.read_tensor,
            "uniform": _read_uniform,
            "file": self._file,
        }
        if not isinstance(node, ast.Call) or source.dotted(node.func) not in readers:
            fail(node, "expected tensor(...), uniform(...) or file(...)")
        tensor = readers[source.dotted(node.func)](node)
        self._elements += math.prod(tensor.shape)
        if self._elements > MAX_INPUT_ELEMENTS:
            fail(node, f"the inputs pass the limit of {MAX_INPUT_ELEMENTS} elements in all")
        return tensor

    def _file(self, call: ast.Call) -> ir.TensorData:
        name = source.read_string(source.call_arguments(call, ["name"])["name"])
        if self._folder is None:
            fail(call, "only a case that is read from a file can have files beside it")
        if Path(name).name != name or not name.endswith(".npy") or not name.isprintable():
            fail(call, f"{name!r} must be the name of a .npy file beside the case")
        path = self._folder / name
        if not path.is_file() or path.resolve().parent != self._folder.resolve():
            fail(call, f"there is no file {name} beside the case")
        try:
            # Mapped, so that the header's claims are checked before anything is allocated.
            array: ir.Array = np.lib.format.open_memmap(path, "r")
        except Exception as error:  # NumPy lets its tokenizer's errors through.
            fail(call, f"cannot read {name}: {str(error).splitlines()[0]}")
        if array.dtype == "V2":  # How NumPy writes a dtype that is not its own.
            array = array.view("bfloat16")
        if array.dtype.name not in ir.DTYPES or array.size > ir.MAX_ELEMENTS:
            fail(call, f"{name} must hold up to {ir.MAX_ELEMENTS} of {', '.join(ir.DTYPES)}")
        return ir.TensorData.of(array)


def _read_uniform(call: ast.Call) -> Uniform:
    given = source.call_arguments(call, ("shape", "dtype", "low", "high", "seed"))
    dtype = source.read_dtype(given["dtype"])
    low, high = (float(literals.read_scalar(given[end], "float64")) for end in ("low", "high"))
    if ir.is_float(dtype):
        least, most = -format_of(dtype).largest, format_of(dtype).largest
    else:
        least, most = max(ir.extremes(dtype)[0], -(2**53)), min(ir.extremes(dtype)[1] + 1, 2**53)
    if not least <= low < high <= most or math.isinf(high - low):
        fail(call, f"needs low < high, both in the range of {dtype}")
    shape = literals.read_static_shape(given["shape"])
    return Uniform(shape, dtype, low, high, source.read_int(given["seed"]))
