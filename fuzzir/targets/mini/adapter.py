"""The mini compiler as a target."""

import dataclasses
import importlib.metadata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from fuzzir.case import Case
from fuzzir.errors import UsageError
from fuzzir.targets.mini.generation import CAPABILITIES
from fuzzir.targets.mini.repro import write_reproducer
from fuzzir.targets.target import Adapter, Bench, Progress, Switch
from fuzzir_compiler import errors, ir, pipeline
from fuzzir_compiler.backend.memory import GuardedMemory, OutOfBoundsError
from fuzzir_compiler.backend.runtime import Executable
from fuzzir_compiler.context import Options
from fuzzir_compiler.faults import FAULTS, rules_with
from fuzzir_compiler.legalize import LOWERED
from fuzzir_compiler.pipeline import CODEGEN, GRADIENT, LEGALIZE, PLAN_MEMORY, VERIFY
from fuzzir_oracles.judge import Expectation
from fuzzir_oracles.outcome import (
    Failure,
    Kind,
    Outcome,
    Refused,
    Result,
    Returned,
    Run,
    Unsupported,
)

_T = TypeVar("_T")
# The compiler verifies after every pass, unless the case says not to.
_UNDER_TEST = {"verify_each": True}


class MiniTarget(Adapter):
    name = "mini"
    capabilities = CAPABILITIES
    cases_per_worker = 3000
    first_run_seconds = 1.0
    has_cheap_blame = True
    # It fires its rules unaided.
    gains_from_feedback = False

    def __init__(self, faults: Sequence[str] = ()) -> None:
        self.faults = tuple(dict.fromkeys(faults))
        try:
            rules = rules_with(self.faults)
        except errors.SettingsError as error:
            raise UsageError(str(error)) from None
        faulty = {FAULTS[name].rule for name in self.faults}
        self._rules = {**rules, **{name: self._counted(name, rules[name]) for name in faulty}}
        counted = *pipeline.PASSES, *pipeline.COUNTED_RULES
        self.counted_rules = (*counted, *(f"faulty.{rule}" for rule in sorted(faulty)))
        self._fired: list[str] = []
        self._memory: GuardedMemory | None = None

    def _counted(self, name: str, rule: Callable[..., _T]) -> Callable[..., _T]:
        """So that a campaign which misses a fault says whether it got as far as its rule."""

        def counted(*operands: Any, **attributes: Any) -> _T:
            self._fired.append(f"faulty.{name}")
            return rule(*operands, **attributes)

        return counted

    @property
    def version(self) -> str:
        return ", ".join(f"{n} {importlib.metadata.version(n)}" for n in ("fuzzir", "llvmlite"))

    def is_per_operator(self, stage: str) -> bool:
        return stage in (GRADIENT, LEGALIZE, CODEGEN)

    def check_settings(self, case: Case) -> None:
        try:
            _options(case)
            pipeline.check_passes(case.module, self.passes(case), case.schedule)
        except errors.SettingsError as error:
            raise UsageError(str(error)) from None

    def passes(self, case: Case) -> tuple[str, ...]:
        return pipeline.DEFAULT_PASSES if case.passes is None else case.passes

    def run(self, case: Case, progress: Progress) -> Outcome:
        self._fired = []
        if not isinstance(lowered := self.lower(case, progress), ir.Module):
            return lowered
        progress.compiling(CODEGEN)
        try:
            executable = Executable(lowered, _options(case), self._rules)
        except errors.MissingLoweringError as error:
            return Failure(Kind.MISSING_LOWERING, str(error), CODEGEN, error.operator)
        memory = self._memory = self._memory or GuardedMemory(progress.running)
        progress.running("")
        runs = []
        for arrays in case.arrays():
            memory.reset()
            named = zip(arrays, case.module.main.params, strict=True)
            inputs = tuple(memory.place(array, param.name) for array, param in named)
            try:
                result = executable(*inputs, memory=memory)
            except OutOfBoundsError as error:
                return Failure(Kind.OUT_OF_BOUNDS, str(error))
            runs.append(Run(_copied(result), tuple(map(np.array, inputs))))
        return Returned(tuple(runs), tuple(self._fired))

    def dry_run(self, case: Case, progress: Progress) -> Outcome:
        self._fired = []
        lowered = self.lower(case, progress)
        return Returned((), tuple(self._fired)) if isinstance(lowered, ir.Module) else lowered

    def lower(self, case: Case, progress: Progress) -> "ir.Module | Outcome":
        stages = []

        def on_stage(stage: str) -> None:
            stages.append(stage)
            progress.compiling(stage)

        try:
            return pipeline.run_passes(
                case.module,
                self.passes(case),
                _options(case),
                schedule=case.schedule,
                rules=self._rules,
                on_stage=on_stage,
                on_rule=self._fired.append,
                on_change=self._fired.append,
            )
        except ir.DiagnosticError as error:
            if stages != [VERIFY]:
                raise  # Past the verifier, it is a pass that has gone wrong.
            return Refused(str(error))
        except errors.UnsupportedError as error:
            if not _may_decline(case.module):
                raise
            return Unsupported(str(error))
        except errors.MissingLoweringError as error:
            return Failure(Kind.MISSING_LOWERING, str(error), stages[-1], error.operator)
        except errors.InvalidIRError as error:
            return Failure(Kind.INVALID_IR, f"after {stages[-1]}: {error}", stages[-1])
        except errors.RoundTripError as error:
            return Failure(Kind.ROUND_TRIP, str(error), stages[-1])

    def switches(self, case: Case, failure: Failure) -> Sequence[Switch]:
        """The passes that no module can do without, and then each of the case's own."""
        if case.expect == "refuse" or failure.kind == Kind.VALID_REFUSED:
            return [Switch(VERIFY, case)]
        if failure.stage:
            return [
                Switch(LEGALIZE if failure.kind == Kind.MISSING_LOWERING else failure.stage, case)
            ]
        passes = self.passes(case)
        names = GRADIENT if case.module.has_gradients() else LEGALIZE, *passes
        return [
            Switch(name, replace(case, passes=pipeline.completed(case.module, passes[:count])))
            for count, name in enumerate(names)
        ]

    def refine_blame(self, switch: Switch, failure: Failure, bench: Bench) -> str:
        """If the native code disagrees with what the lowered module means, no pass is at fault."""
        # The reference knows nothing of slots, so that test cannot clear the planner.
        if failure.stage or switch.name in (VERIFY, PLAN_MEMORY):
            return switch.name
        if (lowered := bench.lower(switch.case)) is None:
            return switch.name
        verdict = bench.check(replace(switch.case, module=lowered, passes=()))
        return CODEGEN if verdict.failure and not verdict.defect else switch.name

    def simpler_settings(self, case: Case) -> Iterator[Case]:
        if (level := ("llvm_opt", 0)) not in case.options:
            yield case.with_options(dict([level]))
        for option in case.options:
            yield replace(case, options=tuple(each for each in case.options if each != option))
        passes = self.passes(case)
        halves = passes[: len(passes) // 2], passes[len(passes) // 2 :]
        for kept in [(), *halves, *(passes[:n] + passes[n + 1 :] for n in range(len(passes)))]:
            yield replace(case, passes=pipeline.completed(case.module, kept))
        steps = case.schedule
        yield replace(case, schedule=())
        for n, step in enumerate(steps):
            yield replace(case, schedule=steps[:n] + steps[n + 1 :])
            lower = [step._replace(block=block) for block in range(min(step.block, 6))]
            lower += [step._replace(loop=loop) for loop in range(min(step.loop, 6))]
            lower += [step._replace(factor=factor) for factor in range(1, min(step.factor, 6))]
            for each in lower:
                yield replace(case, schedule=(*steps[:n], each, *steps[n + 1 :]))

    def with_all_checks(self, case: Case) -> Case:
        return replace(
            case, options=tuple(each for each in case.options if each != ("verify_each", False))
        )

    def settings_cost(self, case: Case) -> int:
        """Level 0 counts as the simplest, since it leaves LLVM's optimiser out of the question."""
        options = (
            dataclasses.asdict(_options(case)).items()
            - dataclasses.asdict(Options(llvm_opt=0, verify_each=True)).items()
        )
        steps = sum(1 + sum(map(abs, step[1:])) for step in case.schedule)
        return steps + len(self.passes(case)) + 2 * len(options) + len(case.options)

    def reproducer(self, case: Case, expectation: Expectation) -> Mapping[str, str | bytes]:
        return write_reproducer(_checked(case), self.passes(case), self.faults, expectation)


def _may_decline(module: ir.Module) -> bool:
    """Whether it has an operator with no lowering, or the gradient of a kernel or of a call."""
    if set(module.operators()) - LOWERED - {"call_tir"}:
        return True
    calls = (b.value for f in module.functions for b in f.body if isinstance(b.value, ir.Call))
    return any(ir.callees(module.function[call.callee]) for call in calls if call.gradient)


def _checked(case: Case) -> Case:
    return case.with_options({**_UNDER_TEST, **dict(case.options)})


def _options(case: Case) -> Options:
    return Options.from_mapping({**_UNDER_TEST, **dict(case.options)})


def _copied(result: Any) -> Result:
    return tuple(map(_copied, result)) if isinstance(result, tuple) else np.array(result)
