"""Faults in the rewrites of matmuls and transposes."""

import functools
import operator

from fuzzir_compiler import ir
from fuzzir_compiler.faults.fault import Fault
from fuzzir_compiler.graph.rewrite_transposes import reassociate


def _transpose_of_rank_2(rank: int) -> list[int]:
    if rank != 2:
        raise AssertionError(f"an operand of the inner matmul has rank {rank}, not 2")
    return [1, 0]


def _width_as_constant(matrix: ir.TensorType) -> int:
    return operator.index(matrix.shape[1])  # type: ignore[arg-type]


FAULTS = [
    Fault(
        "matmul-reorder-assumes-rank-2",
        "transposes.reassociate",
        functools.partial(reassociate, transpose=_transpose_of_rank_2),
        "RewriteTransposes",
        "reassociating x @ (b @ c)' asserts that b and c have rank 2",
        "https://github.com/apache/tvm/commit/dda158ca1056cd5b8a0b5ff5b550faade0daf6f7",
    ),
    Fault(
        "parallel-matmul-symbolic-width",
        "parallel_matmuls.width",
        _width_as_constant,
        "CombineParallelMatmuls",
        "the width of each sibling's matrix is read as a constant; a symbolic one raises here, "
        "where C++ dereferenced null",
        "https://github.com/apache/tvm/commit/89cc09c62103d74dce02e03754261b1e205cadab",
    ),
]
