"""The errors that reach the user as one line."""

_HEAD, _TAIL = 800, 200


def printable(line: str) -> str:
    """File names and compilers' messages must not break the line or drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)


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
