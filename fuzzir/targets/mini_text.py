"""Tests the mini compiler's parser on text that a person may write and its printer never does."""

import ast
import re
import zlib

from fuzzir.generate.draw import Draw, SeededDraw
from fuzzir_compiler import ir
from fuzzir_oracles.outcome import Failure, Kind

_TYPOS, _LONGEST_WITH_TYPOS = 16, 1200
_TOKEN = re.compile(r'"[^"]*"|\w+=|[\w.]+|<=|[-+*%]')
_SIGNS, _STRAY_SIGNS = ("+", "-", "*", "%", "<="), ("**", "|", "is", "<= 0 <=", ",")
_STRAYS = ("", "0", "-1", "1.5", "True", "None", '"?"', "()", "[0]", "f()", "x, x", "z", "z=", "*z")


def check_text(module: ir.Module, stage: str) -> Failure | None:
    """Shorthand must read as what it stands for, and a typo may only raise `ParseError`."""
    text = ir.format_module(module)
    try:
        is_same = ir.parse_module(ast.unparse(_Shorthand().visit(ast.parse(text)))) == module
    except ir.ParseError as error:
        return Failure(Kind.ROUND_TRIP, f"the shorthand does not parse: {error.cause}", stage)
    if not is_same:
        return Failure(Kind.ROUND_TRIP, "the shorthand parses to a different module", stage)
    draw = SeededDraw(zlib.crc32(text.encode()))
    definitions = [each for each in text.split("\n\n\n") if len(each) < _LONGEST_WITH_TYPOS]
    for _ in range(_TYPOS if definitions else 0):
        line, garbled = _with_typo(draw, draw.choice(definitions))
        try:
            ir.parse_module(garbled)
        except ir.ParseError:
            continue
        except Exception as error:
            message = f"a typo raises {type(error).__name__}\n{line.strip()}"
            return Failure(Kind.INTERNAL_ERROR, message, stage)
    return None


def _with_typo(draw: Draw, text: str) -> tuple[str, str]:
    """The changed line, and all the text."""
    lines = text.splitlines()
    at = draw.choice([n for n, line in enumerate(lines) if _TOKEN.search(line)])
    tokens = [t for t in _TOKEN.finditer(lines[at]) if t[0] not in ("def", "for", "in", "with")]
    token = draw.choice(tokens)
    strays = _STRAY_SIGNS if token[0] in _SIGNS else _STRAYS
    new = draw.choice(strays) if draw.chance(0.8) else draw.choice(_TOKEN.findall(text))
    lines[at] = lines[at][: token.start()] + new + lines[at][token.end() :]
    return lines[at], "\n".join(lines)


def _maker(node: ast.AST) -> str:
    return ast.unparse(node.func) if isinstance(node, ast.Call) else ""


def _is_literal(node: ast.AST) -> bool:
    return _maker(node).removeprefix("T.") in ir.NUMBERS


def _bare(node: ast.expr) -> ast.expr:
    assert isinstance(node, ast.Call)
    return node.args[0]


def _beside(left: ast.expr, right: ast.expr) -> tuple[ast.expr, ast.expr]:
    """A number needs no dtype beside a load, and an integer none beside an index."""
    for number, other in ((right, left), (left, right)):
        is_index = _maker(number) == _maker(other) == "T.index"
        if (_is_literal(number) and isinstance(other, ast.Subscript)) or (
            is_index and isinstance(_bare(number), ast.Constant)
        ):
            return (left, _bare(right)) if number is right else (_bare(left), right)
    return left, right


class _Shorthand(ast.NodeTransformer):
    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self.generic_visit(node)
        node.body[:0] = ast.parse('"A docstring."; pass').body
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        node.left, node.right = _beside(node.left, node.right)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        node.left, node.comparators[0] = _beside(node.left, node.comparators[0])
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match _maker(node), node.args:
            case "T.negative", [ast.Subscript() as load]:
                return ast.UnaryOp(ast.USub(), load)
            case "T.cast", [index, _] if _maker(index) == "T.index":
                if isinstance(_bare(index), ast.Name | ast.BinOp) and "(" not in ast.unparse(
                    _bare(index)
                ):
                    node.args[0] = _bare(index)
            case "T.if_then_else", [_, then, otherwise]:
                node.args[1:] = _beside(then, otherwise)
            case "R.const", [ast.Tuple(elts=[ast.Constant(int(rows)), _]), _, ast.List() as values]:
                if items := values.elts:
                    width = len(items) // rows
                    starts = range(0, len(items), width)
                    values.elts = [ast.List(items[start : start + width]) for start in starts]
        return node

    def visit_keyword(self, node: ast.keyword) -> ast.AST:
        if node.arg != "where" or not isinstance(node.value, ast.List):
            return self.generic_visit(node)
        for number, guard in enumerate(node.value.elts):
            assert isinstance(guard, ast.Compare)
            low, high = ast.unparse(guard.left), ast.unparse(guard.comparators[0])
            forms = f"{low} < ({high}) + 1", f"{high} >= {low}", f"({high}) + 1 > {low}"
            form = forms[(len(low) + len(high)) % len(forms)]
            node.value.elts[number] = ast.parse(form, mode="eval").body
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Assign([ast.Subscript() as target], ast.BinOp(left, op, right)):
                if ast.unparse(target) == ast.unparse(left):
                    return ast.AugAssign(target, op, right)
            case ast.Assign([ast.Subscript()], value) if _is_literal(value):
                node.value = _bare(value)
        return node
