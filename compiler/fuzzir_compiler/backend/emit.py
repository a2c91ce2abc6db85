"""Writes kernels as LLVM IR text.

A kernel is run by `void symbol(i64* packed, i64 number)`. `packed` holds the addresses of its
parameters and scratch buffers, then the values of its size variables in the order of `size_order`.
It must be as long as any of the symbol's kernels needs, since they share the code that unpacks it.
Text is several times quicker to make than llvmlite's object model, and no name from the module
appears in it.
"""

from collections.abc import Callable, Container, Mapping, Sequence, Set

from fuzzir_compiler import ir
from fuzzir_compiler.backend import instructions
from fuzzir_compiler.backend.instructions import Instructions
from fuzzir_compiler.backend.nests import is_plain, merged_nest
from fuzzir_compiler.context import Rules
from fuzzir_compiler.ir.symbolic import Atom, flat_index
from fuzzir_compiler.ir.verifier.declarations import sizes_in_scope
from fuzzir_compiler.kernel.lower_init import lower_init

# The dtypes that lie in memory as another.
# With AVX-512, level 0 loses lanes of a <3 x half> between masked accesses, and none of an i16's.
_STORED_AS = {"bool": "int8", "bfloat16": "int16", "float16": "int16"}
# At level 0, each function costs LLVM half as much as a small kernel does, so kernels share one.
# They share its stack frame too, which is why there is a limit.
_KERNELS_PER_FUNCTION = 16
# A buffer and indices. A tuple is hashed several times as fast as a `Load`.
_Element = tuple[str, ir.Shape]
_HIDDEN_ZERO = 'call i64 asm "", "=r,0"(i64 0) nounwind willreturn memory(none)'


def size_order(kernel: ir.Kernel) -> list[str]:
    return sorted(sizes_in_scope(kernel))


def grouped(kernels: Sequence[ir.Kernel], *, optimizing: bool) -> dict[str, Sequence[ir.Kernel]]:
    """Each symbol with the kernels that it runs, by number."""
    size = 1 if optimizing else _KERNELS_PER_FUNCTION
    return {f"kernel{n}": kernels[n : n + size] for n in range(0, len(kernels), size)}


def emit_module(
    groups: Mapping[str, Sequence[ir.Kernel]], in_place: Set[str], rules: Rules, *, optimizing: bool
) -> str:
    """The kernels named `in_place` may get one buffer twice."""
    declarations: set[str] = set()
    lines = []
    # Or level 0 would take its slow way for each call of the maths library.
    traits = "nounwind" if optimizing else 'nounwind "no-builtins"'
    for symbol, kernels in groups.items():
        code = Instructions(declarations, rules, optimizing=optimizing)
        lines.append(f"define void @{symbol}(ptr %packed, i64 %number) {traits} {{\nentry:")
        if optimizing and kernels[0].name not in in_place:
            _Emitter(kernels[0], code, rules).with_distinct_buffers(f"{symbol}.body")
        else:
            _dispatch(kernels, code, rules)
        lines += [*code.lines, "}"]
    return "\n".join([*sorted(declarations), *lines])


def _dispatch(kernels: Sequence[ir.Kernel], code: Instructions, rules: Rules) -> None:
    """A chain of tests, since level 0 is slow to compile a `switch`."""
    emitters = [_Emitter(kernel, code, rules) for kernel in kernels]
    for number, emitter in enumerate(emitters[:-1]):
        chosen = code.emit(f"icmp eq i64 %number, {number}")
        code.lines.append(f"br i1 {chosen}, label %kernel{number}, label %other{number}")
        with code.branch(f"kernel{number}"):
            emitter.run()
        code.start(f"other{number}")
    emitters[-1].run()


def _can_trap(expr: ir.Expr, loaded: Container[_Element]) -> bool:
    return any(
        (isinstance(node, ir.Load) and (node.buffer, node.indices) not in loaded)
        or isinstance(node, ir.IndexValue)
        or (isinstance(node, ir.Prim) and node.op in ir.DIVISIONS)
        for node in ir.subexpressions(expr)
    )


def _floored_division(code: Instructions, division: ir.Prim, emit: Callable[[ir.Expr], str]) -> str:
    """The correction needs each operand several times, so it works on their registers."""
    return code.prim(division.op, division.dtype, *map(emit, division.args))


STEPS: Rules = {
    **instructions.STEPS,
    "codegen.lower_init": lower_init,
    "codegen.floored_division": _floored_division,
}


class _Emitter:
    def __init__(self, kernel: ir.Kernel, code: Instructions, rules: Rules) -> None:
        self._kernel, self._code, self._rules = kernel, code, rules
        self._buffers = kernel.buffers()
        self._addresses = {name: self._unpack("ptr", n) for n, name in enumerate(self._buffers)}
        sizes = enumerate(size_order(kernel), len(self._buffers))
        self._variables = {name: self._unpack("i64", n) for n, name in sizes}
        # The variable of the vectorized loop around the current point. As a scalar it is 0.
        self._lane = ""
        # The offsets worked out for the block being written.
        self._offsets: dict[object, str] = {}
        # What the store being written is sure to have loaded by now.
        self._loaded: dict[_Element, str] = {}

    def run(self) -> None:
        self._statements(self._rules["codegen.lower_init"](self._kernel.body))
        self._code.lines.append("ret void")

    def with_distinct_buffers(self, symbol: str) -> None:
        """The optimiser needs noalias, which only parameters take, so the body gets a function."""
        params = [f"ptr noalias {address}" for address in self._addresses.values()]
        params += [f"i64 {size}" for size in self._variables.values()]
        head = f"void @{symbol}({', '.join(params)})"
        self._code.lines += [f"call {head}", "ret void", "}", f"define internal {head} nounwind {{"]
        self._code.start("entry")
        self.run()

    def _unpack(self, kind: str, position: int) -> str:
        address = "%packed"
        if position:
            address = self._code.pure(f"getelementptr i64, ptr %packed, i64 {position}")
        return self._code.pure(f"load {kind}, ptr {address}")

    def _statements(self, body: Sequence[ir.Stmt]) -> None:
        for stmt in body:
            if isinstance(stmt, ir.For):
                self._loop(stmt)
            elif stmt.guards:
                self._guarded(stmt)
            else:
                self._stores(stmt)

    def _stores(self, block: ir.Block) -> None:
        self._offsets.clear()
        for store in block.body:
            self._loaded = {}
            self._store(store, self._code.to_memory(self._expr(store.value), store.value.dtype))

    def _guarded(self, block: ir.Block) -> None:
        code, runs = self._code, ""
        # With AVX-512, LLVM 22.1.0 forgets to narrow a stored value if it sees that one lane is on.
        zero = code.splat(code.pure(_HIDDEN_ZERO), "int64") if code.lanes else "0"
        for guard in block.guards:
            holds = code.prim("greater_equal", "int64", self._index(guard), zero)
            runs = code.prim("logical_and", "bool", runs, holds) if runs else holds
        if code.lanes:
            with code.mode(code.lanes, runs):
                self._stores(block)
            return
        name = code.fresh("guard")
        code.lines.append(f"br i1 {runs}, label %{name}, label %{name}.end")
        with code.branch(name):
            self._stores(block)
            code.lines.append(f"br label %{name}.end")
        code.start(f"{name}.end")

    def _loop(self, loop: ir.For) -> None:
        extent = loop.extent
        if not self._code.optimizing and is_plain(loop):
            self._nest(*merged_nest(loop, self._buffers))
        elif not isinstance(extent, int) or (loop.kind == ir.LoopKind.SERIAL and extent > 0):
            self._nest(((loop.variable, extent),), loop.body)
        elif extent > 1 and loop.kind == ir.LoopKind.VECTORIZED and not self._may_collide(loop):
            self._variables[loop.variable], self._lane = "0", loop.variable
            with self._code.mode(extent, ""):
                self._statements(loop.body)
            self._lane = ""
        else:
            for value in range(extent):
                self._variables[loop.variable] = str(value)
                self._statements(loop.body)

    def _nest(self, loops: ir.Loops, body: Sequence[ir.Stmt]) -> None:
        for depth, (variable, extent) in enumerate(loops, 1):
            if extent != 1:
                self._counted_loop(variable, extent, loops[depth:], body)
                return
            self._variables[variable] = "0"
        self._statements(body)

    def _counted_loop(
        self, variable: str, count: ir.Index, inner: ir.Loops, body: Sequence[ir.Stmt]
    ) -> None:
        code = self._code
        extent, name, before = self._index(count), code.fresh("loop"), code.label
        if isinstance(count, int):
            code.lines.append(f"br label %{name}")
        else:
            runs = code.pure(f"icmp sgt i64 {extent}, 0")
            code.lines.append(f"br i1 {runs}, label %{name}, label %{name}.end")
        with code.branch(name):
            phi_at = len(code.lines)
            code.lines.append("")
            self._variables[variable] = counter = f"%{name}.i"
            self._nest(inner, body)
            following = code.emit(f"add nsw i64 {counter}, 1")
            again = code.emit(f"icmp slt i64 {following}, {extent}")
            code.lines.append(f"br i1 {again}, label %{name}, label %{name}.end")
            code.lines[phi_at] = f"{counter} = phi i64 [0, %{before}], [{following}, %{code.label}]"
        code.start(f"{name}.end")

    def _may_collide(self, loop: ir.For) -> bool:
        """Whether one lane may read what another writes. Such a loop is unrolled instead."""
        accesses = ir.accesses_in(loop.body)
        read = {access.buffer for access in accesses if isinstance(access, ir.Load)}
        updates = (a for a in accesses if isinstance(a, ir.Store) and a.buffer in read)
        strides = (self._lane_stride(store, loop.variable) for store in updates)
        return any(stride == 0 or loop.variable in ir.variables(stride) for stride in strides)

    def _lane_stride(self, access: ir.Load | ir.Store, lane: str = "") -> ir.Index:
        """How far apart the elements of two lanes lie. With a lookup, that depends on data."""
        if isinstance(access, ir.Load) and access.lookups:
            return ir.FROM_DATA
        lane = lane or self._lane
        offset = flat_index(access.indices, self._buffers[access.buffer].shape)
        return ir.substitute(offset, {lane: ir.var(lane) + 1}) - offset

    def _offset(self, indices: Sequence[ir.Index | ir.Expr], shape: ir.Shape) -> str:
        offset = "0"
        for index, size in zip(indices, shape, strict=False):
            at = self._index(index) if isinstance(index, ir.Index) else self._clamped(index, size)
            if offset == "0":
                offset = at
            else:
                offset = self._add(self._multiply(offset, self._index(size)), at)
        return offset

    def _clamped(self, lookup: ir.Expr, size: ir.Index) -> str:
        at_least_zero = self._code.prim("maximum", "int64", self._expr(lookup), self._index(0))
        return self._code.prim("minimum", "int64", at_least_zero, self._index(size - 1))

    def _address(self, access: ir.Load | ir.Store) -> str:
        """In vector code, a vector with an address for each lane."""
        code, buffer = self._code, self._buffers[access.buffer]
        # The operands of an elementwise operation mostly share one offset.
        place = access.indices, buffer.shape[1:], code.lanes, code.mask, code.label
        if isinstance(access, ir.Load) and access.lookups:
            offset = self._offset(access.per_axis(), buffer.shape)
        elif place in self._offsets:
            offset = self._offsets[place]
        else:
            offset = self._offsets[place] = self._offset(access.indices, buffer.shape)
        element, base = f"i{ir.bit_width(buffer.dtype)}", self._addresses[buffer.name]
        if offset == "0" and not code.lanes:
            return base
        offset = self._index(0) if offset == "0" else offset
        return code.pure(f"getelementptr {element}, ptr {base}, {code.type('int64')} {offset}")

    def _first_address(self, access: ir.Load | ir.Store) -> str:
        with self._code.mode(0, self._code.mask):
            return self._address(access)

    def _masked(
        self, access: ir.Load | ir.Store, dtype: str, plain: str, scattered: str
    ) -> tuple[str, list[tuple[str, str]]]:
        """The intrinsic for a vector access, and its address, alignment and mask."""
        code = self._code
        rest = [
            ("i32", str(ir.bit_width(dtype) // 8)),
            (code.type("bool"), code.mask or code.constant(1, "bool")),
        ]
        if self._lane_stride(access) == 1:
            return f"llvm.masked.{plain}.{code.mangled(dtype)}.p0", [
                ("ptr", self._first_address(access)),
                *rest,
            ]
        name = f"llvm.masked.{scattered}.{code.mangled(dtype)}.v{code.lanes}p0"
        return name, [(f"<{code.lanes} x ptr>", self._address(access)), *rest]

    def _load(self, load: ir.Load) -> str:
        code, dtype = self._code, _STORED_AS.get(load.dtype, load.dtype)
        stride = self._lane_stride(load) if code.lanes else 1
        if code.mask or stride not in (0, 1):
            name, args = self._masked(load, dtype, "load", "gather")
            return code.emit(
                code.call(name, code.type(dtype), *args, (code.type(dtype), "zeroinitializer"))
            )
        if stride == 0:
            with code.mode(0, ""):
                scalar = self._load(load)
            return code.splat(scalar, dtype)
        address = self._first_address(load) if code.lanes else self._address(load)
        return code.emit(
            f"load {code.type(dtype)}, ptr {address}, align {ir.bit_width(dtype) // 8}"
        )

    def _store(self, store: ir.Store, value: str) -> None:
        code, dtype = self._code, _STORED_AS.get(store.value.dtype, store.value.dtype)
        if code.mask or (code.lanes and self._lane_stride(store) != 1):
            name, args = self._masked(store, dtype, "store", "scatter")
            code.lines.append(code.call(name, "void", (code.type(dtype), value), *args))
            return
        address = self._first_address(store) if code.lanes else self._address(store)
        code.lines.append(
            f"store {code.type(dtype)} {value}, ptr {address}, align {ir.bit_width(dtype) // 8}"
        )

    def _add(self, a: str, b: str) -> str:
        if a == "0" or b == "0":
            return a if b == "0" else b
        return self._code.pure(f"add {self._code.type('int64')} {a}, {b}")

    def _multiply(self, a: str, b: str) -> str:
        if a == "0" or b == "0":
            return "0"
        if a == "1" or b == "1":
            return a if b == "1" else b
        return self._code.pure(f"mul {self._code.type('int64')} {a}, {b}")

    def _index(self, index: ir.Index) -> str:
        if isinstance(index, int):
            return self._code.constant(index, "int64") if self._code.lanes else str(index)
        if index.name is not None:
            return self._variable(index.name) if self._code.lanes else self._variables[index.name]
        total = "0"
        for monomial, coefficient in index.terms:
            term = "1" if monomial and coefficient == 1 else self._index(coefficient)
            for atom in monomial:
                term = self._multiply(self._atom(atom), term)
            total = self._add(term, total)
        return total

    def _variable(self, name: str) -> str:
        code = self._code
        if not code.lanes:
            return self._variables[name]
        if name == self._lane:
            return f"<{', '.join(f'i64 {lane}' for lane in range(code.lanes))}>"
        return code.splat(self._variables[name], "int64")

    def _atom(self, atom: Atom) -> str:
        if atom.op == "var":
            return self._variable(atom.text)
        code, a, b = self._code, self._index(atom.left), self._index(atom.right)
        if atom.op in ("min", "max"):
            return code.prim(f"{atom.op}imum", "int64", a, b)
        if code.mask and not isinstance(atom.right, int):
            b = code.prim("maximum", "int64", b, self._index(1))  # Idle lanes have no proof.
        # The divisor is positive, so only a negative remainder needs correcting.
        kind = code.type("int64")
        remainder = code.pure(f"srem {kind} {a}, {b}")
        negative = code.pure(f"ashr {kind} {remainder}, {self._index(63)}")
        if atom.op == "floordiv":
            return self._add(code.pure(f"sdiv {kind} {a}, {b}"), negative)
        return self._add(remainder, code.pure(f"and {kind} {negative}, {b}"))

    def _expr(self, expr: ir.Expr) -> str:
        code = self._code
        if isinstance(expr, ir.Load):
            if expr.lookups:
                return code.from_memory(self._load(expr), expr.dtype)
            if (value := self._loaded.get(key := (expr.buffer, expr.indices))) is None:
                value = self._loaded[key] = code.from_memory(self._load(expr), expr.dtype)
            return value
        if isinstance(expr, ir.Prim):
            if expr.op in ("floor_divide", "floor_mod"):
                return str(self._rules["codegen.floored_division"](code, expr, self._expr))
            return code.prim(expr.op, expr.args[0].dtype, *map(self._expr, expr.args))
        if isinstance(expr, ir.Literal):
            return code.constant(expr.value, expr.dtype)
        if isinstance(expr, ir.IndexValue):
            return self._index(expr.index)
        if isinstance(expr, ir.Cast):
            return code.cast(self._expr(expr.value), expr.value.dtype, expr.dtype)
        return self._select(expr)

    def _side(self, expr: ir.Expr) -> str:
        """One side of a select. It may not run, so what it loads is of no use afterwards."""
        before, self._loaded = self._loaded, dict(self._loaded)
        value = self._expr(expr)
        self._loaded = before
        return value

    def _select(self, select: ir.Select) -> str:
        code, condition = self._code, self._expr(select.condition)
        sides = select.then, select.otherwise
        if not any(_can_trap(side, self._loaded) for side in sides):
            return code.choose(condition, select.dtype, *map(self._expr, sides))
        values = []
        if code.lanes:
            for side, chosen in zip(
                sides, (condition, code.prim("logical_not", "bool", condition)), strict=True
            ):
                with code.mode(code.lanes, code.narrow(chosen)):
                    values.append(self._side(side))
            return code.choose(condition, select.dtype, *values)
        name = code.fresh("if")
        code.lines.append(f"br i1 {condition}, label %{name}.0, label %{name}.1")
        for number, side in enumerate(sides):
            with code.branch(f"{name}.{number}"):
                value = self._side(side)
                values.append(f"[{value}, %{code.label}]")
                code.lines.append(f"br label %{name}.end")
        code.start(f"{name}.end")
        return code.emit(f"phi {code.type(select.dtype)} {', '.join(values)}")
