"""Random legal pass orders and options for the mini compiler."""

from dataclasses import replace

from fuzzir.case import Case, OptionValue
from fuzzir.generate.draw import Draw
from fuzzir_compiler.pipeline import DEFAULT_PASSES, LEGALIZE, PASSES

# A level above 0 costs about ten cases at level 0, and mostly tests LLVM.
_LLVM_LEVELS = {0: 90, 1: 3, 2: 5, 3: 2}


def with_settings(draw: Draw, case: Case) -> Case:
    options: dict[str, OptionValue] = {"llvm_opt": draw.weighted(_LLVM_LEVELS)}
    if draw.chance(0.15):
        options["llvm_cpu"] = "generic"
    if draw.chance(0.04):
        options["round_trip"] = True
    if draw.chance(0.15):
        options["max_group_size"] = draw.integer(2, 5)
    if draw.chance(0.4):
        options["pass_all_tuple_fields"] = True
    return replace(case, passes=_draw_passes(draw)).with_options(options)


def _draw_passes(draw: Draw) -> tuple[str, ...] | None:
    if not draw.chance(0.5):
        return None
    passes = list(DEFAULT_PASSES)
    if draw.chance(0.3):
        passes = draw.shuffled(draw.some(passes, 0.7))
    for _ in range(draw.integer(1, 3)):
        if passes and draw.chance(0.5):
            del passes[draw.integer(0, len(passes) - 1)]
        else:
            passes.insert(draw.integer(0, len(passes)), draw.choice(list(PASSES)))
    if LEGALIZE not in passes:
        passes.insert(draw.integer(0, len(passes)), LEGALIZE)
    return tuple(passes)
