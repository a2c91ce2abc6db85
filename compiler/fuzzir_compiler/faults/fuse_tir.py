"""Faults in FuseTIR."""

from collections.abc import Set
from dataclasses import replace

from fuzzir_compiler import ir
from fuzzir_compiler.context import Context
from fuzzir_compiler.faults.fault import Fault
from fuzzir_compiler.graph.fuse_tir import Caller, Fused, fuse_function


def _fuse_some_kernels(function: ir.Function, module: ir.Module, context: Context) -> Fused:
    if not ir.callees(function):
        raise AssertionError("a fused kernel is named for the kernels in it, and this has none")
    return fuse_function(function, module, context)


def _is_public_or_group(function: ir.Function, fused: Set[str]) -> bool:
    return function.name not in fused and (function.primitive or not function.private)


def _rewrite_from_tensors(caller: Caller, binding: ir.Binding) -> None:
    if isinstance(call := binding.value, ir.CallTIR):
        binding = replace(binding, value=ir.CallTIR(call.callee, call.args, call.out))
    caller.rewrite(binding)


def _sizes_in_no_shape(sizes: Set[str], kernel: ir.Kernel) -> tuple[str, ...]:
    return tuple(sorted(sizes - ir.size_variables(*kernel.param_types)))


FAULTS = [
    Fault(
        "fusetir-group-without-kernels",
        "fuse_tir.fuse",
        _fuse_some_kernels,
        "FuseTIR",
        "the pass asserts that a group calls a kernel, which one of tuple selections does not",
        "https://github.com/apache/tvm/issues/20194",
    ),
    Fault(
        "fusetir-drops-private-callee",
        "fuse_tir.stays",
        _is_public_or_group,
        "FuseTIR",
        "the module is rebuilt without the private functions that are not primitive",
        "https://github.com/apache/tvm/commit/274c368dba934543a8957cd3d24b8dec58e0d064",
    ),
    Fault(
        "fusetir-drops-symbolic-args",
        "fuse_tir.rewrite",
        _rewrite_from_tensors,
        "FuseTIR",
        "a kernel call outside any group is written anew with its tensors, and not its sizes",
        "https://github.com/apache/tvm/commit/d6c8f7933bf5cd2d92d8e048d10cdaf18db6e3b8",
    ),
    Fault(
        "fusetir-unbound-symbolic-dim",
        "fuse_tir.size_params",
        _sizes_in_no_shape,
        "FuseTIR",
        "a size that occurs only inside compound extents is taken to be bound, and is not passed",
        "https://github.com/apache/tvm/issues/20238",
    ),
]
