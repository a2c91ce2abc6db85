"""What the three passes of fusion must do with plain kernels."""

from collections.abc import Iterator

from fuzzir.targets.mini_promises.plain import Step, has_fixed_sizes, kernel_calls, plain_nest, uses
from fuzzir_compiler import ir
from fuzzir_compiler.ir import Pattern

# For a producer's pattern, the hardest of a consumer that it must join.
_JOINS = {
    Pattern.ELEMENTWISE: Pattern.REDUCTION,
    Pattern.BROADCAST: Pattern.REDUCTION,
    Pattern.INJECTIVE: Pattern.INJECTIVE,
    Pattern.OUT_ELEMENTWISE_FUSABLE: Pattern.ELEMENTWISE,
}
# So few kernels of so few nodes stay far from any limit on inlining.
_FEW_KERNELS, _FEW_NODES = 3, 4
# FuseOps stops where a call would nest too deep, which takes at least as many functions.
_MOST_CALLS = 32


def wrong_patterns(step: Step) -> Iterator[str]:
    for old, new in zip(step.before.kernels, step.after.kernels, strict=True):
        if old.pattern is not None or (nest := plain_nest(old)) is None:
            continue
        if nest.reduced:
            is_whole = {*nest.loads[0].indices} >= {*nest.axes}
            if is_whole and new.pattern != Pattern.REDUCTION:
                yield "a plain sum is not a reduction"
        elif new.pattern is None or new.pattern > Pattern.INJECTIVE:
            yield "a kernel that only maps and moves is harder than injective"
        elif nest.is_map != (new.pattern == Pattern.ELEMENTWISE):
            yield "a kernel is elementwise by its loads or by its pattern, and not by both"


def ungrouped_pairs(step: Step) -> Iterator[str]:
    if step.context.options.max_group_size < 2 or len(step.before.functions) >= _MOST_CALLS:
        return
    for function in (each for each in step.after.functions if not each.primitive):
        read, patterns = uses(function), dict[str, Pattern]()
        for binding, call in kernel_calls(function):
            if (own := step.after.kernel[call.callee].pattern) is None:
                continue
            for arg in call.args:
                if read[arg] == 1 and patterns.get(arg) in _JOINS and own <= _JOINS[patterns[arg]]:
                    yield "a kernel is not grouped with its only consumer"
            patterns[binding.name] = own


def unfused_groups(step: Step) -> Iterator[str]:
    for group in (each for each in step.before.functions if each.primitive and each.private):
        calls = [call for _, call in kernel_calls(group)]
        if not 0 < len(calls) == len(group.body) <= _FEW_KERNELS or not has_fixed_sizes(group):
            continue
        nests = [plain_nest(step.before.kernel[call.callee]) for call in calls]
        if not all(nests):
            continue
        is_small = all(
            n and not n.reduced and len(ir.subexpressions(n.value)) <= _FEW_NODES for n in nests
        )
        kernel = step.after.kernel.get(group.name)
        if group.name in step.after.function:
            yield "a group is not made one kernel"
        elif is_small and kernel and kernel.scratch:
            yield "a small producer is not inlined"
