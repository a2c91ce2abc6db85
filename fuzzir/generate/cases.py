"""A whole case: a module, now and then broken on purpose, with inputs and settings."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from fuzzir.case import Case, Input
from fuzzir.errors import UsageError
from fuzzir.generate.capabilities import EVERYTHING, Capabilities
from fuzzir.generate.draw import Draw, SeededDraw
from fuzzir.generate.drills import draw_drill
from fuzzir.generate.graph import DisputedError
from fuzzir.generate.limits import draw_limit
from fuzzir.generate.margins import draw_margin
from fuzzir.generate.modules import draw_module
from fuzzir.generate.mutations import break_case
from fuzzir.generate.near_misses import draw_near_miss
from fuzzir.generate.settings import with_drill_settings
from fuzzir.generate.values import VALUE_CLASSES, draw_tensors
from fuzzir_compiler import ir
from fuzzir_oracles.bounded import leaves
from fuzzir_oracles.contract import STRICT
from fuzzir_oracles.errors import NoResultError
from fuzzir_oracles.judge import Expectation, expect
from fuzzir_oracles.reference.graph import Reference

BROKEN_SHARE = 0.055
_KINDS = {"near miss": 17, "margin": 5, "limit": 2, "drill": 62, "module": 14}
_EMPTY_KEPT = 0.35
# Another set of inputs costs a fraction of a case, since it is compiled already.
_HARD_SHARE = 0.5
_HARD_CLASSES = "flat", "flat", "huge", "huge", "tiny", "edges", "offset", "nan", "infinities"
MAX_OPS = 2000


def generate_case(seed: int, *, ops: int | None = None) -> Case:
    """The same seed gives the same case. `ops` counts operators and kernel calls."""
    return draw_case(SeededDraw(seed), ops=ops)[0]


def draw_case(
    draw: Draw,
    *,
    ops: int | None = None,
    broken_share: float = BROKEN_SHARE,
    capabilities: Capabilities = EVERYTHING,
) -> tuple[Case, Expectation]:
    """The expectation, under the strict contract, comes free: generation has worked it out."""
    if ops is not None and not 1 <= ops <= MAX_OPS:
        raise UsageError(f"a module may have from 1 to {MAX_OPS} operators, not {ops}")
    try:
        return _draw_case(draw, ops, broken_share, capabilities)
    except DisputedError as dispute:
        # The mistake is the mini compiler's, and any other target would take the blame for it.
        if "invalid" not in capabilities.features:
            raise
        return dispute.case, expect(dispute.case.module, dispute.case.arrays())


def _draw_case(
    draw: Draw, ops: int | None, broken_share: float, capabilities: Capabilities
) -> tuple[Case, Expectation]:
    is_checked, has_drills = "invalid" in capabilities.features, "drills" in capabilities.features
    kind = draw.evenly(_KINDS) if is_checked and ops is None else "module"
    if kind == "near miss" and (
        near_miss := _mostly_full(draw, draw_near_miss(draw, capabilities))
    ):
        settings = with_drill_settings if has_drills else capabilities.with_settings
        return settings(draw, near_miss[0]), near_miss[1]
    if kind == "margin" and (margin := draw_margin(draw, capabilities)):
        return margin
    if kind == "limit" and has_drills and (limit := draw_limit(draw, capabilities)):
        return limit
    if (
        kind == "drill"
        and has_drills
        and (drill := _mostly_full(draw, draw_drill(draw, capabilities)))
    ):
        return _with_hard_values(draw, *drill) if draw.chance(_HARD_SHARE) else drill
    case, results = draw_module(draw, ops, capabilities)
    case = capabilities.with_settings(draw, case)
    for _ in range(capabilities.more_input_sets):
        tensors = other_values(draw, draw.choice(case.inputs))
        # Unlike the first ones, these were not chosen to keep the program defined.
        with contextlib.suppress(NoResultError):
            results = [*results, Reference(case.module)(*(x.array() for x in tensors))]
            case = replace(case, inputs=(*case.inputs, tensors))
    # There are more ways to break a kernel, and they do more harm.
    share = broken_share * (3 if case.module.kernels else 1)
    breaks = is_checked and draw.chance(share)
    broken = break_case(draw, case) if breaks else None
    return broken or (case, Expectation(tuple(map(tuple, case.arrays())), tuple(results), STRICT))


def _mostly_full(
    draw: Draw, drawn: tuple[Case, Expectation] | None
) -> tuple[Case, Expectation] | None:
    """Small cases often return only empty tensors, which can show a crash but no wrong value."""
    tensors = list(leaves(drawn[1].results)) if drawn else []
    is_empty = tensors and not any(tensor.lo.size for tensor in tensors)
    return None if is_empty and not draw.chance(_EMPTY_KEPT) else drawn


def _with_hard_values(draw: Draw, case: Case, expectation: Expectation) -> tuple[Case, Expectation]:
    """With one more set of inputs, each at some extreme, if the result is defined for them."""
    if expectation.problem or case.expect == "refuse" or not case.inputs[0]:
        return case, expectation
    tensors = tuple(
        x
        if x.dtype in ("int32", "int64") and draw.chance(0.3)
        else draw_tensors(draw, draw.choice(_HARD_CLASSES), x.dtype, [x.shape])[0]
        for x in case.inputs[0]
    )
    arrays = tuple(x.array() for x in tensors)
    try:
        result = Reference(case.module)(*arrays)
    except NoResultError:
        return case, expectation
    inputs, results = (*expectation.inputs, arrays), (*expectation.results, result)
    return replace(case, inputs=(*case.inputs, tensors)), Expectation(inputs, results, STRICT)


def other_values(draw: Draw, tensors: Sequence[Input]) -> tuple[Input, ...]:
    """Of the same shapes, and mostly of one class. Some stay, such as indices and divisors."""
    classes = list(VALUE_CLASSES)
    shared = draw.choice(classes)

    def other(x: Input) -> Input:
        if draw.chance(0.2 if ir.is_float(x.dtype) else 0.4):
            return x
        value_class = draw.choice(classes) if draw.chance(0.3) else shared
        return draw_tensors(draw, value_class, x.dtype, [x.shape])[0]

    return tuple(map(other, tensors))
