"""Reads `.fzr` files. They are parsed, and never executed."""

import ast
import contextlib
import gc
import math
import os
from pathlib import Path
from typing import Any

from fuzzir.case import Case, OptionValue
from fuzzir.case.inputs import read_inputs
from fuzzir.case.original.reader import read_original
from fuzzir.case.size import OversizeError, check_size
from fuzzir.case.weights import as_constants
from fuzzir.effort import Exhausted, bounded_effort
from fuzzir.errors import CaseError, UsageError
from fuzzir.files import read_text
from fuzzir_compiler import ScheduleStep, ir
from fuzzir_compiler.ir.text import literals, source
from fuzzir_compiler.ir.text.parser import read_module
from fuzzir_compiler.ir.text.source import fail
from fuzzir_compiler.ir.verifier.declarations import check_names
from fuzzir_oracles.outcome import Kind

FORMAT = 3
# The first that has before(...).
FORMAT_WITH_SEQUENCES = 2
# The first that has an original, and weights.
FORMAT_WITH_MODELS = 3
MAX_INPUT_SETS = 64
# Over all the inputs of a case, since each recipe is a few bytes of text.
MAX_INPUT_ELEMENTS = 2 * ir.MAX_ELEMENTS
_MAX_PASSES_OR_STEPS = 64
_MAX_EARLIER_CASES = 4096
# A loop that is split runs a whole number of rounds, however short it was.
_MAX_FACTOR, _MAX_FACTORS = 2**12, 2**26

_MODEL_SUFFIXES = ".onnx", ".pt2"
_OF_MODELS = ("original", "untranslated", "weights")
_SETTINGS = (
    *("format", "target", "expect", "open_bug", "passes", "options", "origin", "schedule"),
    *_OF_MODELS,
)


def load_case(path: str | os.PathLike[str]) -> Case:
    """Raises `CaseError`, with the file, the place and the cause in one line."""
    path = Path(path)
    if path.suffix.lower() in _MODEL_SUFFIXES:
        raise CaseError(f"{path}: it is a model, and not a case; `fuzzir import` makes one of it")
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


def _parse(text: str, name: str, folder: Path | None, *, is_earlier: bool = False) -> Case:
    # A syntax tree has no cycles, and the collector would search a large one again and again.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        statements, note = source.parse_documented_source(text)
        return _read_case(statements, note, folder, is_earlier)
    except ir.ParseError as error:
        raise CaseError(f"{name}:{error}") from None
    except Exhausted as error:
        raise CaseError(f"{name}:1:1: {error}") from None
    finally:
        if was_collecting:
            gc.enable()


def _read_case(
    statements: list[ast.stmt], note: str, folder: Path | None, is_earlier: bool
) -> Case:
    version = _read_format(statements)
    settings: dict[str, Any] = {}
    functions, input_calls, arguments, earlier = [], [], [], []
    for node in statements:
        match node:
            case ast.FunctionDef():
                functions.append(node)
            case ast.Assign(targets=[ast.Name(id=key)], value=value):
                if key in settings:
                    fail(node, f"{key} is set twice")
                if key in _OF_MODELS and version < FORMAT_WITH_MODELS:
                    fail(node, f"{key} needs format = {FORMAT_WITH_MODELS}")
                settings[key] = _read_setting(key, value, node)
            case ast.Expr(value=ast.Call(func=ast.Name(id="inputs")) as call):
                input_calls.append(call)
            case ast.Expr(value=ast.Call(func=ast.Name(id="argument")) as call):
                arguments.append(call)
            case ast.Expr(value=ast.Call(func=ast.Name(id="before"), args=[text], keywords=[])):
                earlier.append(text)
            case _:
                fail(node, "expected a setting, a function or inputs(...)")
    if earlier and (is_earlier or version < FORMAT_WITH_SEQUENCES):
        fail(earlier[0], f"before(...) needs format = {FORMAT_WITH_SEQUENCES}, and does not nest")
    if len(earlier) > _MAX_EARLIER_CASES:
        fail(earlier[-1], f"a case may have {_MAX_EARLIER_CASES} calls of before(...)")
    del settings["format"]
    settings["before"] = tuple(map(_read_earlier, earlier))
    weights = settings.pop("weights", None)
    if "original" in settings:
        settings["original"] = read_original(settings["original"], arguments, folder)
        if not (functions or input_calls):
            if weights is not None:
                fail(weights, "weights belongs to a module, and the case has none")
            return Case(ir.Module(), (), note=note, **settings)
    elif arguments:
        fail(arguments[0], "argument(...) belongs to an original, and the case has none")
    with bounded_effort():
        module = read_module(functions)
    main = module.function.get(ir.ENTRY)
    if main is None or main.private:
        fail(statements[-1], f"the case has no public function {ir.ENTRY}")
    place = next(node for node in functions if node.name == ir.ENTRY)
    if main.size_params or not all(isinstance(t, ir.TensorType) for t in main.param_types):
        fail(place, f"{ir.ENTRY} may take only tensors")
    for problem in check_names(param.name for param in main.params):
        fail(place, problem)
    if not 1 <= len(input_calls) <= MAX_INPUT_SETS:
        fail(statements[-1], f"a case needs from 1 to {MAX_INPUT_SETS} calls of inputs(...)")
    inputs = read_inputs(input_calls, main, folder, MAX_INPUT_ELEMENTS)
    case = Case(module, inputs, note=note, **settings)
    if weights is not None:
        case = as_constants(case, _read_weights(weights, case))
    with bounded_effort():
        _check_cost(case, functions)
    return case


def _read_weights(node: ast.expr, case: Case) -> list[str]:
    params = {param.name: (n, param.type) for n, param in enumerate(case.module.main.params)}
    names = []
    for item in source.read_items(node):
        if (name := source.read_string(item)) not in params:
            fail(item, f"{name[:80]!r} is no parameter of {ir.ENTRY}, or is listed twice")
        number, type_ = params.pop(name)
        data, *others = {tensors[number] for tensors in case.inputs}
        if others or not isinstance(data, ir.TensorData) or data.type != type_:
            fail(item, f"the weight {name} needs a fixed shape, and one tensor(...) or file(...)")
        names.append(name)
    return names


def _read_earlier(node: ast.expr) -> Case:
    try:
        return _parse(source.read_string(node), "the earlier case", None, is_earlier=True)
    except CaseError as error:
        fail(node, str(error))


def _check_cost(case: Case, functions: list[ast.FunctionDef]) -> None:
    try:
        check_size(case)
    except OversizeError as error:
        fail(next(node for node in functions if node.name == error.owner), str(error))
    # What the proofs cost must not be charged to a target. What they show is for it to say.
    with contextlib.suppress(Exception):
        ir.verify(case.module)


def _read_format(statements: list[ast.stmt]) -> int:
    """Before all else, since a later format may hold anything."""
    for node in statements:
        match node:
            case ast.Assign(targets=[ast.Name(id="format")], value=value):
                if not 1 <= (version := source.read_int(value)) <= FORMAT:
                    fail(value, f"format {version} is unknown; this fuzzir reads up to {FORMAT}")
                return version
    raise ir.ParseError("not a case: it has no line such as format = 1")


def _read_setting(key: str, node: ast.expr, statement: ast.stmt) -> object:
    match key:
        case "format":
            return source.read_int(node)
        case "original" | "weights":
            return node  # They are read with the tensors.
        case "target" | "untranslated":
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
            return tuple(map(source.read_string, _few_items(node)))
        case "schedule":
            steps = tuple(map(_read_step, _few_items(node)))
            factors = [max(step.factor, 1) for step in steps if step.primitive == "split"]
            if max(factors, default=1) > _MAX_FACTOR or math.prod(factors) > _MAX_FACTORS:
                fail(
                    node, f"a split's factor may be {_MAX_FACTOR}, and all together {_MAX_FACTORS}"
                )
            return steps
        case "options" | "origin":
            if not isinstance(node, ast.Dict):
                fail(node, 'expected a dict such as {"llvm_opt": 0}')
            names = [source.read_string(name or node) for name in node.keys]
            if len(set(names)) < len(names):
                fail(node, "an option is set twice")
            return tuple(sorted(zip(names, map(_read_option, node.values), strict=True)))
    fail(statement, source.unknown("setting", key, _SETTINGS))


def _few_items(node: ast.expr) -> list[ast.expr]:
    if len(items := source.read_items(node)) > _MAX_PASSES_OR_STEPS:
        fail(node, f"a case may have {_MAX_PASSES_OR_STEPS} passes, and as many steps")
    return items


def _read_step(node: ast.expr) -> ScheduleStep:
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Name):
        fail(node, "expected a step such as split(block=0, loop=1, factor=4)")
    given = source.call_arguments(node, (), ScheduleStep._fields[1:])
    return ScheduleStep(
        node.func.id, **{key: source.read_int(value) for key, value in given.items()}
    )


def _read_option(node: ast.expr) -> OptionValue:
    number = literals.read_plain_number(node)
    return source.read_string(node) if number is None else number
