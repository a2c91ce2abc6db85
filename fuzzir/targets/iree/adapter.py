"""Runs a case on IREE's CPU backend, and blames torch, torch-mlir or IREE."""

import importlib
from collections.abc import Callable, Mapping
from typing import ClassVar

from fuzzir.case import Case, OptionValue
from fuzzir.errors import UnsupportedError
from fuzzir.export.literals import IMPORTS
from fuzzir.export.program import Step, flatten
from fuzzir.export.torch import model as export
from fuzzir.targets import TARGETS
from fuzzir.targets.external import Executable
from fuzzir.targets.iree import limits
from fuzzir.targets.iree.contract import CONTRACT
from fuzzir.targets.iree.errors import INPUT, explain_error
from fuzzir.targets.iree.script import write_script
from fuzzir.targets.iree.witnesses import EAGER, EXPORTED, LOOPS, TO_LINALG, witness
from fuzzir.targets.protocol import Bench, Progress
from fuzzir.targets.scripted import Scripted, define, with_bfloat16_as_bits
from fuzzir_oracles.judge import Status, Verdict
from fuzzir_oracles.outcome import Failure, Outcome, Unsupported

_IREE = "iree"
# torch.export would import the first three in its first call, and they take seconds.
_MODULES = (
    "torch._dynamo",
    "torch.export._trace",
    "torch._inductor.pattern_matcher",
    "torch_mlir.fx",
    "iree.compiler",
    "iree.runtime",
)
# Each witness adds one stage to the one before it.
_LAST_STAGES = {EAGER: "torch eager", EXPORTED: "torch.export", LOOPS: "torch-mlir"}


class Iree(Scripted):
    name = "iree"
    packages = TARGETS["iree"].packages
    contract = CONTRACT
    bfloat16_as_bits = True
    cases_per_worker = 300
    first_run_seconds = 10.0
    # A run costs a hundredth of a compilation.
    more_input_sets = 8
    options: ClassVar[Mapping[str, Mapping[OptionValue, int]]] = {
        "dialect": {"torch": 1, "raw": 1},
        "all_axes_dynamic": {False: 4, True: 1},
        "opt_level": {0: 2, 2: 1, 3: 1},
        # The last is never drawn. It lets a saved case mean the same on every CPU.
        "cpu": {"generic": 1, "host": 1, "x86-64-v3": 0},
        "runner": {_IREE: 1, EAGER: 0, EXPORTED: 0, LOOPS: 0},
    }

    def __init__(self) -> None:
        super().__init__()
        self._last_error: tuple[object, Failure] | None = None

    def load(self) -> None:
        for module in _MODULES:
            importlib.import_module(module)
        importlib.import_module("torch").set_num_threads(1)

    def supports(self, operator: str, dtype: str) -> bool:
        return export.supports(operator, dtype) and limits.supports(operator, dtype)

    def why_unsupported(self, step: Step) -> str:
        return export.why_unsupported(step) or limits.why_unsupported(step)

    def script(self, case: Case) -> str:
        return write_script(case, self.settings(case))

    def run(self, case: Case, progress: Progress) -> Outcome:
        # Reduction tries many values, and a compilation that failed depends on none of them.
        key = case.module, case.options, [[x.shape for x in each] for each in case.inputs]
        if self._last_error and self._last_error[0] == key:
            return self._last_error[1]
        outcome = super().run(case, progress)
        if isinstance(outcome, Failure) and outcome.stage:
            self._last_error = key, outcome
        return outcome

    def compile(self, case: Case, progress: Progress) -> Executable:
        model = export.model_source(flatten(case.module))
        names = define(IMPORTS + self.script(case) + model)
        progress.running("")
        for arrays in case.arrays():
            try:
                with_bfloat16_as_bits(witness(EAGER, names, progress))(*(x.copy() for x in arrays))
            except (RuntimeError, ValueError, IndexError) as error:
                reason = str(error).partition("\n")[0]
                if export.is_eager_bug(reason):
                    progress.compiling(_LAST_STAGES[EAGER])
                    raise
                raise UnsupportedError(f"torch eager rejects it: {reason}") from None
        if (runner := str(self.settings(case)["runner"])) == _IREE:
            return super().compile(case, progress)
        return with_bfloat16_as_bits(witness(runner, names, progress))

    def explain(self, error: Exception, case: Case, stage: str) -> Unsupported | Failure:
        if explanation := explain_error(error, stage):
            return explanation
        raise error

    def blame(
        self, case: Case, failure: Failure, bench: Bench, is_same: Callable[[Verdict], bool]
    ) -> str:
        def verdict_of(runner: str) -> Verdict:
            return bench.check(case.with_options({"runner": runner}))

        if failure.stage == INPUT:
            # That phase is mostly IREE's copy of torch-mlir.
            own = verdict_of(LOOPS).failure
            return own.stage if own and own.stage in ("torch-mlir", TO_LINALG) else INPUT
        if failure.stage:
            return failure.stage
        for runner, stage in _LAST_STAGES.items():
            verdict = verdict_of(runner)
            if verdict.failure and not verdict.failure.stage:
                return stage
            if verdict.status != Status.PASS:
                return "torch-mlir or iree"
        return _IREE
