"""Random legal pass orders, options and schedules for the mini compiler."""

from dataclasses import replace

from fuzzir.case import Case, OptionValue
from fuzzir.generate.draw import Draw
from fuzzir_compiler import ScheduleStep, ir
from fuzzir_compiler.pipeline import DEFAULT_PASSES, GRADIENT, LEGALIZE, PLAN_MEMORY, completed
from fuzzir_compiler.schedule.steps import PRIMITIVES
from fuzzir_oracles.reference.defaults import DEFAULTS

# A level above 0 costs about ten cases at level 0, and mostly tests LLVM.
_LLVM_LEVELS = {1: 1, 2: 2, 3: 1}
_RECIPES = (
    "split vectorize",
    "split vectorize",
    "fuse split vectorize",
    "fuse split",
    "split unroll",
    "split rfactor",
    "split rfactor vectorize",
    "split split reorder",
    "split compute_at",
)
# Each has guards of its own, which only some blocks put to the test.
_ON_EVERY_BLOCK = "compute_at", "inline", "compute_at", "rfactor", "reorder", "fuse", "vectorize"
# One below a number that many counts divide is the last, however many loops there are.
_LAST = 59


def with_settings(draw: Draw, case: Case) -> Case:
    # Kernels are optimised one by one, so small modules show as much for less.
    size = max(len(case.module.operators()), 1)
    is_optimised = draw.chance(min(0.05, 0.1 / size))
    level = draw.weighted(_LLVM_LEVELS) if is_optimised else 0
    options: dict[str, OptionValue] = {"llvm_opt": level}
    if draw.chance(0.15):
        options["llvm_cpu"] = "generic"
    # So too with the text, which is read back after every pass.
    if draw.chance(0.05 / size):
        options["round_trip"] = True
    if draw.chance(0.15):
        options["max_group_size"] = draw.integer(2, 5)
    if draw.chance(0.4):
        options["pass_all_tuple_fields"] = True
    # Verifying after every pass costs a sixth of a case. A failing case gets it in triage.
    if draw.chance(0.75):
        options["verify_each"] = False
    schedule: tuple[ScheduleStep, ...] = ()
    # Tails and bounds are hardest where kernels are irregular, or sizes unknown.
    is_hard = case.module.kernels or ir.size_variables(*case.module.main.param_types)
    if draw.chance(0.3 if is_hard else 0.12):
        schedule = draw_schedule(draw) if draw.chance(0.5) else _draw_recipe(draw)
    passes = _draw_passes(draw, case.module)
    module = _respelled(draw, case.module, 0.5)
    return replace(case, module=module, passes=passes, schedule=schedule).with_options(options)


def _respelled(draw: Draw, module: ir.Module, default_share: float) -> ir.Module:
    """The same program. The generator puts a callee before its callers, and people may not."""
    if module.functions[1:] and draw.chance(0.5):
        module = replace(module, functions=tuple(draw.shuffled(module.functions)))
    return _without_defaults(module) if draw.chance(default_share) else module


def _without_defaults(module: ir.Module) -> ir.Module:
    """The compiler must then supply what the reference takes them to be."""

    def shortened(binding: ir.Binding) -> ir.Binding:
        if not isinstance(call := binding.value, ir.OpCall) or not call.attrs:
            return binding
        # By their text, since Python takes 0 and -0.0 to be equal.
        defaults = DEFAULTS[call.op]
        attrs = tuple(
            [(k, v) for k, v in call.attrs if k not in defaults or repr(v) != repr(defaults[k])]
        )
        value = ir.OpCall(call.op, call.args, attrs, call.keywords)
        return ir.Binding(binding.name, binding.type, value)

    functions = [function.around(map(shortened, function.body)) for function in module.functions]
    return ir.Module(tuple(functions), module.kernels)


def with_drill_settings(
    draw: Draw, case: Case, schedule_share: float = 0.1, recipe_share: float = 0.25
) -> Case:
    """A small case can afford more checks. It mostly has all the passes, so that its own is on."""
    schedule: tuple[ScheduleStep, ...] = ()
    if draw.chance(schedule_share):
        schedule = _draw_recipe(draw) if draw.chance(recipe_share) else _draw_dense_schedule(draw)
    level = draw.weighted(_LLVM_LEVELS) if draw.chance(0.01) else 0
    options: dict[str, OptionValue] = {"llvm_opt": level}
    if draw.chance(0.14 if len(case.module.operators()) < 4 else 0.02):
        options["round_trip"] = True
    if draw.chance(0.5):
        options["verify_each"] = False
    if draw.chance(0.3):
        options["pass_all_tuple_fields"] = True
    if draw.chance(0.1):
        options["llvm_cpu"] = "generic"
    passes = _draw_passes(draw, case.module) if draw.chance(0.3) else None
    module = _respelled(draw, case.module, 0.4)
    return replace(case, module=module, passes=passes, schedule=schedule).with_options(options)


def _draw_dense_schedule(draw: Draw) -> tuple[ScheduleStep, ...]:
    """What moves whole blocks comes first, since a split leaves it few legal places."""
    blocks = draw.shuffled(range(3))
    steps = (
        _draw_step(draw, primitive, block, draw.integer(0, 5))
        for primitive in draw.some(_ON_EVERY_BLOCK, 0.4)
        for block in blocks[: draw.integer(2, 3)]
    )
    return (*steps, *draw_schedule(draw, 3)) if draw.chance(0.5) else tuple(steps)


def draw_fold_schedule(draw: Draw) -> tuple[ScheduleStep, ...]:
    """For every second block, since a block that starts the result comes before each fold."""
    steps = []
    for block in (5, 3, 1):
        # A spatial loop moves, and then the order of the terms changes.
        steps.append(ScheduleStep("reorder", block, draw.integer(0, 4)))
        steps.append(ScheduleStep(draw.choice(("reorder", "reorder", "rfactor")), block, _LAST))
    return tuple(steps)


def draw_schedule(draw: Draw, most_steps: int = 6) -> tuple[ScheduleStep, ...]:
    """Steps mostly stay near one block, so that each builds on the one before."""
    steps: list[ScheduleStep] = []
    block = 0
    for _ in range(draw.integer(1, most_steps)):
        block = draw.integer(0, 23) if not steps or draw.chance(0.3) else block
        primitive = draw.choice(("split", "vectorize", *PRIMITIVES))
        steps.append(_draw_step(draw, primitive, block, draw.integer(0, 5)))
    return tuple(steps)


def _draw_recipe(draw: Draw) -> tuple[ScheduleStep, ...]:
    """The same few steps for several blocks in a row, as an automatic scheduler takes them."""
    recipe, first, loop = draw.choice(_RECIPES), draw.integer(0, 11), draw.choice((-1, -1, 0, 1))
    return tuple(
        _draw_step(draw, primitive, block, loop if primitive in ("split", "fuse") else -1)
        for block in range(first, first + draw.integer(1, 4))
        for primitive in recipe.split()
    )


def _draw_step(draw: Draw, primitive: str, block: int, loop: int) -> ScheduleStep:
    factor = draw.choice((2, 3, 4, 4, 5, 6, 8)) if primitive in ("split", "reorder") else 1
    return ScheduleStep(primitive, block, loop % (_LAST + 1), factor)


def _draw_passes(draw: Draw, module: ir.Module) -> tuple[str, ...] | None:
    if not draw.chance(0.5):
        return None
    movable = [name for name in DEFAULT_PASSES if name not in (GRADIENT, PLAN_MEMORY)]
    passes = draw.shuffled(draw.some(movable, 0.6)) if draw.chance(0.3) else list(movable)
    for _ in range(draw.integer(1, 6)):
        if passes and draw.chance(0.7):
            del passes[draw.integer(0, len(passes) - 1)]
        else:
            passes.insert(draw.integer(0, len(passes)), draw.choice(movable))
    if LEGALIZE not in passes:
        passes.insert(draw.integer(0, len(passes)), LEGALIZE)
    return completed(module, passes + [PLAN_MEMORY] * draw.chance(0.6))
