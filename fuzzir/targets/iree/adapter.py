"""Runs a case on IREE's CPU backend, and blames torch, torch-mlir or IREE."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from fuzzir.case import Case, OptionValue
from fuzzir.errors import UnsupportedError
from fuzzir.export.literals import IMPORTS
from fuzzir.export.program import Step, flatten
from fuzzir.export.torch import model as export
from fuzzir.generate.capabilities import Capabilities
from fuzzir.generate.draw import Draw
from fuzzir.targets import TARGETS, execution
from fuzzir.targets.iree import aiming, front_ends, limits, location, pipeline, tools, watch
from fuzzir.targets.iree.contract import CONTRACT
from fuzzir.targets.iree.errors import INPUT, explain_error
from fuzzir.targets.iree.script import has_fixed_sizes, write_script
from fuzzir.targets.iree.witnesses import EAGER, EXPORTED, FRONT, LOOPS, TO_LINALG, witness
from fuzzir.targets.scripted import Executable, Scripted, with_bfloat16_as_bits
from fuzzir.targets.target import Bench, Options, Progress, Switch
from fuzzir.targets.trials import search
from fuzzir_oracles.judge import Status
from fuzzir_oracles.outcome import Failure, Kind, Outcome, Returned, Unsupported

_IREE = "iree"
# Each witness adds one stage to the one before it.
_LAST_STAGES = {EAGER: "torch eager", EXPORTED: "torch.export", LOOPS: "torch-mlir"}
_OPTIONS: Options = {
    "dialect": {"torch": 1, "raw": 1},
    "all_axes_dynamic": {False: 4, True: 1},
    "opt_level": {0: 2, 2: 1, 3: 1},
    # The last is never drawn. It lets a saved case mean the same on every CPU.
    "cpu": {"generic": 1, "host": 1, "x86-64-v3": 0},
    "data_tiling": {False: 3, True: 1},
    "driver": {"local-sync": 3, "local-task": 1},
    "runner": {_IREE: 1, EAGER: 0, EXPORTED: 0, LOOPS: 0, FRONT: 0},
    # For an ONNX original: the opset that iree-import-onnx is to bring it up to.
    "opset_version": {"as_saved": 1, 17: 0},
    "tracer": {"export": 1, "make_fx": 0},
    "const_eval": {True: 1, False: 0},
    "verify": {True: 1, False: 0},
    # The last phase of iree-compile that a dry run goes through.
    "dry_run_to": {"vm": 1, "flow": 0, "input": 0},
}
_CHEAP_ROUTE: Mapping[str, OptionValue] = {
    "tracer": "make_fx",
    "const_eval": False,
    "verify": False,
    "dry_run_to": "flow",
}


class _Capabilities(Capabilities):
    @cached_property
    def in_batch(self) -> Capabilities:
        """Its axes stay fixed, since make_fx traces no others."""

        def with_settings(draw: Draw, case: Case) -> Case:
            case = self.with_settings(draw, case)
            kept = tuple(each for each in case.options if each[0] != "all_axes_dynamic")
            return replace(case, options=kept)

        return replace(super().in_batch, with_settings=with_settings)


class Iree(Scripted):
    name = "iree"
    packages = TARGETS["iree"].packages
    contract = CONTRACT
    bfloat16_as_bits = True
    cases_per_worker = 300
    first_run_seconds = 4.0
    lists_rules = True
    # A larger batch is too often spoilt by a case that fails in codegen, and must then be split.
    batched_share, batch_size = 0.55, 4
    # A run costs a hundredth of a compilation.
    more_input_sets = 8
    options = _OPTIONS
    original_formats = frozenset({"onnx", "torch"})
    dialects = front_ends.ONNX_DIALECT, front_ends.TORCH_DIALECT

    def __init__(self) -> None:
        super().__init__()
        self._last_error: tuple[object, Failure] | None = None
        self._last_front: tuple[str, Executable] | None = None
        self._fired: tuple[str, ...] = ()

    def load(self) -> None:
        self.interpreter.prepare(tools.load_iree)
        self.interpreter.prepare(watch.install)

    @cached_property
    def capabilities(self) -> Capabilities:
        return _Capabilities(**vars(super().capabilities))

    def supports(self, operator: str, dtype: str) -> bool:
        return export.supports(operator, dtype) and limits.supports(operator, dtype)

    def why_unsupported(self, step: Step) -> str:
        return export.why_unsupported(step) or limits.why_unsupported(step)

    def script(self, case: Case) -> str:
        return write_script(case, self.settings(case))

    def original_script(self, case: Case) -> str:
        assert case.original
        return front_ends.write_script(case.original, self.settings(case))

    def run(self, case: Case, progress: Progress) -> Outcome:
        # Reduction tries many values, and a compilation that failed depends on none of them.
        if self._last_error and self._last_error[0] == self._compilation(case):
            return self._last_error[1]
        self.interpreter.call(watch.forget)
        outcome = super().run(case, progress)
        if isinstance(outcome, Failure) and outcome.stage:
            is_front = self.settings(case)["runner"] == FRONT
            if is_front and outcome.stage == INPUT and outcome.kind != Kind.CRASH:
                case = case.with_options({"runner": _IREE})  # It would stop in the same place.
            self._last_error = self._compilation(case), outcome
        return outcome

    def _compilation(self, case: Case) -> object:
        shapes = [[x.shape for x in each] for each in case.inputs]
        return case.module, case.original, self.settings(case), shapes

    def begin(self, case: Case, progress: Progress, *, is_warm: bool) -> None:
        """Only a case that runs the last one's code, on other inputs, inherits what that fired."""
        if not is_warm:
            self._fired = ()

    def fired(self) -> tuple[str, ...]:
        self._fired = tuple(self.interpreter.call(watch.changed)) or self._fired
        return self._fired

    def list_rules(self) -> Mapping[str, str]:
        return self.interpreter.call(pipeline.list_passes)

    def dry_run(self, case: Case, progress: Progress) -> Outcome:
        # The verifier is what finds most of the cases that would spoil a batch.
        case = case.with_options({"tracer": "make_fx", "verify": True})
        return self.attempt(self._run_first_phases, case, progress)

    def _run_first_phases(self, case: Case, progress: Progress) -> Returned:
        self._compile_to(str(self.settings(case)["dry_run_to"]), case, progress)
        return Returned((), tuple(self.interpreter.call(watch.changed)))

    def _compile_to(self, phase: str, case: Case, progress: Progress) -> None:
        progress.compiling("export")
        self.interpreter.call(watch.forget)
        names = self.define(self.source(case))
        stage = self.interpreter.call(execution.stage_of, progress)
        if case.original:
            arrays = self.original_arrays(case)
            self.interpreter.call(watch.stopping_after, phase, names["run"], arrays, stage)
        else:
            self.interpreter.call(watch.stopping_after, phase, names["build"], stage)

    def aimed(self, draw: Draw, case: Case, rules: Sequence[str]) -> Case:
        settings = aiming.settings_for(draw, draw.choice(rules))
        return case.with_options({**settings, "dry_run_to": aiming.last_phase(rules)})

    def on_cheap_route(self, case: Case) -> Case:
        return case.with_options(_CHEAP_ROUTE)

    def may_have_failed_in(self, failure: Failure, rules: Collection[str]) -> bool:
        return any(aiming.may_run_in(failure.stage, rule) for rule in rules)

    def front_stages(self, case: Case) -> Case | None:
        """Most failures are torch-mlir's, and show in IREE's input phase or in plain loops."""
        if self.settings(case)["runner"] != _IREE or (not case.original and self.objection(case)):
            return None
        front = case.with_options({"runner": FRONT})
        is_static = not case.original and has_fixed_sizes(self.program(case), self.settings(case))
        return front.with_options({"tracer": "make_fx"}) if is_static else front

    def run_original(self, case: Case, progress: Progress) -> Returned:
        if self.settings(case)["runner"] != FRONT:
            return super().run_original(case, progress)
        self._compile_to("input", case, progress)
        raise UnsupportedError("the runner front gives no results for an original")

    def compile(self, case: Case, progress: Progress) -> Executable:
        model = export.model_source(flatten(case.module))
        names = self.define(IMPORTS + self.script(case) + model)
        progress.running("")
        eager = self.interpreter.call(witness, EAGER, names, progress)
        for arrays in case.arrays():
            try:
                with_bfloat16_as_bits(eager)(*(x.copy() for x in arrays))
            except (RuntimeError, ValueError, IndexError) as error:
                reason = str(error).partition("\n")[0]
                if export.is_eager_bug(reason):
                    progress.compiling(_LAST_STAGES[EAGER])
                    raise
                raise UnsupportedError(f"torch eager rejects it: {reason}") from None
        if (runner := str(self.settings(case)["runner"])) == _IREE:
            return super().compile(case, progress)
        if runner != FRONT:
            return with_bfloat16_as_bits(self.interpreter.call(witness, runner, names, progress))
        if self._last_front is None or self._last_front[0] != self.source(case):
            self._compile_to("input", case, progress)
            loops = self.interpreter.call(witness, LOOPS, names, progress)
            self._last_front = self.source(case), with_bfloat16_as_bits(loops)
        return self._last_front[1]

    def explain(self, error: Exception, case: Case, stage: str) -> Unsupported | Failure:
        if case.original and stage == "torch.export":
            line = str(error).strip().partition("\n")[0][:300]
            return Unsupported(f"torch.export cannot capture it: {line}")
        if reason := front_ends.why_declined(error, stage):
            return Unsupported(reason)
        explanation = explain_error(error, stage, self.interpreter)
        if case.original and isinstance(explanation, Unsupported):
            settings = self.settings(case)
            return Unsupported(front_ends.with_advice(explanation.reason, case.original, settings))
        if explanation:
            return explanation
        raise error

    def switches(self, case: Case, failure: Failure) -> Sequence[Switch]:
        if failure.stage:
            return [Switch(failure.stage, case)]
        if case.original:
            front_end = front_ends.ONNX_IMPORT if case.original.format == "onnx" else "torch-mlir"
            plain = Switch(f"{front_end} or {_IREE}", case.with_options({"opt_level": 0}))
            return [plain, Switch(_IREE, case)] if self.settings(case)["opt_level"] else [plain]
        stages = {**_LAST_STAGES, _IREE: _IREE}
        return [
            Switch(stage, case.with_options({"runner": each})) for each, stage in stages.items()
        ]

    def locate(self, case: Case, failure: Failure, blame: str, bench: Bench) -> str:
        """The pass in which iree-compile stops. Neither a wrong result nor a gap shows one."""
        if not failure.stage.startswith("iree:") or failure.kind == Kind.MISSING_LOWERING:
            return ""
        flag = location.BEFORE_EACH if failure.kind == Kind.CRASH else location.AFTER_FAILURE
        name = location.pass_named_in(failure.message) or search(
            self, case, bench, f'FLAG = "{flag}"\n{location.FAILING_PASS}'
        )
        return f"{name} (pass of iree-compile, in {failure.stage})" if name else ""

    def program_text(self, case: Case) -> str:
        if case.original:
            return super().program_text(case)
        return export.class_source(self.program(case))

    def operator_names(self, case: Case) -> list[str]:
        return case.operators() if case.original else export.functions_called(self.program(case))

    def refine_blame(self, switch: Switch, failure: Failure, bench: Bench) -> str:
        """Both of these stages run IREE's copy of torch-mlir, so ask how its own copy does."""
        if switch.name not in (INPUT, _IREE) or switch.case.original:
            return switch.name
        loops = bench.check(switch.case.with_options({"runner": LOOPS}))
        if switch.name == _IREE:
            return _IREE if loops.status == Status.PASS else "torch-mlir or iree"
        own = loops.failure
        if not own or own.stage not in ("torch-mlir", TO_LINALG):
            return INPUT
        # IREE has passes of its own for some operators that torch-mlir does not lower.
        is_lowered_by_iree = own.kind == Kind.MISSING_LOWERING and failure.kind != own.kind
        return INPUT if is_lowered_by_iree else own.stage
