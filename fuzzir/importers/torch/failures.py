"""Keeps torch quiet, and makes one line of what it raises."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator

from fuzzir.errors import UsageError

_LONGEST_CAUSE = 300


@contextlib.contextmanager
def one_line(place: str) -> Iterator[None]:
    """For calls into torch, which logs, warns and prints whole graphs on its way to an error."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{place}: {_cause(error)}") from error
    finally:
        logging.disable(level)


def _cause(error: Exception) -> str:
    first, *rest = str(error).strip().splitlines() or [""]
    # Of violated constraints, the first line is only the heading.
    details = [line.strip(" -") for line in rest if line.startswith("  - ")]
    text = " ".join([first.partition(" For more information")[0], *details[:1]])
    return f"{type(error).__name__}: {text[:_LONGEST_CAUSE]}".removesuffix(": ")
