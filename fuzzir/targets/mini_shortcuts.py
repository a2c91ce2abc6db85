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


def check_shortcuts(module: ir.Module, stage: str) -> Failure | None:
    """For a valid module. What is drawn depends on its text alone."""
    draw = SeededDraw(zlib.crc32(ir.format_module(module).encode()))
    for each in itertools.islice(edited(draw, module), _EDITS):
        if not _problem(each, since=module) and (problem := _problem(each)):
            message = f"an invalid edit of a verified module is accepted\n{problem}"
            return Failure(Kind.INVALID_ACCEPTED, message, stage)
    return None


def _problem(module: ir.Module, since: ir.Module | None = None) -> str:
    try:
        ir.verify(module, since=since)
    except ir.DiagnosticError as error:
        return str(error)
    return ""
