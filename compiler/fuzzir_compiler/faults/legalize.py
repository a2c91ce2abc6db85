"""Faults in the lowering of operators."""

import functools
from collections.abc import Callable, Sequence

from fuzzir_compiler import ir
from fuzzir_compiler.faults.fault import Fault, tvm_commit
from fuzzir_compiler.legalize import network, reduction
from fuzzir_compiler.legalize.elementwise import map_formula
from fuzzir_compiler.legalize.reduction import Rows, narrowed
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


def _rows_of_rank_one_at_least(shape: ir.Shape, axes: Sequence[int]) -> Rows:
    rows = Rows(shape, axes)
    rows.shape = rows.shape or (1,)
    return rows


def _squares_in_float16(dag: Dag, x: ir.Buffer, rows: Rows) -> ir.Buffer:
    def square(p: ir.Shape) -> ir.Expr:
        value = widened(x[p]) if x.dtype == "bfloat16" else x[p]
        return value * value

    squares = rows.reduce(dag, "squares", "add", square)
    return narrowed(dag, squares, widened(ir.literal(0, x.dtype)).dtype)


FAULTS = [
    Fault(
        "layernorm-one-pass-variance",
        "legalize.layer_norm",
        functools.partial(network.layer_norm, moments=_one_pass_moments),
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
    Fault(
        "rmsnorm-fp16-accumulate",
        "rms_norm.sum_of_squares",
        _squares_in_float16,
        "LegalizeOps",
        "rms_norm squares and sums float16 without widening it to float32",
        tvm_commit("42de91ff458eac951c3a8ac7020ca246e0442563"),
    ),
    Fault(
        "layernorm-all-axes-reduced",
        "layer_norm.rows",
        _rows_of_rank_one_at_least,
        "LegalizeOps",
        "layer_norm's statistics have rank 1 at least, but get no index when every axis is reduced",
        tvm_commit("b5d352fb6c40c48732e84c2d91ca1608021e438f"),
    ),
    Fault(
        "isnan-has-no-lowering",
        "elementwise.float_class",
        lambda name: None,
        "LegalizeOps",
        "isnan, isinf and isfinite are accepted, and nothing lowers them",
        tvm_commit("bfa07828a6ee0faa427dc1e3199d793016fb8910"),
    ),
    Fault(
        "remainder-takes-dividend-sign",
        "legalize.floor_mod",
        functools.partial(map_formula, "floor_mod", functools.partial(ir.prim, "trunc_mod")),
        "LegalizeOps",
        "floor_mod is lowered to the machine's remainder, which takes the dividend's sign",
        "https://github.com/llvm/torch-mlir/pull/3581",
    ),
    Fault(
        "bool-product-uses-multiply",
        "legalize.all",
        reduction.RULES["prod"],
        "LegalizeOps",
        "the product of bools, which here is `all`, uses a multiply, and bool has none",
        tvm_commit("4b93f2060f1c11786ed3e257bbccc617b8a20b3b"),
    ),
]
