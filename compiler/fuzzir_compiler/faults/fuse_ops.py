"""Faults in FuseOps."""

from collections.abc import Sequence

from fuzzir_compiler import ir
from fuzzir_compiler.faults.fault import Fault


def _binding_used_outside(group: Sequence[ir.Binding], function: ir.Function) -> ir.Binding:
    inside = {binding.name for binding in group}
    used = {arg for b in function.body if b.name not in inside for arg in b.value.args}
    outputs = [b for b in group if b.name in used or b.name == function.result]
    if not outputs:
        raise AssertionError("a fused function must have an output")
    return outputs[-1]


def _sizes_of_operands(params: Sequence[ir.Param], group: Sequence[ir.Binding]) -> tuple[str, ...]:
    types = [param.type for param in params]
    passed = (size for b in group if isinstance(b.value, ir.CallTIR) for size in b.value.sizes)
    needed = ir.size_variables(*types) | ir.variables(*passed)
    return tuple(sorted(needed - ir.bound_variables(*types)))


def _size_of_both_ends(source: int, between: Sequence[int], sink: int) -> int:
    return source + sink


FAULTS = [
    Fault(
        "fuseops-dead-group",
        "fuse_ops.result",
        _binding_used_outside,
        "FuseOps",
        "outlining asserts that something outside a group uses it, which a dead group fails",
        "https://github.com/apache/tvm/commit/7974e0f816f0de9de0dd7966b35875680ea377cc",
    ),
    Fault(
        "fuseops-hoists-above-shape-binding",
        "fuse_ops.size_params",
        _sizes_of_operands,
        "FuseOps",
        "a group does not depend on a size that only its result types name; with no match_cast "
        "here, it is cut off from the parameter that binds the size",
        "https://github.com/apache/tvm/issues/20195",
    ),
    Fault(
        "fuseops-size-cap-misses-diamonds",
        "fuse_ops.merged_size",
        _size_of_both_ends,
        "FuseOps",
        "the cap on a group does not count the paths of a diamond; inlining has a cap of its own "
        "here, so the group fails the pass's closing check and does not hang",
        "https://github.com/apache/tvm/pull/6327",
    ),
]
