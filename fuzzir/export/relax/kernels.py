"""A hand-written kernel as a TVMScript prim_func."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from fuzzir.errors import UnsupportedError
from fuzzir.export.relax.text import emit_dtype, emit_index, emit_number, indented, numbered
from fuzzir_compiler import ir
from fuzzir_compiler.ir.kernel import loop_variables, map_accesses, substitute_body
from fuzzir_compiler.ir.text.printer import INFIX

_FUNCTIONS = {
    "maximum": "max",
    "minimum": "min",
    "power": "pow",
    "round": "nearbyint",
    "trunc_divide": "truncdiv",
    "trunc_mod": "truncmod",
    "left_shift": "shift_left",
    "right_shift": "shift_right",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_xor": "NE",
    "logical_not": "Not",
}


def write_kernel(kernel: ir.Kernel, name: str, inputs: int, size_dtype: str) -> list[str]:
    """call_tir passes sizes after the `inputs` first buffers, and before the outputs."""
    shapes = [buffer.type for buffer in kernel.buffers().values()]
    sizes = numbered("s", [*sorted(ir.size_variables(*shapes)), *kernel.size_params])
    names = sizes | numbered("i", sorted(loop_variables(kernel.body)))
    variables = {old: ir.var(new) for old, new in names.items()}
    buffers = numbered("B", kernel.buffers())
    body = map_accesses(substitute_body(kernel.body, variables), lambda b, at: (buffers[b], at))

    sized = {
        buffers[name]: ir.substitute_all(buffer.shape, variables)
        for name, buffer in kernel.buffers().items()
    }
    body = ir.map_stores(body, partial(_with_clamps, sized))
    writer = _Writer(size_dtype)

    def declare(buffer: ir.Buffer) -> str:
        shape = ", ".join(map(writer.size, ir.substitute_all(buffer.shape, variables)))
        return f"[{shape}], {emit_dtype(buffer.dtype)}"

    params, head = [], []
    if free := [new for old, new in sizes.items() if old not in kernel.size_params]:
        head.append(f"{', '.join(free)} = {', '.join(['T.int64()'] * len(free))}")
    for buffer in kernel.params:
        new = buffers[buffer.name]
        if ir.size_variables(buffer.type):
            params.append(f"{new.lower()}: T.handle")
            head.append(f"{new} = T.match_buffer({new.lower()}, {declare(buffer)})")
        else:
            params.append(f"{new}: T.Buffer({declare(buffer)})")
    params[inputs:inputs] = [f"{sizes[size]}: T.int64" for size in kernel.size_params]
    head += [f"{buffers[b.name]} = T.sblock_alloc_buffer({declare(b)})" for b in kernel.scratch]
    return [
        "@T.prim_func(private=True, s_tir=True)",
        f"def {name}({', '.join(params)}):",
        *indented(head + writer.body(body, ())),
    ]


def _with_clamps(shapes: Mapping[str, ir.Shape], store: ir.Store) -> ir.Store:
    """TIR takes an index that depends on data as it is, so its clamp is written out."""

    def change(leaf: ir.Expr) -> ir.Expr:
        if not isinstance(leaf, ir.Load) or not leaf.lookups:
            return leaf
        clamped = [
            ir.prim("minimum", ir.prim("maximum", index, 0), ir.IndexValue(size - 1))
            for index, size in zip(leaf.per_axis(), shapes[leaf.buffer], strict=True)
            if not isinstance(index, ir.Index)
        ]
        return ir.with_operands(leaf, clamped)

    return replace(store, value=ir.map_leaves(store.value, change))


class _Writer:
    def __init__(self, size_dtype: str) -> None:
        self._size_dtype, self._block_count = size_dtype, 0

    def size(self, size: ir.Index) -> str:
        is_typed = isinstance(size, int) and self._size_dtype == "int64"
        return f"T.int64({size})" if is_typed else emit_index(size)

    def body(self, body: Sequence[ir.Stmt], loops: ir.Loops) -> list[str]:
        lines = []
        for stmt in body:
            if isinstance(stmt, ir.Block):
                lines += self._block(stmt, loops)
            else:
                inits, loop = _with_inits_apart(stmt, loops)
                lines += self.body(inits, loops) if inits else []
                lines += self._loop(loop, loops)
        return lines or ["T.evaluate(0)"]

    def _loop(self, loop: ir.For, loops: ir.Loops) -> list[str]:
        inner = self.body(loop.body, (*loops, (loop.variable, loop.extent)))
        return [
            f"for {loop.variable} in {loop.kind}({self.size(loop.extent)}):",
            *indented(inner),
        ]

    def _block(self, block: ir.Block, loops: ir.Loops) -> list[str]:
        self._block_count += 1
        axes, lines = [name for name, _ in loops], []
        if axes:
            kinds = "".join("R" if axis in block.reduce else "S" for axis in axes)
            targets = ", ".join(f"v{axis}" for axis in axes)
            lines.append(f'{targets} = T.axis.remap("{kinds}", [{", ".join(axes)}])')
        if block.guards:
            guards = " and ".join(f"{emit_index(guard)} >= 0" for guard in block.guards)
            lines.append(f"T.where({guards})")
        [inner] = substitute_body([block], {axis: ir.var(f"v{axis}") for axis in axes})
        assert isinstance(inner, ir.Block)
        init, body = list(map(_store, inner.init)), list(map(_store, inner.body))
        lines += ["with T.init():", *indented(init)] if init and block.reduce else init
        return [f'with T.sblock("block{self._block_count}"):', *indented(lines + body)]


def _with_inits_apart(loop: ir.For, around: ir.Loops) -> tuple[tuple[ir.Stmt, ...], ir.For]:
    """T.init runs in a reduction's first step. Where there may be none, it goes before the loop."""
    inits: list[ir.Stmt] = []

    def visit(stmt: ir.Stmt, loops: ir.Loops) -> ir.Stmt:
        if isinstance(stmt, ir.For):
            inner = (*loops, (stmt.variable, stmt.extent))
            return stmt.around([visit(each, inner) for each in stmt.body])
        extents = [extent for name, extent in loops if name in stmt.reduce]
        has_first_step = all(isinstance(extent, int) and extent > 0 for extent in extents)
        if not stmt.init or loop.variable not in stmt.reduce:
            return stmt
        if has_first_step and stmt.guards == stmt.init_guards:
            return stmt
        spatial = tuple(each for each in loops[len(around) :] if each[0] not in stmt.reduce)
        init = ir.Block(stmt.name, stmt.spatial, (), (), stmt.init, stmt.init_guards)
        inits.extend(ir.loop_nest(spatial, init))
        return replace(stmt, init=())

    rest = visit(loop, around)
    assert isinstance(rest, ir.For)
    return tuple(inits), rest


def _store(store: ir.Store) -> str:
    return f"{_access(store.buffer, store.indices)} = {_expression(store.value)}"


def _access(buffer: str, indices: Sequence[ir.Index | ir.Expr]) -> str:
    texts = [emit_index(at) if isinstance(at, ir.Index) else _expression(at) for at in indices]
    return f"{buffer}[{', '.join(texts) or '()'}]"


def _expression(expr: ir.Expr, *, is_operand: bool = False) -> str:
    match expr:
        case ir.Literal(value=value, dtype=dtype):
            return emit_number(value, dtype)
        case ir.IndexValue(index=int(index)):
            return f"T.int64({index})"
        case ir.IndexValue(index=index):
            return f'T.Cast("int64", {emit_index(index)})'
        case ir.Load(buffer=buffer):
            return _access(buffer, expr.per_axis())
        case ir.Cast(value=value, dtype=dtype):
            return f"T.Cast({emit_dtype(dtype)}, {_expression(value)})"
        case ir.Select(condition=condition, then=then, otherwise=otherwise):
            return f"T.if_then_else({', '.join(map(_expression, (condition, then, otherwise)))})"
        case ir.Prim(op="expm1"):
            raise UnsupportedError("TIR has no expm1")
        case ir.Prim(op="negative", args=(operand,)):
            return f"-{_expression(operand, is_operand=True)}"
        case ir.Prim(op=op, args=(left, right)) if op in INFIX:
            sides = (_expression(side, is_operand=True) for side in (left, right))
            text = f" {INFIX[op][0]} ".join(sides)
            return f"({text})" if is_operand else text
        case ir.Prim(op=op, args=args) if op in ir.PRIMITIVES:
            return f"T.{_FUNCTIONS.get(op, op)}({', '.join(map(_expression, args))})"
    raise UnsupportedError("a kernel has an unknown operation")
