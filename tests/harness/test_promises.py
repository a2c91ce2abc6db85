"""A pass that does nothing is reported, and the pass as it is is not."""

from unittest import mock

import pytest

from fuzzir.targets.mini import adapter as mini
from fuzzir.targets.mini_promises import PROMISES, missed_optimisation, recording
from fuzzir_compiler import Options, ScheduleStep, pipeline
from fuzzir_oracles.judge import Status, expect, judge
from fuzzir_oracles.outcome import Kind
from support import case_of, parse, ramp

X = 'R.Tensor((4, 4), "float32")'
KERNEL = '@T.prim_func\ndef k(a: T.Buffer((4, 4), "float32"), out: T.Buffer((4, 4), "float32")):\n '
CALL_KERNEL = f"R.call_tir(k, (x,), out={X})"
HELPER = f"@R.function(private=True)\ndef f(a: {X}, b: {X}):\n return R.exp(a), R.abs(a)\n"


def main(result, before=""):
    return f"{before}\n@R.function\ndef main(x: {X}, y: {X}):\n return {result}\n"


WORK = {
    "RemoveUnusedOutputs": main("f(x, y)[0]", HELPER),
    "RemoveUnusedParameters": main("f(x, y)", HELPER),
    "InlineFunctions": main("f(x, y)", HELPER),
    "RewriteCasts": main('R.cast(x, dtype="float32")'),
    "RewriteTransposes": main("R.exp(R.permute_dims(x, axes=[1, 0]))"),
    "SimplifyAlgebra": main("R.negative(R.negative(x))"),
    "EliminateCommonSubexpressions": main("R.exp(x), R.exp(x)"),
    "CombineParallelMatmuls": main("R.matmul(x, x), R.matmul(x, y)"),
    "FoldConstants": main('R.negative(R.const((2,), "float32", [1.0, 2.0]))'),
    "AnnotateTIROpPattern": main("R.exp(x)"),
    "FuseOps": main("R.abs(R.exp(x))"),
    "FuseTIR": main("R.abs(R.exp(x))"),
    "RewriteDataflowReshape": main("R.expand_dims(x, axes=[0])"),
    "DeadCodeElimination": main("x", HELPER),
    "ApplySchedule": main("R.exp(x)"),
    "DefaultSchedule": '@R.function\ndef main(x: R.Tensor((1024,), "float32")):\n return R.abs(x)',
    "SimplifyIndices": main(
        CALL_KERNEL,
        KERNEL + 'for i, j in T.grid(4, 4): out[i, j] = T.cast(T.index(i % 8), "float32")',
    ),
    "CompactBuffers": main(
        CALL_KERNEL,
        KERNEL
        + 'idle = T.alloc_buffer((4,), "float32")\n for i, j in T.grid(4, 4): out[i, j] = 0.0',
    ),
    "PlanMemory": main("R.exp(x)"),
}


def idle(module, context):
    return module


def missed(name, rules):
    steps = []
    schedule = [ScheduleStep("split", factor=2)] * (name == "ApplySchedule")
    pipeline.run_passes(
        parse(WORK[name]),
        options=Options(verify_each=True),
        schedule=schedule,
        rules=recording(rules, steps),
    )
    return missed_optimisation(steps)


@pytest.mark.parametrize("name", PROMISES)
def test_only_an_idle_pass_is_reported(name):
    assert missed(name, pipeline.RULES) is None
    failure = missed(name, {**pipeline.RULES, name: idle})
    assert (failure.kind, failure.stage) == (Kind.MISSED_OPTIMISATION, name)


@pytest.mark.parametrize(
    ("meant", "kind"),
    [("R.abs(R.exp(x))", Kind.MISSED_OPTIMISATION), ("R.abs(x)", Kind.WRONG_VALUE)],
)
def test_a_wrong_result_comes_before_work_left_undone(monkeypatch, meant, kind):
    monkeypatch.setattr(mini, "rules_with", lambda faults: {**pipeline.RULES, "FuseOps": idle})
    case = case_of(WORK["FuseOps"], ramp(4, 4), ramp(4, 4))
    outcome = mini.MiniTarget().run(case, mock.Mock())
    verdict = judge(expect(parse(main(meant)), case.arrays()), outcome)
    assert (verdict.status, verdict.failure.kind) == (Status.FAIL, kind)
