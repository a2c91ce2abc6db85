"""Random legal pass orders, options and schedules for the mini compiler."""

from dataclasses import replace

from fuzzir.case import Case, OptionValue
from fuzzir.generate.draw import Draw
from fuzzir.targets.mini.config import Options, Passes, Schedules, Spelling
from fuzzir_compiler import ScheduleStep, ir
from fuzzir_compiler.pipeline import DEFAULT_PASSES, GRADIENT, LEGALIZE, PLAN_MEMORY, completed
from fuzzir_compiler.schedule.steps import PRIMITIVES
from fuzzir_oracles.reference.defaults import DEFAULTS

# Each has guards of its own, which only some blocks put to the test.
_ON_EVERY_BLOCK = "compute_at", "inline", "compute_at", "rfactor", "reorder", "fuse", "vectorize"
# One below a number that many counts divide is the last, however many loops there are.
_LAST = 59


def with_settings(draw: Draw, case: Case) -> Case:
    """The case with random options, and perhaps its own pass order and a schedule."""
    module = case.module
    passes = _draw_passes(draw, module) if draw.chance(Passes.own_order) else None
    schedule = _draw_any_schedule(draw, module)
    case = replace(case, module=_respelled(draw, module), passes=passes, schedule=schedule)
    return case.with_options(_draw_options(draw, max(len(module.operators()), 1)))


def with_fold_schedule(draw: Draw, case: Case) -> Case:
    """With steps for every second block, since a block that starts the result precedes a fold."""
    steps = []
    for block in (5, 3, 1):
        # A spatial loop moves, and then the order of the terms changes.
        steps.append(ScheduleStep("reorder", block, draw.integer(0, 4)))
        steps.append(ScheduleStep(draw.weighted(Schedules.fold_steps), block, _LAST))
    return replace(with_settings(draw, case), schedule=tuple(steps))


def _draw_options(draw: Draw, operators: int) -> dict[str, OptionValue]:
    options: dict[str, OptionValue] = {"llvm_opt": 0}
    # Kernels are optimised one by one, so small modules show as much for less.
    if draw.chance(Options.llvm_optimises / operators):
        options["llvm_opt"] = draw.weighted(Options.llvm_levels)
    # So too with the text, which is read back after every pass.
    if draw.chance(Options.round_trip / operators):
        options["round_trip"] = True
    if draw.chance(Options.generic_cpu):
        options["llvm_cpu"] = "generic"
    if draw.chance(Options.small_groups):
        options["max_group_size"] = draw.integer(2, 5)
    if draw.chance(Options.pass_all_tuple_fields):
        options["pass_all_tuple_fields"] = True
    if not draw.chance(Options.verify_each):
        options["verify_each"] = False
    return options


def _respelled(draw: Draw, module: ir.Module) -> ir.Module:
    """The same program. The generator puts a callee before its callers, and people may not."""
    if module.functions[1:] and draw.chance(Spelling.shuffled_functions):
        module = replace(module, functions=tuple(draw.shuffled(module.functions)))
    return _without_defaults(module) if draw.chance(Spelling.defaults_left_out) else module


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


def _draw_passes(draw: Draw, module: ir.Module) -> tuple[str, ...]:
    movable = [name for name in DEFAULT_PASSES if name not in (GRADIENT, PLAN_MEMORY)]
    passes = list(movable)
    if draw.chance(Passes.shuffled):
        passes = draw.shuffled(draw.some(movable, Passes.each_kept_when_shuffled))
    for _ in range(draw.integer(1, 6)):
        if passes and draw.chance(Passes.edit_removes):
            del passes[draw.integer(0, len(passes) - 1)]
        else:
            passes.insert(draw.integer(0, len(passes)), draw.choice(movable))
    if LEGALIZE not in passes:
        passes.insert(draw.integer(0, len(passes)), LEGALIZE)
    if draw.chance(Passes.plan_memory):
        passes.append(PLAN_MEMORY)
    return completed(module, passes)


def _draw_any_schedule(draw: Draw, module: ir.Module) -> tuple[ScheduleStep, ...]:
    share, kinds = Schedules.otherwise, Schedules.kinds
    if module.kernels:
        share, kinds = Schedules.with_kernels, Schedules.kinds_with_kernels
    elif ir.size_variables(*module.main.param_types):
        share = Schedules.with_symbolic_sizes
    if not draw.chance(share):
        return ()
    match draw.weighted(kinds):
        case "recipe":
            return _draw_recipe(draw)
        case "every block":
            return _draw_for_every_block(draw)
    return draw_schedule(draw)


def draw_schedule(draw: Draw, most_steps: int = 6) -> tuple[ScheduleStep, ...]:
    """Random steps. They mostly stay on one block, so that each builds on the one before."""
    steps: list[ScheduleStep] = []
    block = 0
    for _ in range(draw.integer(1, most_steps)):
        if not steps or draw.chance(Schedules.moves_to_other_block):
            block = draw.integer(0, 23)
        primitive = draw.choice(("split", "vectorize", *PRIMITIVES))
        steps.append(_draw_step(draw, primitive, block, draw.integer(0, 5)))
    return tuple(steps)


def _draw_recipe(draw: Draw) -> tuple[ScheduleStep, ...]:
    """The same few steps for several blocks in a row, as an automatic scheduler takes them."""
    recipe, first = draw.weighted(Schedules.recipes), draw.integer(0, 11)
    loop = draw.weighted(Schedules.recipe_loops)
    return tuple(
        _draw_step(draw, primitive, block, loop if primitive in ("split", "fuse") else -1)
        for block in range(first, first + draw.integer(1, 4))
        for primitive in recipe.split()
    )


def _draw_for_every_block(draw: Draw) -> tuple[ScheduleStep, ...]:
    """A few primitives on each of the first blocks.

    What moves whole blocks comes first, since a split leaves it few legal places.
    """
    blocks = draw.shuffled(range(3))
    steps = tuple(
        _draw_step(draw, primitive, block, draw.integer(0, 5))
        for primitive in draw.some(_ON_EVERY_BLOCK, Schedules.each_primitive_on_every_block)
        for block in blocks[: draw.integer(2, 3)]
    )
    if draw.chance(Schedules.random_steps_after_every_block):
        steps += draw_schedule(draw, 3)
    return steps


def _draw_step(draw: Draw, primitive: str, block: int, loop: int) -> ScheduleStep:
    factor = draw.weighted(Schedules.factors) if primitive in ("split", "reorder") else 1
    return ScheduleStep(primitive, block, loop % (_LAST + 1), factor)
