"""The liberties that torch-mlir and IREE take with floats."""

from fuzzir_oracles.contract import Contract

_MATH_TESTS = "iree, tests/e2e/math/math_ops_llvm-cpu.json"
_CODEGEN = "iree, compiler/src/iree/compiler/Codegen/Common"
_APPROXIMATED = """sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf gelu softplus
log_add_exp"""
# These formulas are worked out in the operand's own dtype. bfloat16 has three bits fewer.
_IN_FLOAT16 = {
    "asinh": 5e-2,
    **dict.fromkeys(("acos", "power"), 1e-2),
    **dict.fromkeys(("asin", "acosh", "atanh", "sinh", "cosh", "tan"), 1e-3),
}
_TOLERANCES = {
    *((name, "float16", tolerance) for name, tolerance in _IN_FLOAT16.items()),
    *((name, "bfloat16", 8 * tolerance) for name, tolerance in _IN_FLOAT16.items()),
    ("power", "float32", 2e-5),
    ("power", "float64", 3e-13),
}

CONTRACT = Contract(
    function_ulps=84,
    half_formula_ulps=1.5,
    signed_zeros=False,
    approximated=frozenset(_APPROXIMATED.split()),
    tolerances=frozenset(_TOLERANCES),
    subnormals=False,
    excess_precision=True,
    fused_multiply_add=True,
    sources={
        "function_ulps": f"{_MATH_TESTS}: sin and asinh pass within 1e-5, which is 84 ulps",
        "half_formula_ulps": "torch-mlir, lib/Dialect/Torch/Transforms/DecomposeComplexOps.cpp:"
        " each step of a decomposition has the operand's dtype, and so rounds to 16 bits",
        "signed_zeros": f"{_MATH_TESTS}: results are compared by their distance alone",
        "approximated": f"{_CODEGEN}/MathTransform.cpp: polynomials and textbook formulas take"
        f" the place of these functions; {_MATH_TESTS} gives each an absolute tolerance",
        "tolerances": f"{_MATH_TESTS} states those of float16; llvm-project, mlir/lib/Dialect/"
        "Math/Transforms/ExpandOps.cpp: a power is exp(y log x), which loses |y log x| ulps",
        "subnormals": "iree, runtime/src/iree/hal/local/inline_command_buffer.c: each dispatch"
        " runs with subnormals flushed to zero",
        "excess_precision": f"{_CODEGEN}/ConvertBf16ArithToF32.cpp: bfloat16 arithmetic is done"
        " in float32; iree-compile --help: intermediate roundings are skipped by default",
        "fused_multiply_add": f"{_CODEGEN}/AddFastMathFlags.cpp: every product and sum gets"
        " LLVM's contract flag",
    },
)
