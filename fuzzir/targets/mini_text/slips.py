"""Mistakes that leave the text valid Python, so that each gets as far as the module's reader."""

import ast
from collections.abc import Iterator
from typing import Any

from fuzzir.generate.draw import Draw

# It is in no module, so one that parses must have it somewhere.
WORD = "Q"
_SIGNS: dict[type, tuple[type, ...]] = {
    ast.operator: (ast.Pow, ast.MatMult, ast.BitOr, ast.LShift, ast.Div, ast.Mod),
    ast.cmpop: (ast.Is, ast.In, ast.Eq, ast.GtE),
    ast.unaryop: (ast.Not, ast.Invert, ast.UAdd),
}
# `_` stands for the expression that was there.
_EXPRESSIONS = (
    *("Q", "None", "1", "1 + 1", "-Q", "()", "'?'", "Q()", "Q[0]", "Q.Q.Q", "R.Q"),
    *("T.Q", "T.Q(_)", "R.Q(_)", "_ % 0", "_ // 0"),
    *("Q", "Q", "(_, Q)", "_.Q", "_[Q]", "_(Q)", "_ @ Q", "_ < Q < 1", "not _", "_ if Q else _"),
)
_ADDED = {
    "args": "Q",
    "elts": "Q",
    "targets": "Q",
    "decorator_list": "Q",
    "body": "Q = Q",
    "orelse": "Q[0] = Q",
}


def slips(draw: Draw, text: str) -> Iterator[str]:
    """Endless copies of a definition, each with one node changed. Rare kinds get an equal share."""
    (tree,) = ast.parse(text).body
    places: dict[tuple[object, ...], list[tuple[ast.AST, str]]] = {}
    for node in ast.walk(tree):
        maker = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        for name, value in ast.iter_fields(node):
            is_list = isinstance(value, list) and name in (*_ADDED, "keywords", "ops", "items")
            if is_list or _is_node(value) or name == "returns":
                places.setdefault((type(node), maker, name), []).append((node, name))
    kinds = list(places.values())
    while True:
        node, name = draw.choice(draw.choice(kinds))
        old = getattr(node, name)
        setattr(node, name, _changed(draw, node, name, old))
        try:
            yield ast.unparse(tree)
        finally:
            setattr(node, name, old)


def _is_node(value: object) -> bool:
    return isinstance(value, (ast.expr, *_SIGNS))


def _changed(draw: Draw, node: ast.AST, name: str, old: Any) -> Any:
    if not isinstance(old, list):
        return _other(draw, old)
    if isinstance(node, ast.Call) and name == "args" and not node.keywords and draw.chance(0.1):
        return []
    if not old or draw.chance(0.3):
        return [*old, _added(node, name)]
    at = draw.integer(0, len(old) - 1)
    ways = [[], [old[at]] * 2]
    if _is_node(old[at]):
        ways += [[_other(draw, old[at])]] * 2
    # Python's own printer needs one of these.
    is_needed = len(old) == 1 and name in ("body", "items", "targets", "ops")
    return [*old[:at], *draw.choice(ways[is_needed:]), *old[at + 1 :]]


def _added(node: ast.AST, name: str) -> ast.AST:
    word = ast.Name(WORD)
    if name == "keywords":
        return ast.keyword(WORD, word)
    if name == "items":
        return ast.withitem(word)
    if name == "ops":
        return ast.Lt()
    if isinstance(node, ast.arguments):
        return ast.arg(WORD)
    (added,) = ast.parse(_ADDED[name]).body
    return added.value if isinstance(added, ast.Expr) else added


def _other(draw: Draw, old: ast.AST | None) -> ast.AST:
    for kind, others in _SIGNS.items():
        if isinstance(old, kind):
            sign: ast.AST = draw.choice(others)()
            return sign
    there = f"({ast.unparse(old)})" if old else WORD
    return ast.parse(draw.choice(_EXPRESSIONS).replace("_", there), mode="eval").body
