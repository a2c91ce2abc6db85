"""Holds the verifier's second look, which skips what is unchanged, against a whole one.

`verify_each` rests on it, so a shortcut too many would hide a pass's mistake.
"""

import itertools
import zlib

from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.walks import edited
from fuzzir_compiler import ir
from fuzzir_oracles.outcome import Failure, Kind

_EDITS = 6


def check_shortcuts(
    module: ir.Module, stage: str, lowered: ir.Module | None = None
) -> Failure | None:
    """What is drawn depends on the module's text alone."""
    draw = SeededDraw(zlib.crc32(ir.format_module(module).encode()))
    module = draw.choice((module, lowered or module))
    for each in itertools.islice(edited(draw, module), _EDITS):
        if not _problem(each, since=module) and (problem := _problem(each)):
            message = f"an invalid edit of a verified module is accepted\n{problem}"
            # A pass that left the module invalid is for `verify_each` to name.
            return None if _problem(module) else Failure(Kind.INVALID_ACCEPTED, message, stage)
    return None


def _problem(module: ir.Module, since: ir.Module | None = None) -> str:
    try:
        ir.verify(module, since=since)
    except ir.DiagnosticError as error:
        return str(error)
    return ""
