"""Builds a saved program's symbolic sizes from their text, which SymPy itself would `eval`.

torch writes them as nested constructors: `Mul(Integer(2), Symbol('s0', integer=True))`.
"""

import ast
import re
from collections.abc import Mapping
from typing import Any

import sympy
from torch.utils._sympy import functions
from torch.utils._sympy.numbers import int_oo

from fuzzir.errors import UnsupportedError

_FROM_SYMPY = """Add Mul Pow Rational Integer Max Min Abs floor ceiling And Or Not Equality
Unequality LessThan StrictLessThan GreaterThan StrictGreaterThan Piecewise"""
_CONSTRUCTORS: Mapping[str, Any] = {
    **{
        name: each
        for name, each in vars(functions).items()
        if isinstance(each, sympy.FunctionClass)
    },
    **{name: getattr(sympy, name) for name in _FROM_SYMPY.split()},
    "ExprCondPair": sympy.Tuple,
}
_CONSTANTS = {"true": sympy.true, "false": sympy.false, "oo": sympy.oo, "int_oo": int_oo}
# torch counts up to a symbol's number, one step at a time.
SYMBOL = re.compile(r"[a-z]{1,3}[0-9]{1,6}")
_DECIMAL = re.compile(r"-?[0-9]+\.?[0-9]*(e[-+]?[0-9]{1,3})?")


def expression_of(text: str) -> Any:
    return _built(ast.parse(text, mode="eval").body)


def _built(node: ast.expr) -> Any:
    """No text reaches a constructor but a symbol's name and a decimal: the others evaluate text."""
    match node:
        case ast.Constant(int() as number):
            return sympy.sympify(number)
        case ast.UnaryOp(ast.USub(), operand):
            return -_built(operand)
        case ast.Name(name) if name in _CONSTANTS:
            return _CONSTANTS[name]
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str() as name)]) if SYMBOL.fullmatch(name):
            facts = {str(each.arg): ast.literal_eval(each.value) is True for each in node.keywords}
            return sympy.Symbol(name, **facts)
        case ast.Call(ast.Name("Float"), [ast.Constant(str() as text)]) if _DECIMAL.fullmatch(text):
            return sympy.Float(float(text))
        case ast.Call(ast.Name(name), args, []) if name in _CONSTRUCTORS:
            return _CONSTRUCTORS[name](*map(_built, args))
    raise UnsupportedError(f"a size holds {ast.unparse(node)[:80]!r}, which is not arithmetic")
