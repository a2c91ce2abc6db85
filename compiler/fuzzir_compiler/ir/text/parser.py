"""Reads a module. Only the syntax is checked here; `verify` checks the rest."""

import ast
from collections.abc import Iterable

from fuzzir_compiler.ir.graph import Function
from fuzzir_compiler.ir.module import Module
from fuzzir_compiler.ir.text.parse_graph import parse_function
from fuzzir_compiler.ir.text.parse_kernel import parse_kernel
from fuzzir_compiler.ir.text.source import dotted, fail, parse_source


def parse_module(text: str) -> Module:
    """Raises `ParseError`, with the line and the column."""
    return read_module(parse_source(text))


def read_module(nodes: Iterable[ast.stmt]) -> Module:
    functions: list[Function] = []
    earlier: dict[str, Function] = {}
    kernels = []
    for node in nodes:
        if not isinstance(node, ast.FunctionDef) or len(node.decorator_list) != 1:
            fail(node, "expected a function under @R.function or @T.prim_func")
        decorator = node.decorator_list[0]
        kind = dotted(decorator.func if isinstance(decorator, ast.Call) else decorator)
        if kind == "R.function":
            functions.append(parse_function(node, decorator, earlier))
            earlier[node.name] = functions[-1]
        elif kind == "T.prim_func":
            kernels.append(parse_kernel(node, decorator))
        else:
            fail(decorator, "expected @R.function or @T.prim_func")
    return Module(tuple(functions), tuple(kernels))
