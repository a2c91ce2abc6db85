"""Faults in SimplifyAlgebra."""

from fuzzir_compiler import ir
from fuzzir_compiler.faults.fault import Fault
from fuzzir_compiler.graph.rewriting import Scope
from fuzzir_compiler.graph.simplify_algebra import beside, integer_zero, undone, zeros_like


def _times_zero_of_any_dtype(scope: Scope, call: ir.OpCall) -> str | None:
    if call.op != "multiply":
        return integer_zero(scope, call)
    x = beside(scope, call, 0.0)
    return x and zeros_like(scope, x)


FAULTS = [
    Fault(
        "mul-zero-hides-nan",
        "algebra.integer_zero",
        _times_zero_of_any_dtype,
        "SimplifyAlgebra",
        "x * 0 becomes zeros for floats too, though x may be NaN or infinite",
        "https://github.com/pytorch/pytorch/pull/187580",
    ),
    Fault(
        "log-exp-cancelled",
        "algebra.involution",
        undone,
        "SimplifyAlgebra",
        "log(exp(x)) becomes x, though exp may overflow",
        "https://github.com/openxla/xla/issues/42732",
    ),
]
