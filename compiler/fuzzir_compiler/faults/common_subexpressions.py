"""Faults in EliminateCommonSubexpressions."""

from fuzzir_compiler import ir
from fuzzir_compiler.faults.fault import Fault, tvm_commit
from fuzzir_compiler.graph.eliminate_common_subexpressions import value_key


def _allocations_are_pure(value: ir.Value) -> object:
    return value.out if isinstance(value, ir.CallTIR) else value_key(value)


FAULTS = [
    Fault(
        "cse-merges-allocations",
        "common_subexpressions.key",
        _allocations_are_pure,
        "EliminateCommonSubexpressions",
        "equal allocations, here kernel calls' outputs, merge whatever is written to them",
        tvm_commit("a156181ee3242407aa3c0e1565c18896b9d2f06b"),
    ),
]
