"""Formulas of the kind that optimisers look for: inverses, identities, and layers spelled out.

`x` is the operand, and `y` and `z` broadcast with it. `c` and `d` are any constants.
A reduction runs along the last axis. A subexpression that recurs is computed once.
"""

import ast
from dataclasses import dataclass

from fuzzir.generate import config
from fuzzir.generate.graph import Graph, RejectedError
from fuzzir.generate.operands import beside, draw_constant, filled, fresh, mapped
from fuzzir_compiler import ir

_INVERSES = (
    "exp log, expm1 log1p, square sqrt, sin asin, cos acos, tan atan, sinh asinh, cosh acosh, "
    "tanh atanh, negative negative, bitwise_not bitwise_not, logical_not logical_not"
)
_ALGEBRA = """
x + y - y; x - y + y; x * y / y; x / y * y; x - x; x / x; x + -y; -x * -y; -(x - y)
x * y + x * z; x / y + z / y; x / y / z; x / (y / z); 1 / x * y; 1 / (1 / x); x * y + z
exp(x) * exp(y); exp(x) / exp(y); log(x) + log(y); log(1 + x); exp(x) - 1; sqrt(x * x)
1 / sqrt(x); y / sqrt(x); sqrt(x) * sqrt(x); (x ** c) ** d; x ** 2 * x; abs(x) * sign(x)
x + c + d; x * c * d; x * c + d; (x + c) * d; x / c / d; c - (d - x); x * c / d
maximum(minimum(x, c), d); minimum(relu(x), 6); maximum(x, y) + minimum(x, y); -maximum(-x, -y)
where(less(x, y), x, y); where(greater(x, 0), x, x * c); where(equal(x, x), x, c)
logical_not(less(x, y)); less(x + y, x); equal(x - y, 0); less(abs(x), c); floor(x + 0.5)
x // y * y + x % y; x // 2 // 3; x * 4 // 2; x % 6 % 3; (x * 4 + y) % 4
left_shift(right_shift(x, 2), 2); right_shift(left_shift(x, 2), 2); bitwise_and(x, -x)
sum(x * c); sum(x) + sum(x + y); max(-x); sum(x * x); mean(x + c); max(x) - min(x); sum(exp(x))
"""
_LAYERS = """
x * 0.5 * (1 + erf(x / 1.4142135623730951)); x * sigmoid(x); x * sigmoid(x * 1.702); silu(x) * y
x * 0.5 * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x ** 3))); gelu(x + y)
1 / (1 + exp(-x)); log(1 + exp(x)); x * tanh(softplus(x)); x * clip(x + 3, 0, 6) / 6
exp(x - max(x)) / sum(exp(x - max(x))); log(softmax(x)); softmax(x * c + y); log(sum(exp(x)))
(x - mean(x)) / sqrt(mean((x - mean(x)) ** 2) + 1e-5) * y + z; layer_norm(x + y)
x / sqrt(mean(x ** 2) + 1e-5) * y; x * rsqrt(mean(x * x) + 1e-5); x / sqrt(sum(x * x))
"""
_INFIX: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "floor_mod",
    ast.Pow: "power",
    ast.USub: "negative",
}

# A variable, a number, or an operator with its operands.
_Term = str | float | tuple[str, tuple["_Term", ...]]


@dataclass(frozen=True)
class _Formula:
    term: _Term
    operators: tuple[str, ...]
    dtypes: frozenset[str]


def _term(node: ast.expr) -> _Term:
    match node:
        case ast.Name(id=name):
            return name
        case ast.Constant(value=int(number) | float(number)):
            return number
        case ast.UnaryOp(op=op, operand=inner):
            return _INFIX[type(op)], (_term(inner),)
        case ast.BinOp(left=left, op=op, right=right):
            return _INFIX[type(op)], (_term(left), _term(right))
        case ast.Call(func=ast.Name(id=name), args=args):
            return name, tuple(map(_term, args))
    raise ValueError(f"{ast.unparse(node)} is not part of a formula")


def _calls(term: _Term) -> list[tuple[str, tuple[_Term, ...]]]:
    if not isinstance(term, tuple):
        return []
    return list(dict.fromkeys([*(call for each in term[1] for call in _calls(each)), term]))


def _formula(text: str) -> _Formula:
    term = _term(ast.parse(text.strip(), mode="eval").body)
    names = tuple(name for name, _ in _calls(term))
    takes = [frozenset(ir.OPERATORS[name].dtypes) for name in names]
    # Logic at the end works on what a comparison gives.
    return _Formula(term, names, takes[0].intersection(*(each for each in takes if len(each) > 1)))


def _parsed(text: str) -> list[_Formula]:
    return [_formula(each) for line in text.strip().splitlines() for each in line.split(";")]


_BINARY = [
    name
    for name, each in ir.OPERATORS.items()
    if each.family == "elementwise" and len(each.operands) == 2
]
_PAIRS = [pair.split() for pair in _INVERSES.split(",")]
_UNDONE = [_formula(f"{f}({g}(x))") for pair in _PAIRS for f, g in (pair, pair[::-1])]
_GROUPS = {
    "inverses": _UNDONE,
    "arithmetic": _parsed("x + c; c + x; x - c; c - x; x * c; c * x; x / c; c / x; x ** c; c ** x"),
    "binary": [
        _formula(f"{name}({args})") for name in _BINARY for args in ("x, c", "c, x", "x, x")
    ],
    "algebra": _parsed(_ALGEBRA),
    "algebra and layers": _parsed(_ALGEBRA + _LAYERS.lstrip()),
}


def add_formula(graph: Graph, room: int) -> None:
    """One of at most `room` operators."""
    draw = graph.draw
    dtype = draw.choice(graph.features.dtypes)
    group = _GROUPS[draw.weighted(config.Formulas.groups)]
    fitting = [f for f in group if dtype in f.dtypes and len(f.operators) <= room]
    if not fitting:
        raise RejectedError
    formula = draw.choice(fitting)
    along_rows = any(ir.OPERATORS[name].family != "elementwise" for name in formula.operators)
    share = config.Formulas.new_input_along_rows if along_rows else config.Formulas.new_input
    x = mapped(graph, [dtype], along_rows, share)
    shape = graph.tensor_type(x).shape
    names: dict[_Term, str] = {"x": x}

    def leaf(term: str | float) -> str:
        if term in ("y", "z"):
            return beside(graph, x, dtype)
        if isinstance(term, str) or draw.chance(config.Formulas.other_number):
            term = draw_constant(graph, dtype)
        sizes = [size if isinstance(size, int) else 1 for size in shape]
        is_full = draw.chance(config.Formulas.constant_has_full_shape)
        return filled(graph, term, tuple(sizes) if is_full else (), dtype)

    for name, operands in _calls(formula.term):
        for term in operands:
            if not isinstance(term, tuple) and term not in names:
                names[term] = leaf(term)
        args, attributes = [names[term] for term in operands], _along_rows(ir.OPERATORS[name])
        names[name, operands] = graph.add_operator(name, *args, **attributes)


def add_inverses(graph: Graph, dtype: str) -> None:
    """Several functions, each undone again, on values that some of them do not survive."""
    x = fresh(graph, (32,), dtype, constant=0, value_class="edges")
    for formula in graph.draw.run_of([each for each in _UNDONE if dtype in each.dtypes], 5):
        with graph.attempt():
            inner, outer = formula.operators
            graph.add_operator(outer, graph.add_operator(inner, x))


def _along_rows(operator: ir.Operator) -> dict[str, object]:
    settings = {"axes": [-1], "axis": -1, "keepdims": True}
    return {key: value for key, value in settings.items() if key in operator.attrs}
