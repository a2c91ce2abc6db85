"""Writes a kernel as LLVM IR text.

A kernel is `void name(i64* packed)`: the addresses of its parameters and scratch buffers, then the
values of its size variables in the order of `size_order`. Text is several times quicker to make
than llvmlite's object model, and no name from the module appears in it.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from fuzzir_compiler import ir
from fuzzir_compiler.ir.symbolic import Atom
from fuzzir_compiler.ir.verifier.declarations import sizes_in_scope
from fuzzir_compiler.kernel.lower_init import lower_init

_TYPES = {
    "float16": "half",
    "float32": "float",
    "float64": "double",
    "int32": "i32",
    "int64": "i64",
    "bool": "i1",
}
_STORED = _TYPES | {"bool": "i8"}
_SUFFIXES = {"float16": "f16", "float32": "f32", "float64": "f64"}

# The instruction for floats, for integers and for bool.
_INSTRUCTIONS: Mapping[str, tuple[str, str, str]] = {
    "add": ("fadd", "add", ""),
    "subtract": ("fsub", "sub", ""),
    "multiply": ("fmul", "mul", ""),
    "divide": ("fdiv", "", ""),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "greater": ("fcmp ogt", "icmp sgt", "icmp ugt"),
    "greater_equal": ("fcmp oge", "icmp sge", "icmp uge"),
    "logical_and": ("", "", "and"),
    "logical_or": ("", "", "or"),
    "logical_xor": ("", "", "xor"),
}
_INTRINSIC_NAMES = {"abs": "fabs", "round": "rint"}


def size_order(kernel: ir.Kernel) -> list[str]:
    return sorted(sizes_in_scope(kernel))


def emit_module(kernels: Mapping[str, ir.Kernel], *, optimizing: bool) -> str:
    """`kernels` maps each symbol to its kernel."""
    declarations: set[str] = set()
    functions = [
        _Emitter(kernel, declarations).function(symbol, optimizing=optimizing)
        for symbol, kernel in kernels.items()
    ]
    return "\n".join([*sorted(declarations), *functions])


def _constant(literal: ir.Literal) -> str:
    if literal.dtype == "float16":
        return f"0xH{int(np.float16(literal.value).view(np.uint16)):04X}"
    if ir.is_float(literal.dtype):
        return "0x" + struct.pack(">d", literal.value).hex()
    return str(int(literal.value))


def _can_trap(expr: ir.Expr) -> bool:
    return any(
        isinstance(node, ir.Load | ir.IndexValue)
        or (isinstance(node, ir.Prim) and node.op in ("floor_divide", "floor_mod"))
        for node in ir.subexpressions(expr)
    )


class _Emitter:
    def __init__(self, kernel: ir.Kernel, declarations: set[str]) -> None:
        self._kernel = kernel
        self._declarations = declarations
        self._buffers = kernel.buffers()
        self._addresses = {name: f"%b{n}" for n, name in enumerate(self._buffers)}
        self._variables = {name: f"%s{n}" for n, name in enumerate(size_order(kernel))}
        self._lines: list[str] = []
        self._label = "entry"
        self._count = 0
        # Results of pure instructions that dominate the current point, by their text.
        self._available: dict[str, str] = {}

    def function(self, symbol: str, *, optimizing: bool) -> str:
        params = [("ptr", r) for r in self._addresses.values()]
        params += [("i64", r) for r in self._variables.values()]
        unpack = "".join(
            f"{name}.at = getelementptr i64, ptr %packed, i64 {n}\n"
            f"{name} = load {kind}, ptr {name}.at\n"
            for n, (kind, name) in enumerate(params)
        )
        self._statements(lower_init(self._kernel.body))
        body = "\n".join(self._lines) + "\nret void\n}"
        head = f"define void @{symbol}(ptr %packed) nounwind {{\nentry:\n{unpack}"
        if not optimizing:
            return head + body
        # Only parameters can be noalias, which the vectoriser needs, so the body gets a function.
        listed = ", ".join(f"{kind} {'noalias ' * (kind == 'ptr')}{name}" for kind, name in params)
        return (
            f"{head}call void @{symbol}.body({listed})\nret void\n}}\n"
            f"define internal void @{symbol}.body({listed}) nounwind {{\nentry:\n{body}"
        )

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def _emit(self, instruction: str) -> str:
        register = self._fresh("%v")
        self._lines.append(f"{register} = {instruction}")
        return register

    def _pure(self, instruction: str) -> str:
        if instruction not in self._available:
            self._available[instruction] = self._emit(instruction)
        return self._available[instruction]

    def _start(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._label = label

    @contextmanager
    def _branch(self, label: str) -> Iterator[None]:
        """Code that may not run, so that nothing computed in it can be reused afterwards."""
        count = len(self._available)
        self._start(label)
        yield
        while len(self._available) > count:
            self._available.popitem()

    def _statements(self, body: Sequence[ir.Stmt]) -> None:
        for stmt in body:
            if isinstance(stmt, ir.For):
                self._loop(stmt)
                continue
            for store in stmt.body:
                dtype, value = store.value.dtype, self._expr(store.value)
                if dtype == "bool":
                    value = self._pure(f"zext i1 {value} to i8")
                address = self._address(store.buffer, store.indices)
                self._lines.append(f"store {_STORED[dtype]} {value}, ptr {address}")

    def _loop(self, loop: ir.For) -> None:
        if isinstance(loop.extent, int) and loop.extent <= 1:
            if loop.extent == 1:
                self._variables[loop.variable] = "0"
                self._statements(loop.body)
            return
        extent, name, before = self._index(loop.extent), self._fresh("loop"), self._label
        if isinstance(loop.extent, int):
            self._lines.append(f"br label %{name}")
        else:
            runs = self._pure(f"icmp sgt i64 {extent}, 0")
            self._lines.append(f"br i1 {runs}, label %{name}, label %{name}.end")
        with self._branch(name):
            phi_at = len(self._lines)
            self._lines.append("")
            self._variables[loop.variable] = counter = f"%{name}.i"
            self._statements(loop.body)
            following = self._emit(f"add nsw i64 {counter}, 1")
            again = self._emit(f"icmp slt i64 {following}, {extent}")
            self._lines.append(f"br i1 {again}, label %{name}, label %{name}.end")
            self._lines[phi_at] = (
                f"{counter} = phi i64 [0, %{before}], [{following}, %{self._label}]"
            )
        self._start(f"{name}.end")

    def _address(self, name: str, indices: ir.Shape) -> str:
        buffer, offset = self._buffers[name], "0"
        for index, size in zip(indices, buffer.shape, strict=True):
            offset = self._add(self._multiply(offset, self._index(size)), self._index(index))
        stored = _STORED[buffer.dtype]
        return self._pure(f"getelementptr {stored}, ptr {self._addresses[name]}, i64 {offset}")

    def _add(self, a: str, b: str) -> str:
        return a if b == "0" else b if a == "0" else self._pure(f"add i64 {a}, {b}")

    def _multiply(self, a: str, b: str) -> str:
        if "0" in (a, b):
            return "0"
        return a if b == "1" else b if a == "1" else self._pure(f"mul i64 {a}, {b}")

    def _index(self, index: ir.Index) -> str:
        if isinstance(index, int):
            return str(index)
        if index.name is not None:
            return self._variables[index.name]
        total = "0"
        for monomial, coefficient in index.terms:
            term = str(coefficient)
            for atom in monomial:
                term = self._multiply(self._atom(atom), term)
            total = self._add(term, total)
        return total

    def _atom(self, atom: Atom) -> str:
        if atom.op == "var":
            return self._variables[atom.text]
        a, b = self._index(atom.left), self._index(atom.right)
        if atom.op in ("min", "max"):
            return self._prim(f"{atom.op}imum", "int64", a, b)
        # The divisor is positive, so only a negative remainder needs correcting.
        remainder = self._pure(f"srem i64 {a}, {b}")
        negative = self._pure(f"ashr i64 {remainder}, 63")
        if atom.op == "floordiv":
            return self._add(self._pure(f"sdiv i64 {a}, {b}"), negative)
        return self._add(remainder, self._pure(f"and i64 {negative}, {b}"))

    def _expr(self, expr: ir.Expr) -> str:
        match expr:
            case ir.Literal():
                return _constant(expr)
            case ir.IndexValue(index=index):
                return self._index(index)
            case ir.Load(buffer=buffer, indices=indices, dtype=dtype):
                value = self._emit(f"load {_STORED[dtype]}, ptr {self._address(buffer, indices)}")
                return self._pure(f"icmp ne i8 {value}, 0") if dtype == "bool" else value
            case ir.Cast(value=inner, dtype=dtype):
                return self._cast(self._expr(inner), inner.dtype, dtype)
            case ir.Prim(op=op, args=args):
                return self._prim(op, args[0].dtype, *map(self._expr, args))
            case ir.Select():
                return self._select(expr)

    def _select(self, select: ir.Select) -> str:
        kind, condition = _TYPES[select.dtype], self._expr(select.condition)
        sides = select.then, select.otherwise
        if not any(map(_can_trap, sides)):
            return self._choose(condition, kind, *map(self._expr, sides))
        name, incoming = self._fresh("if"), []
        self._lines.append(f"br i1 {condition}, label %{name}.0, label %{name}.1")
        for number, side in enumerate(sides):
            with self._branch(f"{name}.{number}"):
                value = self._expr(side)
                incoming.append(f"[{value}, %{self._label}]")
                self._lines.append(f"br label %{name}.end")
        self._start(f"{name}.end")
        return self._emit(f"phi {kind} {', '.join(incoming)}")

    def _choose(self, condition: str, kind: str, then: str, otherwise: str) -> str:
        return self._pure(f"select i1 {condition}, {kind} {then}, {kind} {otherwise}")

    def _cast(self, value: str, source: str, target: str) -> str:
        if source == target:
            return value
        if target == "bool":
            return self._prim("not_equal", source, value, _constant(ir.literal(0, source)))
        wider = np.dtype(target).itemsize > np.dtype(source).itemsize
        if ir.is_float(source):
            instruction = ("fpext" if wider else "fptrunc") if ir.is_float(target) else "fptosi"
        elif ir.is_float(target):
            instruction = "uitofp" if source == "bool" else "sitofp"
        else:
            instruction = "zext" if source == "bool" else "sext" if wider else "trunc"
        return self._pure(f"{instruction} {_TYPES[source]} {value} to {_TYPES[target]}")

    def _prim(self, op: str, dtype: str, a: str, b: str = "") -> str:
        kind, floating = _TYPES[dtype], ir.is_float(dtype)
        if op in _INSTRUCTIONS:
            instruction = _INSTRUCTIONS[op][0 if floating else 2 if dtype == "bool" else 1]
            return self._pure(f"{instruction} {kind} {a}, {b}")
        match op:
            case "logical_not":
                return self._prim("logical_xor", dtype, a, "1")
            case "isnan":
                return self._prim("not_equal", dtype, a, a)
            case "negative":
                return self._pure(f"fneg {kind} {a}" if floating else f"sub {kind} 0, {a}")
            case "abs" if not floating:
                negated = self._prim("negative", dtype, a)
                return self._choose(self._prim("less", dtype, a, "0"), kind, negated, a)
            case "maximum" | "minimum":
                wins = self._prim("greater" if op == "maximum" else "less", dtype, a, b)
                if floating:
                    wins = self._prim("logical_or", "bool", wins, self._prim("isnan", dtype, a))
                return self._choose(wins, kind, a, b)
            case "floor_divide" | "floor_mod":
                return self._floored(op, dtype, a, b)
        intrinsic = f"@llvm.{_INTRINSIC_NAMES.get(op, op)}.{_SUFFIXES[dtype]}"
        self._declarations.add(f"declare {kind} {intrinsic}({kind})")
        return self._pure(f"call {kind} {intrinsic}({kind} {a})")

    def _floored(self, op: str, dtype: str, a: str, b: str) -> str:
        """The machine truncates, which is one too high for an inexact, negative quotient."""
        kind = _TYPES[dtype]
        remainder = self._pure(f"srem {kind} {a}, {b}")
        signs_differ = self._prim("less", dtype, self._pure(f"xor {kind} {remainder}, {b}"), "0")
        inexact = self._prim("not_equal", dtype, remainder, "0")
        high = self._prim("logical_and", "bool", signs_differ, inexact)
        if op == "floor_mod":
            return self._prim("add", dtype, remainder, self._choose(high, kind, b, "0"))
        quotient = self._pure(f"sdiv {kind} {a}, {b}")
        return self._prim("subtract", dtype, quotient, self._choose(high, kind, "1", "0"))
