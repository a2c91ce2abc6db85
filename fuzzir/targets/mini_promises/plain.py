"""One run of a pass, and the plain forms of which something can be promised."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from fuzzir_compiler import ir
from fuzzir_compiler.context import Context


class Step(NamedTuple):
    name: str
    before: ir.Module
    after: ir.Module
    context: Context


class Nest(NamedTuple):
    """A kernel of one store, to each element of its output in order, at fixed sizes above 0."""

    shape: tuple[int, ...]
    reduced: tuple[int, ...]
    point: ir.Shape
    # Of the spatial axes, and then of the reduced ones.
    axes: ir.Shape
    value: ir.Expr
    loads: list[ir.Load]

    @property
    def is_map(self) -> bool:
        return not self.reduced and all(load.indices == self.point for load in self.loads)


def plain_nest(kernel: ir.Kernel) -> Nest | None:
    """Its loads are at loop variables alone, and a reduction is a sum of one input."""
    if kernel.scratch or kernel.size_params or len(kernel.body) != 1:
        return None
    stmt, names, extents = kernel.body[0], [], []
    while isinstance(stmt, ir.For):
        is_plain = isinstance(stmt.extent, int) and stmt.kind == ir.LoopKind.SERIAL
        if not is_plain or len(stmt.body) != 1:
            return None
        assert isinstance(stmt.extent, int)
        names.append(stmt.variable)
        extents.append(stmt.extent)
        stmt = stmt.body[0]
    out, axes = kernel.params[-1], tuple(map(ir.var, names))
    point, shape = axes[: out.rank], tuple(extents[: out.rank])
    if stmt.guards or len(stmt.body) != 1 or min(extents, default=1) < 1 or shape != out.shape:
        return None
    (store,) = stmt.body
    if (store.buffer, store.indices, stmt.reduce) != (out.name, point, tuple(names[out.rank :])):
        return None
    if ir.variables(*(size for buffer in kernel.params for size in buffer.shape)):
        return None
    value = store.value
    if stmt.reduce or stmt.init:
        match stmt.init, value:
            case [ir.Store(value=ir.Literal()) as start], ir.Prim("add", (own, ir.Load() as term)):
                if not stmt.reduce or out[point] != own or start.buffer != out.name:
                    return None
                if start.indices != point:
                    return None
                value = term
            case _:
                return None
    nodes = ir.subexpressions(value)
    loads = [node for node in nodes if isinstance(node, ir.Load)]
    if any(isinstance(node, ir.IndexValue) for node in nodes) or any(
        load.buffer == out.name or not {*load.indices} <= {0, *axes} for load in loads
    ):
        return None
    return Nest(shape, tuple(extents[out.rank :]), point, axes, value, loads)


def has_fixed_sizes(function: ir.Function) -> bool:
    """Else one type has several spellings, and a pass may take them to differ."""
    return not function.size_params and not ir.size_variables(*function.param_types)


def uses(function: ir.Function) -> Counter[str]:
    """How many bindings read each name. Being the result counts too."""
    return Counter([function.result, *(a for b in function.body for a in set(b.value.args))])


def kernel_calls(function: ir.Function) -> Iterator[tuple[ir.Binding, ir.CallTIR]]:
    return ((b, b.value) for b in function.body if isinstance(b.value, ir.CallTIR))
