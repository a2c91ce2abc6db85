"""What torch-mlir and IREE do not take, and the liberties that they take with floats."""

from fuzzir.program import Step
from fuzzir_compiler import ir
from fuzzir_oracles.contract import Contract

_MATH_TESTS = "iree, tests/e2e/math/math_ops_llvm-cpu.json"
_CODEGEN = "iree, compiler/src/iree/compiler/Codegen/Common"
_APPROXIMATED = """sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf gelu softplus
log_add_exp"""

CONTRACT = Contract(
    function_ulps=84,
    half_formula_ulps=1.5,
    signed_zeros=False,
    approximated=frozenset(_APPROXIMATED.split()),
    subnormals=False,
    excess_precision=True,
    fused_multiply_add=True,
    sources={
        "function_ulps": f"{_MATH_TESTS}: sin and asinh pass within 1e-5, which is 84 ulps",
        "half_formula_ulps": "torch, _decomp/decompositions.py: the formulas that torch-mlir"
        " takes over round to 16 bits between some steps, as eager's do",
        "signed_zeros": f"{_MATH_TESTS}: results are compared by their distance alone",
        "approximated": f"{_CODEGEN}/MathTransform.cpp: polynomials and textbook formulas take"
        f" the place of these functions; {_MATH_TESTS} gives each an absolute tolerance",
        "subnormals": "iree, runtime/src/iree/hal/local/inline_command_buffer.c: each dispatch"
        " runs with subnormals flushed to zero",
        "excess_precision": f"{_CODEGEN}/ConvertBf16ArithToF32.cpp: bfloat16 arithmetic is done"
        " in float32; iree-compile --help: intermediate roundings are skipped by default",
        "fused_multiply_add": f"{_CODEGEN}/AddFastMathFlags.cpp: every product and sum gets"
        " LLVM's contract flag",
    },
)

# torch-mlir answers these with "unimplemented", or has no lowering for the operator at all.
_UNIMPLEMENTED = {
    "square": ir.INTEGERS,
    "isfinite": ir.FLOATS,
    "floor_divide": ("int8", "uint8"),
}


def supports(operator: str, dtype: str) -> bool:
    return dtype not in _UNIMPLEMENTED.get(operator, ())


def declines(step: Step) -> str:
    return ""
