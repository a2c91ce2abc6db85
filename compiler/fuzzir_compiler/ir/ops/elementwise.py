"""Signatures of the elementwise operators. All of them broadcast."""

from fuzzir_compiler.ir.dtypes import DTYPES, FLOATS, INTEGERS, NUMBERS
from fuzzir_compiler.ir.kernel import COMPARISONS
from fuzzir_compiler.ir.ops.signature import DTYPE, Operator, broadcast_shapes
from fuzzir_compiler.ir.types import TensorType

_UNARY, _BINARY, _BOOL = ("x",), ("x", "y"), ("bool",)


def _map(*operands: TensorType) -> TensorType:
    return TensorType(broadcast_shapes(*(x.shape for x in operands)), operands[-1].dtype)


def _predicate(*operands: TensorType) -> TensorType:
    return TensorType(_map(*operands).shape, "bool")


def _cast(x: TensorType, *, dtype: str) -> TensorType:
    return TensorType(x.shape, dtype)


OPERATORS = [
    *(
        Operator(name, "elementwise", operands, dtypes, infer)
        for names, operands, dtypes, infer in [
            (("negative", "abs", "square", "relu"), _UNARY, NUMBERS, _map),
            (("exp", "log", "sqrt", "rsqrt", "tanh", "sigmoid"), _UNARY, FLOATS, _map),
            (("sin", "cos", "floor", "ceil", "round"), _UNARY, FLOATS, _map),
            (("isnan",), _UNARY, FLOATS, _predicate),
            (("add", "subtract", "multiply", "maximum", "minimum"), _BINARY, NUMBERS, _map),
            (("divide",), _BINARY, FLOATS, _map),
            (("floor_divide", "floor_mod"), _BINARY, INTEGERS, _map),
            (COMPARISONS, _BINARY, DTYPES, _predicate),
            (("logical_not",), _UNARY, _BOOL, _map),
            (("logical_and", "logical_or", "logical_xor"), _BINARY, _BOOL, _map),
        ]
        for name in names
    ),
    Operator(
        "where",
        "elementwise",
        ("condition", *_BINARY),
        DTYPES,
        _map,
        operand_dtypes={"condition": _BOOL},
    ),
    Operator("cast", "elementwise", _UNARY, DTYPES, _cast, {"dtype": DTYPE}),
]
