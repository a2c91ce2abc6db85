"""From text to a Python syntax tree, and the small values that every part of the form uses."""

import ast
import difflib
import math
import warnings
from collections.abc import Iterable, Sequence
from typing import NoReturn

from fuzzir_compiler.ir import symbolic
from fuzzir_compiler.ir.dtypes import DTYPES
from fuzzir_compiler.ir.errors import DiagnosticError, ParseError
from fuzzir_compiler.ir.symbolic import Index, Shape
from fuzzir_compiler.ir.text.tokens import Run, restore_runs, without_runs

MAX_CHARACTERS = 4 * 2**20
MAX_NESTING = 150
_MAX_INDEX_TEXT, _MAX_INDEX_NESTING = 20_000, 128
_MAX_SHAPE_TERMS = 1024
_MAX_ITEMS = 4096
_LONGEST_NAME = 80


def parse_source(text: str) -> list[ast.stmt]:
    return without_docstrings(_parse(_plain(text)).body)


def parse_documented_source(text: str) -> tuple[list[ast.stmt], str]:
    """The statements of a file, and the docstring before them, in bounded memory."""
    text, runs = without_runs(_plain(text).replace("\r\n", "\n").replace("\r", "\n"))
    restore_runs(tree := _parse(text), runs)
    return without_docstrings(tree.body), (ast.get_docstring(tree, clean=False) or "").strip()


def _plain(text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise ParseError(f"the text is longer than the limit of {MAX_CHARACTERS} characters")
    if "\0" in text:
        raise ParseError("a NUL character", text.count("\n", 0, text.index("\0")) + 1)
    return text.removeprefix("\ufeff")


def _parse(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except SyntaxError as error:
        raise ParseError(error.msg, error.lineno or 1, max(error.offset or 1, 1)) from None
    except (RecursionError, MemoryError):
        raise ParseError(f"nested deeper than the limit of {MAX_NESTING}") from None
    except ValueError as error:
        raise ParseError(str(error)) from None
    level: list[ast.AST] = list(tree.body)
    for room in range(MAX_NESTING, 0, -1):
        level = [
            child
            for node in level
            if not _is_shallow(node, room)
            for child in ast.iter_child_nodes(node)
        ]
    if deep := [node for node in level if isinstance(node, ast.expr | ast.stmt)]:
        fail(deep[0], f"nested deeper than the limit of {MAX_NESTING}")
    return tree


def _is_shallow(node: ast.AST, levels: int) -> bool:
    """Each level of an expression takes a character at least, so a short one needs no walk."""
    if not isinstance(node, ast.expr) or node.end_col_offset is None:
        return False
    is_short = node.lineno == node.end_lineno and node.end_col_offset - node.col_offset < levels
    return is_short or isinstance(node, (ast.Constant, ast.Name))


def without_docstrings(body: Sequence[ast.stmt]) -> list[ast.stmt]:
    return [
        node
        for node in body
        if not isinstance(node, ast.Pass)
        and not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
    ]


def fail(node: ast.AST, cause: str) -> NoReturn:
    raise ParseError(cause, getattr(node, "lineno", 1), getattr(node, "col_offset", 0) + 1)


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """A message for a name that is not known, with the nearest one that is."""
    names = list(known)
    name = name[:_LONGEST_NAME] + "..." * (len(name) > _LONGEST_NAME)
    if close := difflib.get_close_matches(name, names, n=1):
        return f"unknown {what} {name!r}; did you mean {close[0]!r}?"
    return f"unknown {what} {name!r}" + f"; there are {', '.join(names)}" * (0 < len(names) < 10)


def dotted(node: ast.AST) -> str:
    """`R.add` for that attribute, `f` for that name, and "" for anything else."""
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
        return f"{node.value.id}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def call_arguments(
    call: ast.Call, required: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, ast.expr]:
    """Match a call to parameter names, as Python would."""
    names = dict.fromkeys([*required, *optional])
    usage = f"{dotted(call.func)}({', '.join(names)})"
    if len(call.args) > len(names):
        fail(call, f"too many arguments for {usage}")
    given = dict(zip(names, call.args, strict=False))
    for keyword in call.keywords:
        if keyword.arg not in names or keyword.arg in given:
            fail(keyword, f"unexpected argument {keyword.arg} for {usage}")
        given[keyword.arg] = keyword.value
    for name in required:
        if name not in given:
            fail(call, f"missing argument {name} for {usage}")
    return given


def read_items(node: ast.expr) -> list[ast.expr]:
    if not isinstance(node, ast.Tuple | ast.List):
        fail(node, "expected a tuple or a list")
    items: list[ast.expr] = []
    for item in node.elts:
        if not isinstance(item, Run):
            items.append(item)
        elif len(items) + item.count() <= _MAX_ITEMS:
            items += (ast.copy_location(ast.Constant(number), item) for number in item.numbers())
        else:
            fail(node, f"only the values of a tensor may be more than {_MAX_ITEMS} numbers")
    return items


def read_name(node: ast.expr) -> str:
    if not isinstance(node, ast.Name):
        fail(node, "expected a name")
    return node.id


def read_string(node: ast.expr) -> str:
    if not isinstance(node, ast.Constant) or not isinstance(node.value, str):
        fail(node, "expected a string")
    return node.value


def read_bool(node: ast.expr) -> bool:
    if not isinstance(node, ast.Constant) or not isinstance(node.value, bool):
        fail(node, "expected True or False")
    return node.value


def read_dtype(node: ast.expr) -> str:
    if (dtype := read_string(node)) not in DTYPES:
        fail(node, unknown("dtype", dtype, DTYPES))
    return dtype


def read_int(node: ast.expr) -> int:
    if not isinstance(value := read_index(node), int):
        fail(node, "expected an integer")
    return value


def read_shape(node: ast.expr) -> Shape:
    shape = tuple(map(read_index, read_items(node)))
    check_expansion(shape, node)
    return shape


def check_expansion(shape: Shape, node: ast.AST) -> None:
    """The product of the sizes is worked out at every step of compiling."""
    terms = [len(size.terms) for size in shape if not isinstance(size, int)]
    if math.prod(terms) > _MAX_SHAPE_TERMS:
        fail(node, f"the product of these sizes expands past {_MAX_SHAPE_TERMS} terms")


def read_index(node: ast.expr) -> Index:
    check_index(index := _read_index(node), node)
    return index


def check_index(index: Index, node: ast.AST) -> None:
    """Whether written or inferred, it must be cheap to work with, and read back once printed."""
    if any(not -(2**63) <= coefficient < 2**63 for _, coefficient in symbolic.terms_of(index)):
        fail(node, "a number here does not fit in 64 bits")
    if (length := len(str(index))) > _MAX_INDEX_TEXT:
        fail(node, f"a size or an index expands past {_MAX_INDEX_TEXT} characters")
    if length > _MAX_INDEX_NESTING and _nesting(index) > _MAX_INDEX_NESTING:
        fail(node, f"a size or an index expands past {_MAX_INDEX_NESTING} operations in a chain")


def _nesting(index: Index) -> int:
    """About that of its text, in which sums and products lean to the left."""
    if isinstance(index, int) or index.name:
        return 0
    return len(index.terms) + max(
        len(monomial) - 1 + max(_nesting(atom.left), _nesting(atom.right))
        for monomial, _ in index.terms
        for atom in monomial
    )


def _read_index(node: ast.expr) -> Index:
    match node:
        case ast.Constant(value=int(value)) if not isinstance(value, bool):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_read_index(operand)
        case ast.Name(id=name):
            return symbolic.var(name)
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return read_index(left) + read_index(right)
        case ast.BinOp(left=left, op=ast.Sub(), right=right):
            return read_index(left) - read_index(right)
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            try:
                return read_index(left) * read_index(right)
            except DiagnosticError as error:
                fail(node, str(error))
        case ast.BinOp(left=left, op=ast.FloorDiv(), right=right):
            return symbolic.floordiv(read_index(left), read_index(right))
        case ast.BinOp(left=left, op=ast.Mod(), right=right):
            return symbolic.floormod(read_index(left), read_index(right))
        case ast.Call(func=ast.Name(id="min" | "max" as op), args=[left, right], keywords=[]):
            return symbolic.OPERATIONS[op](read_index(left), read_index(right))
    fail(node, "expected a size or an index: integers and names with + - * // % min max")


def read_signature(node: ast.FunctionDef, size_type: str) -> tuple[list[ast.arg], tuple[str, ...]]:
    """The annotated parameters that are not sizes, and the names of those that are."""
    given = node.args
    if given.vararg or given.kwarg or given.kwonlyargs or given.posonlyargs or given.defaults:
        fail(node, "parameters must be plain, without defaults")
    params, sizes = [], []
    for arg in given.args:
        if arg.annotation is None:
            fail(arg, f"parameter {arg.arg} needs a type")
        if dotted(arg.annotation) == size_type:
            sizes.append(arg.arg)
        else:
            params.append(arg)
    return params, tuple(sizes)
