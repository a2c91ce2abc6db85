"""The rules of a kernel's form, whose breach no run would show."""

from collections.abc import Sequence

from fuzzir_compiler import ir
from fuzzir_oracles.errors import InvalidModuleError


def check_form(kernel: ir.Kernel) -> None:
    names = [buffer.name for buffer in kernel.params + kernel.scratch]
    if len(set(names)) < len(names):
        raise InvalidModuleError("scope", f"two buffers of {kernel.name} have one name")
    _check_body(kernel.body, ())


def _check_body(body: Sequence[ir.Stmt], around: tuple[str, ...]) -> None:
    for stmt in body:
        if isinstance(stmt, ir.For):
            _check_loop(stmt)
            _check_body(stmt.body, (*around, stmt.variable))
        elif sorted(stmt.spatial + stmt.reduce) != sorted(set(around)):
            raise InvalidModuleError("scope", f"the axes of block {stmt.name} are not its loops")
        elif stmt.init and not stmt.reduce:
            raise InvalidModuleError("scope", f"block {stmt.name} has an init and reduces nothing")


def _check_loop(loop: ir.For) -> None:
    if loop.kind == ir.LoopKind.SERIAL:
        return
    if not isinstance(loop.extent, int) or loop.extent < 1:
        raise InvalidModuleError("shape", f"loop {loop.variable} needs a fixed, positive extent")
    is_spatial = [isinstance(s, ir.Block) and loop.variable in s.spatial for s in loop.body]
    if loop.kind == ir.LoopKind.VECTORIZED and is_spatial != [True]:
        raise InvalidModuleError("scope", f"loop {loop.variable} is no spatial axis of one block")
