"""Reads a `@T.prim_func`."""

import ast
from collections.abc import Mapping, Sequence

from fuzzir_compiler.ir import kernel
from fuzzir_compiler.ir.dtypes import DTYPES
from fuzzir_compiler.ir.kernel import Block, Buffer, Expr, Kernel, Pattern, Stmt, Store
from fuzzir_compiler.ir.symbolic import Index
from fuzzir_compiler.ir.text import source
from fuzzir_compiler.ir.text.literals import read_number, read_scalar
from fuzzir_compiler.ir.text.source import call_arguments, dotted, fail

MAX_LOOP_DEPTH = 24

_INFIX: Mapping[type, str] = {
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "floor_mod",
}
_PATTERNS = {pattern.name.lower(): pattern for pattern in Pattern}


def parse_kernel(node: ast.FunctionDef, decorator: ast.expr) -> Kernel:
    pattern = None
    if isinstance(decorator, ast.Call) and (given := call_arguments(decorator, (), ["pattern"])):
        if (name := source.read_string(given["pattern"])) not in _PATTERNS:
            fail(decorator, source.unknown("pattern", name, _PATTERNS))
        pattern = _PATTERNS[name]
    if node.returns and not (isinstance(node.returns, ast.Constant) and node.returns.value is None):
        fail(node.returns, "a kernel returns nothing: its outputs are its last parameters")
    args, size_params = source.read_signature(node, "T.Size")
    params = tuple(_buffer(arg.arg, arg.annotation or arg, "T.Buffer") for arg in args)
    scratch, statements = [], []
    for statement in node.body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                scratch.append(_buffer(name, value, "T.alloc_buffer"))
            case _:
                statements.append(statement)
    reader = _BodyReader({buffer.name: buffer for buffer in (*params, *scratch)})
    body = reader.statements(statements, ())
    return Kernel(node.name, params, tuple(scratch), body, size_params, pattern)


def _buffer(name: str, node: ast.AST, maker: str) -> Buffer:
    if not isinstance(node, ast.Call) or dotted(node.func) != maker:
        fail(node, f"expected {maker}(shape, dtype)")
    given = call_arguments(node, ("shape", "dtype"))
    return Buffer(name, source.read_shape(given["shape"]), source.read_dtype(given["dtype"]))


def _guard(node: ast.expr) -> Index:
    match node:
        case ast.Compare(left=left, ops=[ast.Lt() | ast.LtE() as test], comparators=[right]):
            return source.read_index(right) - source.read_index(left) - int(type(test) is ast.Lt)
        case ast.Compare(left=left, ops=[ast.Gt() | ast.GtE() as test], comparators=[right]):
            return source.read_index(left) - source.read_index(right) - int(type(test) is ast.Gt)
    fail(node, "expected a comparison of indices, such as 4 * i + j < n")


class _BodyReader:
    def __init__(self, buffers: Mapping[str, Buffer]) -> None:
        self._buffers = buffers

    def statements(self, nodes: Sequence[ast.stmt], loops: tuple[str, ...]) -> tuple[Stmt, ...]:
        body: list[Stmt] = []
        for node in source.without_docstrings(nodes):
            match node:
                case ast.For(iter=ast.Call(keywords=[]) as call, orelse=[]):
                    body += self._loops(node, call, loops)
                case ast.With(items=[ast.withitem(ast.Call() as call, optional_vars=None)]):
                    body.append(self._block(node, call))
                case _:
                    # A store outside any block is a block of its own, with spatial axes only.
                    store = self._store(node)
                    body.append(Block(store.buffer, loops, (), (), (store,)))
        return tuple(body)

    def _loops(self, node: ast.For, call: ast.Call, outer: tuple[str, ...]) -> tuple[Stmt, ...]:
        targets = node.target.elts if isinstance(node.target, ast.Tuple) else [node.target]
        names = tuple(map(source.read_name, targets))
        maker = dotted(call.func)
        fits = maker == "T.grid" or (maker in tuple(kernel.LoopKind) and len(names) == 1)
        extents = source.read_items(ast.copy_location(ast.Tuple(call.args), call))
        if not fits or len(names) != len(extents):
            fail(call, "expected range(extent), or T.grid with one extent for each variable")
        if len(outer + names) > MAX_LOOP_DEPTH:
            fail(node, f"loops nest deeper than the limit of {MAX_LOOP_DEPTH}")
        loops = tuple(zip(names, map(source.read_index, extents), strict=True))
        body = self.statements(node.body, outer + names)
        if maker == "T.grid":
            return kernel.loop_nest(loops, *body)
        return (kernel.For(*loops[0], body, kernel.LoopKind(maker)),)

    def _block(self, node: ast.With, call: ast.Call) -> Block:
        if dotted(call.func) != "T.block":
            fail(call, "expected T.block(name, spatial=[...], reduce=[...])")
        given = call_arguments(call, ["name"], ["spatial", "reduce", "where"])
        spatial, reduce = (
            tuple(map(source.read_name, source.read_items(given[kind]))) if kind in given else ()
            for kind in ("spatial", "reduce")
        )
        body, init = source.without_docstrings(node.body), []
        match body:
            case [ast.With(items=items) as first, *_]:
                if list(map(ast.unparse, items)) != ["T.init()"]:
                    fail(first, "a block holds stores, after an optional T.init()")
                body, init = body[1:], source.without_docstrings(first.body)
        name = source.read_string(given["name"])
        guards = tuple(map(_guard, source.read_items(given["where"]))) if "where" in given else ()
        stores = tuple(map(self._store, init)), tuple(map(self._store, body))
        return Block(name, spatial, reduce, *stores, guards)

    def _store(self, node: ast.stmt) -> Store:
        match node:
            case ast.Assign(targets=[ast.Subscript() as target], value=value):
                load = self._target(target)
                return Store(load.buffer, load.indices, self._expr(value, load.dtype))
            case ast.AugAssign(target=ast.Subscript() as target) if type(node.op) in _INFIX:
                load = self._target(target)
                updated = kernel.prim(
                    _INFIX[type(node.op)], load, self._expr(node.value, load.dtype)
                )
                return Store(load.buffer, load.indices, updated)
        fail(node, "expected a loop, a block or a store such as out[i] = value")

    def _load(self, node: ast.Subscript) -> kernel.Load:
        if (name := source.read_name(node.value)) not in self._buffers:
            fail(node, source.unknown("buffer", name, self._buffers))
        index = node.slice
        items = source.read_items(index) if isinstance(index, ast.Tuple) else [index]
        load = self._buffers[name].look_up([self._index(item) for item in items])
        if isinstance(index, ast.Tuple):
            source.check_expansion(load.indices, index)
        return load

    def _index(self, node: ast.expr) -> Index | Expr:
        if isinstance(node, ast.Call) and dotted(node.func) == "T.clamped":
            return self._expr(call_arguments(node, ["index"])["index"], "int64")
        return source.read_index(node)

    def _target(self, node: ast.Subscript) -> kernel.Load:
        load = self._load(node)
        if load.lookups:
            fail(node, "only a load may have an index that depends on data")
        return load

    def _operands(self, nodes: Sequence[ast.expr], dtype: str | None) -> list[Expr]:
        """A bare number takes the dtype of the operand beside it."""
        typed = {node: self._expr(node, dtype) for node in nodes if read_number(node) is None}
        beside = next(iter(typed.values()), None)
        if isinstance(beside, kernel.IndexValue):
            return [typed.get(node) or kernel.IndexValue(source.read_int(node)) for node in nodes]
        dtype = beside.dtype if beside else dtype
        return [typed.get(node) or self._expr(node, dtype) for node in nodes]

    def _expr(self, node: ast.expr, dtype: str | None) -> Expr:
        """`dtype` is what a bare number would be here."""
        if read_number(node) is not None:
            if dtype is None:
                fail(node, "this number needs a dtype, as in T.float32(1.5)")
            return kernel.literal(read_scalar(node, dtype), dtype)
        match node:
            case ast.Subscript():
                return self._load(node)
            case ast.Name() | ast.BinOp() | ast.UnaryOp() if _is_index(node):
                return kernel.IndexValue(source.read_index(node))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return kernel.prim("negative", self._expr(operand, dtype))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _INFIX:
                return kernel.prim(_INFIX[type(op)], *self._operands([left, right], dtype))
            case ast.Compare(left=left, ops=[test], comparators=[right]) if type(test) in _INFIX:
                return kernel.prim(_INFIX[type(test)], *self._operands([left, right], None))
            case ast.Call(keywords=[]) if dotted(node.func).startswith("T."):
                return self._call(node, dotted(node.func)[2:], dtype)
        fail(node, "expected a scalar expression")

    def _call(self, node: ast.Call, name: str, dtype: str | None) -> Expr:
        match name, node.args:
            case "index", [index]:
                return kernel.IndexValue(source.read_index(index))
            case "cast", [value, target]:
                return kernel.Cast(self._expr(value, None), source.read_dtype(target))
            case "if_then_else", [condition, *sides] if len(sides) == 2:
                return kernel.Select(self._expr(condition, "bool"), *self._operands(sides, dtype))
            case _, [value] if name in DTYPES:
                return kernel.literal(read_scalar(value, name), name)
            case _, [_, *_] if name in kernel.PRIMITIVES:
                return kernel.prim(name, *self._operands(node.args, dtype))
        known = [*kernel.PRIMITIVES, *DTYPES, "index", "cast", "if_then_else"]
        if name in known:
            fail(node, f"wrong number of arguments for T.{name}")
        fail(node, source.unknown("scalar operation", name, known))


def _is_index(node: ast.expr) -> bool:
    """Whether this is arithmetic on loop variables and sizes, with no load or call in it."""
    match node:
        case ast.BinOp(left=left, right=right):
            sides = [side for side in (right, left) if read_number(side) is None]
            return bool(sides) and all(map(_is_index, sides))
        case ast.UnaryOp(operand=operand):
            return _is_index(operand)
    return isinstance(node, ast.Name)
