"""Faults in FoldConstants."""

from fuzzir_compiler import ir
from fuzzir_compiler.faults.fault import Fault
from fuzzir_compiler.graph.fold_constants import is_static


def _in_operand_dtype(kernel: ir.Kernel, output: ir.Array) -> ir.Constant:
    match ir.stores_in(kernel.body):
        case [ir.Store(value=ir.Prim(args=(ir.Load() as operand, ir.Load())))]:
            output = output.astype(operand.dtype)
    return ir.Constant(ir.TensorData.of(output))


def _reads_nothing_or_is_static(binding: ir.Binding) -> bool:
    return not binding.value.args or is_static(binding)


FAULTS = [
    Fault(
        "fold-comparison-loses-bool",
        "fold_constants.constant",
        _in_operand_dtype,
        "FoldConstants",
        "the result of each binary operation is cast to its operands' dtype, a comparison's too",
        "https://github.com/apache/tvm/pull/20286",
    ),
    Fault(
        "fold-symbolic-shape-tensor",
        "fold_constants.is_static",
        _reads_nothing_or_is_static,
        "FoldConstants",
        "a tensor made from a symbolic shape, here by `full`, is evaluated as a constant",
        "https://github.com/apache/tvm/issues/20260",
    ),
]
