"""Holds each pass to the least that docs/compiler.md says it does.

A pass that does nothing gives right results. A condition turned round also hides that way: it stops
the pass in the common case, and is wrong only in the rare one that it was there to refuse. Each
check looks for work left undone in a form so plain that the pass can have no excuse.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from fuzzir.targets.mini_promises import fusion, graphs, kernels, rewrites
from fuzzir.targets.mini_promises.plain import Step
from fuzzir_compiler import ir
from fuzzir_compiler.context import Context, Rules
from fuzzir_oracles.outcome import Failure, Kind

# Each gives what was left undone. The words are a signature, so they name nothing in the module.
PROMISES: Mapping[str, Callable[[Step], Iterator[str]]] = {
    "RemoveUnusedOutputs": graphs.unused_outputs,
    "RemoveUnusedParameters": graphs.unused_parameters,
    "InlineFunctions": graphs.calls,
    "RewriteCasts": partial(rewrites.left_over, rewrites.idle_cast),
    "RewriteTransposes": partial(rewrites.left_over, rewrites.movable_transpose),
    "SimplifyAlgebra": partial(rewrites.left_over, rewrites.identity),
    "EliminateCommonSubexpressions": graphs.repeats,
    "CombineParallelMatmuls": graphs.parallel_matmuls,
    "FoldConstants": graphs.constant_calls,
    "AnnotateTIROpPattern": fusion.wrong_patterns,
    "FuseOps": fusion.ungrouped_pairs,
    "FuseTIR": fusion.unfused_groups,
    "RewriteDataflowReshape": kernels.copies,
    "DeadCodeElimination": graphs.dead_code,
    "ApplySchedule": kernels.skipped_step,
    "DefaultSchedule": kernels.empty_vectors,
    "SimplifyIndices": kernels.settled_operations,
    "CompactBuffers": kernels.idle_scratch,
    "PlanMemory": graphs.unshared_storage,
}


def recording(rules: Rules, steps: list[Step]) -> Rules:
    """With passes that add to `steps` under `verify_each`. Judge those once the module compiles."""

    def recorded(name: str, before: ir.Module, context: Context) -> ir.Module:
        after: ir.Module = rules[name](before, context)
        if context.options.verify_each:
            steps.append(Step(name, before, after, context))
        return after

    return {**rules, **{name: partial(recorded, name) for name in PROMISES}}


def missed_optimisation(steps: Sequence[Step]) -> Failure | None:
    for step in steps:
        for problem in PROMISES[step.name](step):
            return Failure(Kind.MISSED_OPTIMISATION, problem, step.name, problem)
    return None
