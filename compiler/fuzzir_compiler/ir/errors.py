"""The ways in which the IR refuses its input."""

from collections.abc import Sequence


class DiagnosticError(Exception):
    """The module is invalid. Each problem names its place and its cause."""

    def __init__(self, problems: str | Sequence[str]) -> None:
        self.problems = (problems,) if isinstance(problems, str) else tuple(problems)
        super().__init__("; ".join(self.problems))


class ParseError(Exception):
    """The text is not in the text form. Lines and columns count from 1."""

    def __init__(self, cause: str, line: int = 1, column: int = 1) -> None:
        self.cause, self.line, self.column = cause, line, column
        super().__init__(f"{line}:{column}: {cause}")
