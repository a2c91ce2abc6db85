"""Tries further settings on a module, as far as the passes go. That costs a tenth of a case.

It shows no wrong value, but most slips in a pass raise, or leave a module that does not verify.
"""

from collections.abc import Iterator
from dataclasses import replace

from fuzzir.case import Case
from fuzzir.generate.draw import Draw
from fuzzir_compiler import Options, ScheduleStep, errors, pipeline
from fuzzir_compiler.schedule.steps import PRIMITIVES

_CHECKED = Options(verify_each=True)
_AFTER_A_SCHEDULE = "SimplifyIndices", "CompactBuffers"
_Settings = tuple[tuple[str, ...], tuple[ScheduleStep, ...]]


def screened(draw: Draw, case: Case, schedules: int, orders: int) -> Case:
    """With settings on which the passes fail, if any of those tried are such."""
    for passes, schedule in _draw_settings(draw, schedules, orders):
        passes = pipeline.completed(case.module, passes)
        try:
            pipeline.run_passes(case.module, passes, _CHECKED, schedule=schedule)
        except errors.UnsupportedError:
            break
        except Exception:  # The compiler will show it.
            return replace(case, passes=passes, schedule=schedule).with_options(
                {"verify_each": True}
            )
    return case


def _draw_settings(draw: Draw, schedules: int, orders: int) -> Iterator[_Settings]:
    for first in draw.shuffled(("split", "split", *PRIMITIVES))[:schedules]:
        primitives = first, *(draw.choice(PRIMITIVES) for _ in range(draw.chance(0.3)))
        steps = tuple(
            ScheduleStep(each, draw.integer(0, 5), draw.integer(0, 5), draw.integer(1, 4))
            for each in primitives
        )
        yield (pipeline.LEGALIZE, "ApplySchedule", *_AFTER_A_SCHEDULE * draw.chance(0.3)), steps
    for _ in range(orders):
        # One pass hides another's slips by leaving it nothing to do.
        later = pipeline.DEFAULT_PASSES[draw.integer(0, len(pipeline.DEFAULT_PASSES) // 2) :]
        kept = {pipeline.LEGALIZE, *draw.some(later, 0.85)}
        yield tuple(name for name in pipeline.DEFAULT_PASSES if name in kept), ()
