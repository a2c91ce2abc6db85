"""Checks a saved program's guards, which are Python text, without running them.

A guard is a condition on the inputs' sizes, such as `L['x'].size()[0] % 3 != 0`.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

# The keys, positions and fields that lead from the module's arguments to one input.
InputPath: TypeAlias = tuple[object, ...]

_OPERATORS: Mapping[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,  # Unlike Python's own, it overflows before it fills the memory.
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (abs, min, max, round, int, float)},
    **{f"math.{name}": getattr(math, name) for name in ("floor", "ceil", "trunc", "sqrt", "log2")},
    "torch.sym_float": float,
    "torch.sym_max": max,
    "torch.sym_min": min,
    "torch._sym_sqrt": math.sqrt,
}


@dataclass(frozen=True)
class Guards:
    """`paths` has the path of each of the program's inputs, in order."""

    texts: Sequence[str]
    paths: Sequence[InputPath]

    def check(self, inputs: Sequence[Any]) -> None:
        """Raises `ValueError` for a guard that fails, or that is more than arithmetic on sizes."""
        by_path = dict(zip(self.paths, inputs, strict=True))
        by_path |= {("flat_args", number): each for number, each in enumerate(inputs)}
        for text in self.texts:
            if not _value(ast.parse(text, mode="eval").body, by_path):
                raise ValueError(f"Guard failed: {_shown(text)}")


def _value(node: ast.expr, inputs: Mapping[InputPath, Any]) -> Any:
    def of(operand: ast.expr) -> Any:
        return _value(operand, inputs)

    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](of(operand))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](of(left), of(right))
        case ast.Compare(left, ops, rest) if all(type(op) in _OPERATORS for op in ops):
            sides = [of(each) for each in (left, *rest)]
            return all(_OPERATORS[type(op)](*sides[at : at + 2]) for at, op in enumerate(ops))
        case ast.BoolOp(op, values):
            return (all if isinstance(op, ast.And) else any)(map(of, values))
        case ast.IfExp(test, then, otherwise):
            return of(then if of(test) else otherwise)
        case ast.Call(function, args, []) if ast.unparse(function) in _FUNCTIONS:
            return _FUNCTIONS[ast.unparse(function)](*map(of, args))
        case ast.Call(ast.Attribute(_, "storage_offset"), [], []):
            return 0
        case ast.Subscript(
            ast.Call(ast.Attribute(source, "size" | "stride" as method), [], []),
            ast.Constant(int() as axis),
        ):
            tensor = _input(source, inputs)
            return tensor.size(axis) if method == "size" else tensor.stride(axis)
    if not isinstance(value := _input(node, inputs), int | float):
        raise _unreadable(node)
    return value


def _input(node: ast.expr, inputs: Mapping[InputPath, Any]) -> Any:
    """`*args` are listed as `args_0` and so on, and `**kwargs` under their own names."""
    path = _path(node)
    spread = ("_".join(map(str, path[:2])), *path[2:])
    for each in (path, spread, path[1:]):
        if each in inputs:
            return inputs[each]
    raise _unreadable(node)


def _path(node: ast.expr) -> InputPath:
    match node:
        case ast.Name("L"):
            return ()
        case ast.Subscript(parent, ast.Constant(key)):
            return (*_path(parent), key)
        case ast.Attribute(parent, field):
            return (*_path(parent), field)
    raise _unreadable(node)


def _unreadable(node: ast.expr) -> ValueError:
    return ValueError(f"a guard needs {_shown(ast.unparse(node))}, which is not a size")


def _shown(text: str) -> str:
    return text.encode("unicode_escape").decode()
