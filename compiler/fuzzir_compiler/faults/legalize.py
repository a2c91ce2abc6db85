"""Faults in the lowering of operators."""

import functools
from collections.abc import Callable, Sequence

from fuzzir_compiler import ir
from fuzzir_compiler.faults.fault import Fault
from fuzzir_compiler.legalize.network import layer_norm
from fuzzir_compiler.legalize.reduction import Rows
from fuzzir_compiler.legalize.te import Dag, widened


def _one_pass_moments(
    dag: Dag, x: ir.Buffer, rows: Rows
) -> tuple[ir.Buffer, Callable[[ir.Shape], ir.Expr]]:
    def update(sums: Sequence[ir.Expr], i: ir.Shape, k: ir.Shape) -> Sequence[ir.Expr]:
        value = widened(x[rows.point(i, k)])
        return sums[0] + value, sums[1] + value * value

    zero = ir.literal(0, widened(ir.literal(0, x.dtype)).dtype)
    total, squares = dag.fold(("total", "squares"), rows.shape, rows.over, (zero, zero), update)
    mean = dag.compute("mean", rows.shape, lambda i: rows.average(total, i))
    return mean, lambda i: rows.average(squares, i) - mean[i] * mean[i]


FAULTS = [
    Fault(
        "layernorm-one-pass-variance",
        "legalize.layer_norm",
        functools.partial(layer_norm, moments=_one_pass_moments),
        "LegalizeOps",
        "layer_norm takes the variance as E[x^2] - E[x]^2, which cancels on large, close values",
        "https://github.com/apache/tvm/issues/19592",
    ),
    Fault(
        "layernorm-has-no-lowering",
        "legalize.layer_norm",
        lambda *operands, **attributes: None,
        "LegalizeOps",
        "layer_norm is accepted, and nothing lowers it",
        "the npcomp project, now torch-mlir",
    ),
]
