"""Words that no text could hold, put into a module as a program that builds one may."""

import dataclasses
from typing import Any

from fuzzir.generate.draw import Draw
from fuzzir.targets.mini_text.outliers import is_accepted_in_error
from fuzzir_compiler import ir

_TRIES = 3
_JUNK = "?", "class", "a b"


def check_junk(draw: Draw, module: ir.Module) -> str:
    """What the verifier accepts must read back. One word gives way to junk, wherever it stands."""
    words: dict[tuple[type, str], list[str]] = {}
    _gather(module, (ir.Module, ""), words)
    for place in draw.shuffled(list(words))[:_TRIES]:
        changed = _replaced(module, word := draw.choice(words[place]), junk := draw.choice(_JUNK))
        if is_accepted_in_error(changed):
            return f"the verifier accepts what does not read back\n{junk!r} for {word!r}"
    return ""


def _fields(node: Any) -> list[str]:
    """The spelling of a literal follows from its value."""
    return [field.name for field in dataclasses.fields(node) if field.name != "spelling"]


def _gather(node: Any, place: tuple[type, str], words: dict[tuple[type, str], list[str]]) -> None:
    if type(node) is str:
        words.setdefault(place, []).append(node)
    elif isinstance(node, tuple):
        for item in node:
            _gather(item, place, words)
    elif dataclasses.is_dataclass(node):
        for name in _fields(node):
            _gather(getattr(node, name), (type(node), name), words)


def _replaced(node: Any, word: str, junk: str) -> Any:
    if isinstance(node, tuple):
        return tuple([_replaced(item, word, junk) for item in node])
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        changes = {name: _replaced(getattr(node, name), word, junk) for name in _fields(node)}
        return dataclasses.replace(node, **changes)
    return junk if type(node) is str and node == word else node
