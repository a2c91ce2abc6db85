"""The kernel IR: loops over blocks of stores to buffers."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import field
from typing import TypeAlias

import numpy as np

from fuzzir_compiler.ir import symbolic
from fuzzir_compiler.ir.dtypes import DTYPES, FLOATS, INTEGERS, NUMBERS, is_float, spell
from fuzzir_compiler.ir.node import frozen
from fuzzir_compiler.ir.ranges import Ranges
from fuzzir_compiler.ir.symbolic import Index, Shape
from fuzzir_compiler.ir.types import TensorType

COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
# On integers these are undefined for some divisors. Only `trunc_mod` takes floats too, as C's fmod.
DIVISIONS = ("floor_divide", "floor_mod", "trunc_divide", "trunc_mod")

# Scalar operations: how many operands each takes, and of which dtypes.
PRIMITIVES: Mapping[str, tuple[int, tuple[str, ...]]] = {
    **dict.fromkeys(("negative", "abs"), (1, NUMBERS)),
    **dict.fromkeys(("exp", "expm1", "log", "log1p", "sqrt", "erf"), (1, FLOATS)),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan"), (1, FLOATS)),
    **dict.fromkeys(("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"), (1, FLOATS)),
    **dict.fromkeys(("floor", "ceil", "round", "trunc", "isnan"), (1, FLOATS)),
    **dict.fromkeys(("add", "subtract", "multiply", "maximum", "minimum"), (2, NUMBERS)),
    **dict.fromkeys(("divide", "power"), (2, FLOATS)),
    **dict.fromkeys(("floor_divide", "floor_mod", "trunc_divide"), (2, INTEGERS)),
    "trunc_mod": (2, NUMBERS),
    **dict.fromkeys(("left_shift", "right_shift"), (2, INTEGERS)),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor"), (2, INTEGERS)),
    "bitwise_not": (1, INTEGERS),
    **dict.fromkeys(COMPARISONS, (2, DTYPES)),
    **dict.fromkeys(("logical_and", "logical_or", "logical_xor"), (2, ("bool",))),
    "logical_not": (1, ("bool",)),
}


class _Arithmetic:
    """Lets rules write `a * b + 1`. A Python number takes the other operand's dtype."""

    __slots__ = ()

    def __add__(self: Expr, other: Expr | float) -> Expr:  # type: ignore[misc]
        return prim("add", self, other)

    def __sub__(self: Expr, other: Expr | float) -> Expr:  # type: ignore[misc]
        return prim("subtract", self, other)

    def __mul__(self: Expr, other: Expr | float) -> Expr:  # type: ignore[misc]
        return prim("multiply", self, other)

    def __truediv__(self: Expr, other: Expr | float) -> Expr:  # type: ignore[misc]
        return prim("divide", self, other)


@frozen
class Literal(_Arithmetic):
    """Make one with `literal`. Compared by spelling, so NaN equals NaN and -0.0 is not 0.0."""

    value: bool | int | float = field(compare=False)
    dtype: str
    spelling: str


@frozen
class IndexValue(_Arithmetic):
    """An index or a size, used as a value."""

    index: Index
    dtype: str = "int64"


# Stands among a load's indices for one that depends on data. To an analysis of indices it is a
# variable of which nothing is known, and its name is none that a module could use.
FROM_DATA = symbolic.var("?")


@frozen
class Load(_Arithmetic):
    """`lookups` has an int64 value for each index that is `FROM_DATA`, in order.

    Each is clamped to its axis, so no data can take a load out of bounds.
    """

    buffer: str
    indices: Shape
    dtype: str
    lookups: tuple[Expr, ...] = ()

    def at(self, indices: Shape) -> Load:
        """This load with other indices, of which as many must be `FROM_DATA`."""
        return Load(self.buffer, indices, self.dtype, self.lookups)

    def per_axis(self) -> list[Index | Expr]:
        """The indices, with each lookup in its place."""
        lookups = iter(self.lookups)
        return [next(lookups, index) if index is FROM_DATA else index for index in self.indices]


@frozen
class Prim(_Arithmetic):
    op: str
    args: tuple[Expr, ...]
    dtype: str


@frozen
class Cast(_Arithmetic):
    value: Expr
    dtype: str


@frozen
class Select(_Arithmetic):
    """Only the chosen side is evaluated, so the condition can guard a load."""

    condition: Expr
    then: Expr
    otherwise: Expr

    @property
    def dtype(self) -> str:
        return self.then.dtype


Expr: TypeAlias = Literal | IndexValue | Load | Prim | Cast | Select


@frozen
class Store:
    buffer: str
    indices: Shape
    value: Expr


@frozen
class Block:
    """Stores that run in order at each point of the enclosing loops.

    Each enclosing loop is a spatial or a reduction axis. `init` runs once for each spatial point,
    before the outermost reduction loop, and so also when the reduction is empty. A point runs only
    if each of `guards` is at least 0; the init heeds those that name no reduction axis.
    """

    name: str
    spatial: tuple[str, ...]
    reduce: tuple[str, ...]
    init: tuple[Store, ...]
    body: tuple[Store, ...]
    guards: Shape = ()

    @property
    def init_guards(self) -> Shape:
        return tuple(g for g in self.guards if symbolic.variables(g).isdisjoint(self.reduce))

    def phases(self, loops: Loops) -> list[tuple[tuple[Store, ...], Ranges]]:
        """The init, if any, and the body, each with the loops and the guards that it runs under."""
        body = self.body, Ranges(loops, self.guards)
        if not self.init:
            return [body]
        spatial = tuple(loop for loop in loops if loop[0] not in self.reduce)
        return [(self.init, Ranges(spatial, self.init_guards)), body]


class LoopKind(enum.StrEnum):
    """Each value is its spelling in the text form. All but the first need a constant extent."""

    SERIAL = "range"
    UNROLLED = "T.unroll"
    VECTORIZED = "T.vectorized"


# The most lanes of a vector, and the most copies that nested unrolled loops may make.
MAX_EXPANSION = 64


@frozen
class For:
    variable: str
    extent: Index
    body: tuple[Stmt, ...]
    kind: LoopKind = LoopKind.SERIAL

    def around(self, body: Iterable[Stmt]) -> For:
        """This loop with another body."""
        return For(self.variable, self.extent, tuple(body), self.kind)


Stmt: TypeAlias = For | Block
Loops: TypeAlias = tuple[tuple[str, Index], ...]


class Pattern(enum.IntEnum):
    """How a kernel's output depends on its inputs, from the easiest to fuse to the hardest."""

    ELEMENTWISE = 0
    BROADCAST = 1
    INJECTIVE = 2
    REDUCTION = 3
    OUT_ELEMENTWISE_FUSABLE = 4
    TUPLE = 5
    OPAQUE = 6


@frozen
class Buffer:
    name: str
    shape: Shape
    dtype: str

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    def __getitem__(self, indices: Index | Sequence[Index]) -> Load:
        listed = (indices,) if isinstance(indices, (int, symbolic.Sym)) else tuple(indices)
        return Load(self.name, listed, self.dtype)

    def look_up(self, per_axis: Sequence[Index | Expr]) -> Load:
        """A load in which any index may be an expression."""
        indices = tuple([FROM_DATA if isinstance(at, _Arithmetic) else at for at in per_axis])
        lookups = tuple([at for at in per_axis if isinstance(at, _Arithmetic)])
        return Load(self.name, indices, self.dtype, lookups)


@frozen
class Kernel:
    """`params` are the inputs, then the outputs. Size variables are bound as in a `Function`."""

    name: str
    params: tuple[Buffer, ...]
    scratch: tuple[Buffer, ...]
    body: tuple[Stmt, ...]
    size_params: tuple[str, ...] = ()
    pattern: Pattern | None = None

    @property
    def param_types(self) -> tuple[TensorType, ...]:
        return tuple([TensorType(buffer.shape, buffer.dtype) for buffer in self.params])

    def buffers(self) -> dict[str, Buffer]:
        return {buffer.name: buffer for buffer in self.params + self.scratch}


def literal(value: bool | int | float, dtype: str) -> Literal:
    """A scalar constant, rounded to its dtype."""
    if is_float(dtype):
        return _float_literal(float(value), math.copysign(1, value), dtype)
    exact = bool(value) if dtype == "bool" else int(value)
    return Literal(exact, dtype, str(exact))


@functools.lru_cache(maxsize=1024)
def _float_literal(value: float, sign: float, dtype: str) -> Literal:
    """`sign` keeps the two zeros apart in the cache."""
    with np.errstate(over="ignore"):
        rounded = np.dtype(dtype).type(value)
    return Literal(float(rounded), dtype, spell(rounded, dtype))


def prim(op: str, *operands: Expr | float) -> Prim:
    typed = [x for x in operands if isinstance(x, _Arithmetic)]
    dtype = typed[0].dtype
    if len(typed) < len(operands):
        typed = [x if isinstance(x, _Arithmetic) else literal(x, dtype) for x in operands]
    return Prim(op, tuple(typed), result_dtype(op, dtype))


def result_dtype(op: str, operand: str) -> str:
    return "bool" if op in COMPARISONS or op == "isnan" else operand


def cast(value: Expr, dtype: str) -> Expr:
    return value if value.dtype == dtype else Cast(value, dtype)


def operands_of(expr: Expr) -> tuple[Expr, ...]:
    """Every walk comes through here, and `match` takes several times as long as `isinstance`."""
    if isinstance(expr, Prim):
        return expr.args
    if isinstance(expr, Cast):
        return (expr.value,)
    if isinstance(expr, Select):
        return expr.condition, expr.then, expr.otherwise
    return expr.lookups if isinstance(expr, Load) else ()


def with_operands(expr: Expr, operands: Sequence[Expr]) -> Expr:
    if isinstance(expr, Prim):
        return Prim(expr.op, tuple(operands), expr.dtype)
    if isinstance(expr, Cast):
        return Cast(operands[0], expr.dtype)
    if isinstance(expr, Load):
        return Load(expr.buffer, expr.indices, expr.dtype, tuple(operands))
    return Select(*operands) if isinstance(expr, Select) else expr


def subexpressions(expr: Expr) -> list[Expr]:
    """Breadth first."""
    nodes = [expr]
    for node in nodes:
        if isinstance(node, Prim):
            nodes += node.args
        else:
            nodes += node.lookups if isinstance(node, Load) else operands_of(node)
    return nodes


def loads_in(expr: Expr) -> list[Load]:
    """Breadth first."""
    nodes, loads = [expr], []
    for node in nodes:
        if isinstance(node, Load):
            loads.append(node)
            nodes += node.lookups
        else:
            nodes += node.args if isinstance(node, Prim) else operands_of(node)
    return loads


def map_leaves(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Rebuild an expression around changed literals, index values and loads, lookups first."""
    if not (operands := operands_of(expr)):
        return change(expr)
    rebuilt = with_operands(expr, [map_leaves(operand, change) for operand in operands])
    return change(rebuilt) if isinstance(rebuilt, Load) else rebuilt


def substitute_expr(expr: Expr, values: Mapping[str, Index]) -> Expr:
    def change(leaf: Expr) -> Expr:
        if isinstance(leaf, Load):
            return leaf.at(symbolic.substitute_all(leaf.indices, values))
        if isinstance(leaf, IndexValue):
            return IndexValue(symbolic.substitute(leaf.index, values))
        return leaf

    return map_leaves(expr, change) if values else expr


def loop_nest(loops: Loops, *body: Stmt) -> tuple[Stmt, ...]:
    for variable, extent in reversed(loops):
        body = (For(variable, extent, body),)
    return body


def blocks_in(body: Sequence[Stmt], loops: Loops = ()) -> list[tuple[Loops, Block]]:
    """Each block in order, with the loops around it."""
    found = []
    for stmt in body:
        around = loops
        while isinstance(stmt, For) and len(stmt.body) == 1:
            around += ((stmt.variable, stmt.extent),)
            stmt = stmt.body[0]
        if isinstance(stmt, Block):
            found.append((around, stmt))
        else:
            found += blocks_in(stmt.body, (*around, (stmt.variable, stmt.extent)))
    return found


def loop_variables(body: Sequence[Stmt]) -> set[str]:
    names, pending = set(), list(body)
    for stmt in pending:
        if isinstance(stmt, For):
            names.add(stmt.variable)
            pending += stmt.body
    return names


def stores_in(body: Sequence[Stmt]) -> list[Store]:
    found: list[Store] = []
    for stmt in body:
        while isinstance(stmt, For) and len(stmt.body) == 1:
            stmt = stmt.body[0]
        found += stmt.init + stmt.body if isinstance(stmt, Block) else stores_in(stmt.body)
    return found


def accesses_of(store: Store) -> list[Store | Load]:
    return [store, *loads_in(store.value)]


def accesses_in(body: Sequence[Stmt]) -> list[Store | Load]:
    found: list[Store | Load] = []
    for store in stores_in(body):
        found += accesses_of(store)
    return found


def map_stores(body: Sequence[Stmt], change: Callable[[Store], Store]) -> tuple[Stmt, ...]:
    mapped: list[Stmt] = []
    for stmt in body:
        if isinstance(stmt, For):
            mapped.append(For(stmt.variable, stmt.extent, map_stores(stmt.body, change), stmt.kind))
        else:
            init, stores = tuple(map(change, stmt.init)), tuple(map(change, stmt.body))
            mapped.append(Block(stmt.name, stmt.spatial, stmt.reduce, init, stores, stmt.guards))
    return tuple(mapped)


def map_accesses(
    body: Sequence[Stmt], change: Callable[[str, Shape], tuple[str, Shape]]
) -> tuple[Stmt, ...]:
    """Change the buffer and the indices of every load and store."""

    def change_leaf(leaf: Expr) -> Expr:
        if isinstance(leaf, Load):
            return Load(*change(leaf.buffer, leaf.indices), leaf.dtype, leaf.lookups)
        return leaf

    return map_stores(
        body, lambda s: Store(*change(s.buffer, s.indices), map_leaves(s.value, change_leaf))
    )


def substitute_body(body: Sequence[Stmt], values: Mapping[str, Index]) -> tuple[Stmt, ...]:
    """Replace variables. A loop variable mapped to another variable is renamed."""
    return tuple([_substitute_stmt(stmt, values) for stmt in body] if values else body)


def _substitute_stmt(stmt: Stmt, values: Mapping[str, Index]) -> Stmt:
    def rename(name: str) -> str:
        return symbolic.as_variable(values.get(name, 0)) or name

    def change(store: Store) -> Store:
        indices = symbolic.substitute_all(store.indices, values)
        return Store(store.buffer, indices, substitute_expr(store.value, values))

    if isinstance(stmt, For):
        extent = symbolic.substitute(stmt.extent, values)
        return For(rename(stmt.variable), extent, substitute_body(stmt.body, values), stmt.kind)
    return Block(
        stmt.name,
        tuple(map(rename, stmt.spatial)),
        tuple(map(rename, stmt.reduce)),
        tuple(map(change, stmt.init)),
        tuple(map(change, stmt.body)),
        symbolic.substitute_all(stmt.guards, values),
    )
