"""A typo may be refused, or may change the module. It may not raise anything else, nor be lost."""

import itertools
import re
from collections.abc import Iterator

from fuzzir.generate.draw import Draw
from fuzzir.targets.mini_text.slips import WORD, slips
from fuzzir.targets.mini_text.specimens import mistyped_specimens
from fuzzir_compiler import ir
from fuzzir_compiler.ir.text.parser import read_module
from fuzzir_compiler.ir.text.source import MAX_NESTING, parse_documented_source

_TYPOS, _SLIPS, _LONGEST_DEFINITION = 5, 3, 1500
_TOKEN = re.compile(r'"[^"]*"|\w+=(?!=)|[\w.]+|[<>=!]=|//|[-+*%<>/]|[)\]:]')
_KEYWORDS = "def", "for", "in", "with"
_FOR_NUMBERS = "0", "-1", "1.5", "True", "1e999", "1e39", str(2**62), str(2**64 + 1), "bits(-1)"
_FOR_WORDS = (
    *("", "None", '"?"', "()", "[0]", "...", "\0", "b'0'", "f'{Q}'"),
    *("Q", "Q()", "Q, Q", "Q=", "*Q", "Q.add", "T.Q"),
)
_FOR_SIGNS = "**", "|", "is", "in", "<= Q <=", ",", "@", "+ Q +", "< Q.Q", "- -"
_BEFORE_CLOSING = ", Q", ", Q=1", ", *Q", ", **Q", ", 0"
_BEFORE_COLON = " as Q", " -> Q", ", Q()", ": Q"
_LINES = "Q", "Q()", "Q = 1", "return Q", "else: Q", "@Q", "Q[0] **= 1", "Q: 0"


def read_as_file(text: str) -> ir.Module:
    """Files go by another way than `parse_module`, which passes over long runs of numbers."""
    return read_module(parse_documented_source(text)[0])


def check_typos(draw: Draw, text: str) -> str:
    definitions = [each for each in re.split(r"\n+(?=@)", text) if len(each) < _LONGEST_DEFINITION]
    own = _mistyped(draw, definitions, text) if definitions else ()
    for garbled in itertools.chain(own, mistyped_specimens(draw)):
        try:
            problem = _problem(garbled, draw.chance(0.5))
        except Exception as error:
            problem = f"raises {type(error).__name__}"
        if problem:
            return f"a typo {problem}\n{garbled[: 2 * _LONGEST_DEFINITION]}"
    return ""


def _mistyped(draw: Draw, definitions: list[str], text: str) -> Iterator[str]:
    for _ in range(_TYPOS):
        lines = draw.choice(definitions).splitlines()
        at = draw.choice([number for number, line in enumerate(lines) if _TOKEN.search(line)])
        lines[at] = _garbled(draw, lines[at], text)
        yield "\n".join(lines)
    yield from itertools.islice(slips(draw, draw.choice(definitions)), _SLIPS)


def _problem(garbled: str, is_file: bool) -> str:
    try:
        module = read_as_file(garbled) if is_file else ir.parse_module(garbled)
    except ir.ParseError as error:
        is_placed = 1 <= error.line <= garbled.count("\n") + 2
        return "" if is_placed else "is reported outside the text"
    printed = ir.format_module(module)
    if WORD in garbled and WORD not in printed:
        return "is passed over"
    if re.search(rf"\b[RT]\.{WORD}\(", printed):
        return "is taken for an operation"
    return "" if ir.parse_module(printed) == module else "gives what does not read back"


def _garbled(draw: Draw, line: str, text: str) -> str:
    if draw.chance(0.1):
        indent = " " * (len(line) - len(line.lstrip()))
        other = indent + draw.choice(_LINES)
        return draw.choice((f"{line}\n{other}", f"{other}\n{line}", f"{line}\n{line}", other))
    token: re.Match[str] = draw.choice(
        [each for each in _TOKEN.finditer(line) if each[0] not in _KEYWORDS]
    )
    return line[: token.start()] + _instead_of(draw, token[0], text) + line[token.end() :]


def _instead_of(draw: Draw, token: str, text: str) -> str:
    if token in ")]:":
        return draw.choice(_BEFORE_COLON if token == ":" else _BEFORE_CLOSING) + token
    if token[0] in "-+*%<>=!/":
        return draw.choice(_FOR_SIGNS)
    if draw.chance(0.04):
        link = draw.choice((f"{token} + ", f"{token} +\n", "-"))
        return f"({link * draw.choice((MAX_NESTING + 1, 4 * MAX_NESTING))}{token})"
    if draw.chance(0.2):
        return str(draw.choice(_TOKEN.findall(text)))
    return draw.choice(
        _FOR_NUMBERS if draw.chance(0.7 if token[0].isdigit() else 0.1) else _FOR_WORDS
    )
