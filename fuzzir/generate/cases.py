"""A whole case: a module, now and then broken on purpose, with inputs and settings."""

from fuzzir.case import Case
from fuzzir.errors import UsageError
from fuzzir.generate.draw import Draw, SeededDraw
from fuzzir.generate.modules import draw_module
from fuzzir.generate.mutations import break_case
from fuzzir.generate.scope import EVERYTHING, Scope
from fuzzir_oracles.contract import STRICT
from fuzzir_oracles.judge import Expectation

BROKEN_SHARE = 0.08
MAX_OPS = 2000


def generate_case(seed: int, *, ops: int | None = None) -> Case:
    """The same seed gives the same case. `ops` counts operators and kernel calls."""
    return draw_case(SeededDraw(seed), ops=ops)[0]


def draw_case(
    draw: Draw,
    *,
    ops: int | None = None,
    broken_share: float = BROKEN_SHARE,
    scope: Scope = EVERYTHING,
) -> tuple[Case, Expectation]:
    """The expectation, under the strict contract, comes free: generation has worked it out."""
    if ops is None:
        ops = draw.integer(1, 8) + draw.integer(0, 9)
    if not 1 <= ops <= MAX_OPS:
        raise UsageError(f"a module may have from 1 to {MAX_OPS} operators, not {ops}")
    case, results = draw_module(draw, ops, scope)
    case = scope.with_settings(draw, case)
    breaks = "invalid" in scope.features and draw.chance(broken_share)
    broken = break_case(draw, case) if breaks else None
    return broken or (case, Expectation(tuple(map(tuple, case.arrays())), tuple(results), STRICT))
