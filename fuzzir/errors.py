"""The errors that reach the user as one line, and what is made of a compiler's messages."""

import re

_HEAD, _TAIL = 800, 200

_DTYPE = r"(?:b?float|u?int|complex|bf|fp|[su]?i|[fu])\d+(?:_t|x\d+)?"
_PARTICULAR = re.compile(
    "|".join(
        (
            # Paths, from the root or to a file. "and/or" is neither.
            r"(?<![\w)\]])(?:~|\.\.?)?/[\w.+-]+(?:/[\w.+-]*)*",
            r"(?<![\w.+-])[\w.+-]+(?:/[\w.+-]+)+\.\w+",
            # Addresses and digests.
            r"\b(?:0x[\da-f]+|(?=[a-f]*\d)[\da-f]{7,}|(?=(?:[a-z]*\d){3})[a-z\d]{20,})\b",
            rf"\b(?:(?:torch|numpy|np)\.)?(?:{_DTYPE}|bool_?|half|float|double)\b",
            # Numbers, with any unit, and shapes such as 2x?xf32.
            r"(?<!\w)[-+%#]?(?:\d+(?:\.\d*)?e[-+]\d+|(?:\d|\?x)(?:[\w?]|\.\d)*|(?:nan|inf)\b)",
            # Generated names.
            r"%?\b(?:[a-z]{1,2}|arg|buf|tmp|var|val)_?\d+(?:_\d+)*\b",
        )
    ),
    re.IGNORECASE,
)
# A place in the compiler's own source, and not in a file that it generated.
_SOURCE_LINE = re.compile(r"(?<![\w./+-])(?![\w./+-]*(?:tmp|cache))[\w./+-]*/(\w+\.\w+:\d)")
_NUMBERED = re.compile(r"\b(?!(?:exp2|expm1|log2|log10|atan2|relu6)\b)(\w*[^\W\d_])[\d_]*\d\b")
# Brackets with nothing but particulars and one-letter sizes in them, or a row of particulars.
_GROUP = re.compile(r"[(\[{<](?:[\s,.?*+'\"-]|\b\w\b)*[)\]}>]|\b_(?:[\s,:.]*_)+\b")


def template(message: str) -> str:
    """What stays of a message from one case to the next, so that one error is told from another.

    Numbers, shapes, dtypes, addresses, paths and generated names each become "_":
    "conv2d: v12 is float32[2, 3]" gives "conv2d: _ is _". A numbered word, "add_3", keeps its stem,
    and a place in a source file keeps the file's name.
    """
    text = _NUMBERED.sub(r"\1", _PARTICULAR.sub("_", _SOURCE_LINE.sub(r"\1", message)))
    groups = 1
    while groups:
        text, groups = _GROUP.subn("_", text)
    return " ".join(text.split())


def printable(line: str) -> str:
    """File names and compilers' messages must not break the line or drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)


def install_hint(extra: str) -> str:
    """The command that installs one of fuzzir's extras. No registry has fuzzir itself."""
    return f"pip install '.[{extra}]'  # in fuzzir's source folder"


class UsageError(ValueError):
    """A setting or a file cannot be used as given. The commands exit with status 2."""

    def __init__(self, message: str) -> None:
        """It may quote a file, and stays one short line whatever that holds."""
        if len(message) > _HEAD + _TAIL:
            message = f"{message[: _HEAD - 5]} ... {message[-_TAIL:]}"
        super().__init__(printable(message))


class CaseError(UsageError):
    """A case is malformed. When it comes from a file, the message names the file and the place."""


class HarnessError(RuntimeError):
    """fuzzir itself failed. The commands exit with status 3."""


class UnsupportedError(Exception):
    """A target declines a program. That is its right, and no finding."""
