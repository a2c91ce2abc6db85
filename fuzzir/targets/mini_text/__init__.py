"""Tests the mini compiler's front end on what a person may write, and its printer never does."""

import zlib

from fuzzir.generate.draw import SeededDraw
from fuzzir.targets.mini_text.arithmetic import check_arithmetic
from fuzzir.targets.mini_text.junk import check_junk
from fuzzir.targets.mini_text.limits import check_limit
from fuzzir.targets.mini_text.outliers import check_outliers
from fuzzir.targets.mini_text.printing import check_dag, check_edited
from fuzzir.targets.mini_text.shorthand import in_shorthand
from fuzzir.targets.mini_text.specimens import check_specimen, draw_specimen
from fuzzir.targets.mini_text.tensors import check_tensor
from fuzzir.targets.mini_text.typos import check_typos, read_as_file
from fuzzir_compiler import ir
from fuzzir_oracles.outcome import Failure, Kind


def check_text(module: ir.Module, stage: str, lowered: ir.Module | None = None) -> Failure | None:
    """For a valid module. What is drawn depends on its text alone."""
    text = ir.format_module(module)
    short = in_shorthand(text)
    draw = SeededDraw(zlib.crc32(text.encode()))
    problem = (
        _misreading(short, module)
        or check_specimen(draw)
        or check_typos(draw, draw.choice((text, text, short)))
        or check_arithmetic(draw)
        or check_junk(draw, module)
        or check_outliers(draw, draw.choice((module, lowered or module)))
        or check_tensor(draw)
        or check_limit(draw)
        or check_edited(draw, draw.choice((module, lowered or module)))
        or check_edited(draw, draw_specimen(draw))
        or next(filter(None, map(check_dag, (lowered or module).kernels[:1])), "")
    )
    return Failure(Kind.ROUND_TRIP, problem, stage) if problem else None


def _misreading(short: str, module: ir.Module) -> str:
    try:
        is_same = read_as_file(short) == module
    except ir.ParseError as error:
        return f"the shorthand does not parse: {error.cause}"
    return "" if is_same else "the shorthand parses to a different module"
