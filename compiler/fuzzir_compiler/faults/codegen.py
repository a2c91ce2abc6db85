"""Faults in the backend."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from fuzzir_compiler import ir
from fuzzir_compiler.backend.instructions import Instructions
from fuzzir_compiler.faults.fault import Fault, tvm_commit
from fuzzir_compiler.ir import prim


def _init_at_first_step(body: Sequence[ir.Stmt]) -> list[ir.Stmt]:
    lowered: list[ir.Stmt] = []
    for stmt in body:
        if isinstance(stmt, ir.For):
            lowered.append(stmt.around(_init_at_first_step(stmt.body)))
            continue
        if stmt.init:
            first = tuple(-ir.var(axis) for axis in stmt.reduce)
            lowered.append(replace(stmt, init=(), body=stmt.init, guards=stmt.init_guards + first))
        lowered.append(replace(stmt, init=()))
    return lowered


def _compare_and_select(code: Instructions, dtype: str, a: str, b: str) -> str:
    return code.choose(code.prim("greater", dtype, a, b), dtype, a, b)


def _round_half_away(code: Instructions, dtype: str, a: str) -> str:
    return code.intrinsic("round", dtype, a)


def _floored_as_tree(code: Instructions, division: ir.Prim, emit: Callable[[ir.Expr], str]) -> str:
    a, b = division.args
    quotient, remainder = prim("trunc_divide", a, b), prim("trunc_mod", a, b)
    is_floored = prim(
        "logical_or",
        prim("logical_and", prim("greater_equal", b, 0), prim("greater_equal", remainder, 0)),
        prim("logical_and", prim("less", b, 0), prim("less_equal", remainder, 0)),
    )
    sides = (remainder, remainder + b) if division.op == "floor_mod" else (quotient, quotient - 1)
    is_signed = ir.extremes(division.dtype)[0] < 0
    return emit(ir.Select(is_floored, *sides) if is_signed else sides[0])


FAULTS = [
    Fault(
        "empty-reduction-uninitialised",
        "codegen.lower_init",
        _init_at_first_step,
        "Codegen",
        "a reduction's init runs at its first step, so an empty one leaves its output unwritten",
        tvm_commit("bddfcadcfbb70bef2196b857db6f4ede0aa057ca"),
    ),
    Fault(
        "max-drops-nan",
        "codegen.maximum",
        _compare_and_select,
        "Codegen",
        "maximum is an ordered comparison and a select, which drops a NaN in the first operand",
        "https://github.com/apache/tvm/issues/19579",
    ),
    Fault(
        "round-ties-folder-vs-backend",
        "codegen.round",
        _round_half_away,
        "Codegen",
        "native code rounds halves away from zero, while the folder rounds them to even",
        tvm_commit("2e6ee08eafc328b82a965e49d106d61828c1d623"),
    ),
    Fault(
        "floordiv-lowering-duplicates-operands",
        "codegen.floored_division",
        _floored_as_tree,
        "Codegen",
        "a signed floor_divide or floor_mod repeats its operands, so nested ones blow up",
        tvm_commit("a02d37743e7bdaf54eeef4ef04c311a33da92b46"),
    ),
    Fault(
        "vector-tail-divides-by-zero",
        "codegen.masked_divisor",
        lambda code, dtype, divisor: divisor,
        "Codegen",
        "the masked lanes of a vector load zeros, and integer division still divides by them",
        "https://github.com/iree-org/iree/issues/18085",
    ),
]
