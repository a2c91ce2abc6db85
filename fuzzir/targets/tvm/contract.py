"""The freedoms that TVM's CPU build takes with floating point."""

from fuzzir_oracles.contract import Contract

_BY_COMPARISON = "maximum minimum relu clip sign max min argmax argmin max_pool1d max_pool2d"

CONTRACT = Contract(
    half_accumulator="own",
    signed_zeros=False,
    approximated=frozenset({"tanh", "atanh", "softplus", "log_add_exp"}),
    excess_precision=True,
    fused_multiply_add=True,
    reassociation=True,
    wrapping=False,
    loses_nan=frozenset([*_BY_COMPARISON.split(), "subtract", "multiply", "divide"]),
    equal_nans=True,
    empty_windows=False,
    sources={
        "half_accumulator": "python/tvm/relax/transform/legalize_ops/{linear_algebra,statistical}"
        ".py: sums run in the operands' dtype unless out_dtype asks for another",
        "signed_zeros": "src/arith/const_fold.h: x + 0.0 folds to x, and x * 0.0 to 0.0",
        "approximated": "src/target/llvm/intrin_rule_llvm.cc builds tanh from exp and atanh from "
        "two logs; relax.nn.softplus and relax.log_add_exp are documented as the log of a sum",
        "excess_precision": "src/tirx/transform/unsupported_dtype_legalize.cc: bfloat16 is worked "
        "out in float32, and a kernel's own buffers are kept in float32",
        "fused_multiply_add": "src/tirx/transform/lower_intrin.cc: a * b + c becomes fma",
        "reassociation": "src/arith/rewrite_simplify.cc: (x + y) - y becomes x, for floats too",
        "wrapping": "src/target/llvm/codegen_llvm.cc: signed arithmetic of 32 bits or more is "
        "marked as never overflowing (nsw)",
        "loses_nan": "https://github.com/apache/tvm/pull/19847: the guards that kept NaN through "
        "relu, sign, clip, max and min were dropped for their cost. "
        "src/arith/rewrite_simplify.cc and const_fold.h: x - x, x * 0.0 and 0.0 / x fold to 0, "
        "since models should not meet NaN",
        "equal_nans": "https://github.com/apache/tvm/pull/17158: x == x folds to true for floats "
        "too, and src/arith/rewrite_simplify.cc notes that this drops NaN",
        "empty_windows": "include/tvm/topi/nn/pooling.h: an average divides by at least 1",
    },
)
