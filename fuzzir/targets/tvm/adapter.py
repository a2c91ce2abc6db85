"""Builds a case as a Relax module, compiles it for LLVM, and runs it on the Relax VM."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property, partial

from fuzzir.case import Case
from fuzzir.errors import UnsupportedError
from fuzzir.export.program import Step
from fuzzir.export.relax.functions import GRADIENT, Spelling
from fuzzir.export.relax.graph import write_module
from fuzzir.export.relax.operators import RULES
from fuzzir.export.relax.text import indented
from fuzzir.generate.capabilities import Capabilities, FocusedGenerator
from fuzzir.generate.draw import Draw
from fuzzir.generate.originals import Dialect
from fuzzir.run.interpreter import OtherInterpreter
from fuzzir.targets import is_own
from fuzzir.targets.scripted import Scripted
from fuzzir.targets.target import Bench, Progress, Switch
from fuzzir.targets.tvm import (
    build,
    errors,
    firing,
    front_ends,
    gradients,
    inventory,
    patterns,
    pipeline,
    refusals,
    scheduling,
)
from fuzzir.targets.tvm.aiming import InstalledPasses
from fuzzir.targets.tvm.blame import locate, switches
from fuzzir.targets.tvm.contract import CONTRACT
from fuzzir.targets.tvm.idle_passes import REASONS
from fuzzir.targets.tvm.limits import REFUSED_DTYPES, why_declined
from fuzzir.targets.tvm.options import OPTIONS, with_options
from fuzzir.targets.tvm.regrouping import without_regrouping
from fuzzir.targets.tvm.tracing import CODEGEN, has_struct_info, load_tvm, traced
from fuzzir_compiler import ir
from fuzzir_oracles.outcome import Failure, Outcome, Refused, Returned, Unsupported

_IMPORTS = """\
import tvm
from tvm import relax
from tvm.relax import op as R
from tvm.script import tirx as T

"""
_TYPE = re.compile(r"\brelax\.(Tensor|Tuple|Shape)Type\(")
_CALLED = re.compile(r"\b(?:R\.|relax\.(?=If\())([\w.]+)\(")
# What the exporter adds for a gradient's loss, and to count a loop's turns.
_SCAFFOLDING = re.compile(r"R\.sum\(R\.multiply(?=\(\w+, seed)|R\.\w+(?=\(left,)")
# Those of a dry run that are no passes.
_OTHER_STAGES = frozenset(
    {"", "export", "TVMScript", "BlockBuilder", "torch.export", "compile", CODEGEN}
).union(front_ends.FRONT_ENDS.values())
_END_OF_DRY_RUN = Unsupported("the dry run has reached the backend")


class Tvm(Scripted):
    """A case's passes run ahead of the default build, which does not fuse."""

    name = "tvm"
    packages = ("apache-tvm",)
    contract = CONTRACT
    features = frozenset(
        {"symbolic", "empty_axes", "kernels", "functions", "control_flow", "gradients"}
    )
    options = OPTIONS
    original_formats = frozenset(front_ends.FRONT_ENDS)
    dialects: tuple[Dialect, ...] = front_ends.ONNX_DIALECT, front_ends.TORCH_DIALECT
    more_input_sets = 1
    cases_per_worker = 100
    lists_rules = takes_own_passes = True
    # Its mutants mostly meet their parents' bugs again: see docs/benchmarks.md.
    gains_from_feedback = False

    def __init__(self) -> None:
        super().__init__()
        self._installed = InstalledPasses(self)
        self._has_struct_info = False
        # The passes that changed the module in the latest build.
        self._fired: tuple[str, ...] = ()

    def move_to(self, interpreter: OtherInterpreter) -> None:
        super().move_to(interpreter)
        self._has_struct_info = interpreter.ask(has_struct_info)
        self.keep_dialects_of(interpreter)

    def load(self) -> None:
        self.interpreter.prepare(load_tvm)

    @cached_property
    def capabilities(self) -> Capabilities:
        settings = partial(self.with_settings, is_pattern=True)
        own = FocusedGenerator(patterns.add_patterns, patterns.PROFILE, with_settings=settings)
        return replace(
            super().capabilities, differentiable=gradients.DIFFERENTIABLE, own_generators=(own,)
        )

    def supports(self, operator: str, dtype: str) -> bool:
        return operator in RULES and dtype not in REFUSED_DTYPES.get(operator, ())

    def why_unsupported(self, step: Step) -> str:
        return why_declined(step)

    def objection(self, case: Case) -> Refused | Unsupported | None:
        """A module that is invalid on purpose goes to TVM, if it can be written down at all."""
        if case.expect != "refuse":
            return super().objection(case)
        try:
            self.script(case)
        except UnsupportedError as error:
            return Unsupported(f"{self.name}: {error}")
        except (LookupError, ValueError, TypeError, AttributeError, ir.DiagnosticError):
            return Unsupported(f"{self.name}: this invalid module cannot be written in Relax")
        return None

    def script(self, case: Case) -> str:
        module, how = self._write_module(case), self._build(case)
        if self._has_struct_info:
            module = [_TYPE.sub(r"relax.\1StructInfo(", line) for line in module]
        body = indented(build.write_build(case, how))
        return "\n".join([how.head() + _IMPORTS, *module, "", "", "def build(stage=print):", *body])

    def _write_module(self, case: Case) -> list[str]:
        settings = self.settings(case)
        if pipeline.LIFT_CLOSURES in self.passes(case):
            settings["calls"] = "closures"
        spelling = Spelling(*(str(settings[each.name]) for each in fields(Spelling)))
        return write_module(case.module, spelling)

    def original_script(self, case: Case) -> str:
        assert case.original
        return front_ends.write_script(case.original, self._build(case))

    def _build(self, case: Case) -> build.Build:
        return build.Build(self.passes(case), self.settings(case))

    def run(self, case: Case, progress: Progress) -> Outcome:
        call, last = self.interpreter.call, self._last
        passes = self.passes(case)
        matching = [n for n in passes if n in pipeline.ON_OPERATORS or n not in pipeline.PASSES]
        recorder = call(firing.Recorder, call(load_tvm), progress, passes, matching, [*REASONS])
        with call(traced, progress, recorder):
            outcome = super().run(case, progress)
        fired = tuple(call(firing.fired_in, recorder))
        is_reused = last is not None and self._last is last
        self._fired = fired or (self._fired if is_reused else ())
        return replace(outcome, fired=self._fired) if isinstance(outcome, Returned) else outcome

    def dry_run(self, case: Case, progress: Progress) -> Outcome:
        """A pass that raises counts as fired, so that a search keeps the cases that break it.

        What fired before it counts only if the error needs the user's passes, or else the case's.
        """
        outcome = self._run_without_backend(case, progress)
        if not isinstance(outcome, Failure):
            return outcome
        fired, passes = self._fired, self.passes(case)
        others = tuple(name for name in passes if not is_own(name))
        if passes:
            plain = replace(case, passes=others if others != passes else None)
            again = self._run_without_backend(plain, progress)
            fired = () if isinstance(again, Failure) and again.stage == outcome.stage else fired
        return Returned((), fired if outcome.stage in _OTHER_STAGES else (*fired, outcome.stage))

    def _run_without_backend(self, case: Case, progress: Progress) -> Outcome:
        """It runs the TIR passes under TVM's own two pipelines, which `aimed` picks for them."""
        call, runs_tir_passes = self.interpreter.call, self.passes(case) in ((), pipeline.FUSED)
        self.cool_down()
        with call(firing.without_backend, call(load_tvm), runs_tir_passes):
            outcome = self.run(case, progress)
        self.cool_down()
        is_built = outcome is _END_OF_DRY_RUN or isinstance(outcome, Returned)
        return Returned((), self._fired) if is_built else outcome

    def may_have_failed_in(self, failure: Failure, rules: Collection[str]) -> bool:
        return failure.stage in rules

    def list_rules(self) -> Mapping[str, str]:
        listed = self.interpreter.call(inventory.list_passes, self.interpreter.call(load_tvm))
        scripted = (*pipeline.PASSES, GRADIENT)
        return {
            name: "" if name in scripted else REASONS.get(name, reason)
            for name, reason in listed.items()
        }

    def list_passes_of_build(self) -> list[str]:
        """In a worker, as `list_rules`."""
        return self.interpreter.call(inventory.passes_of_build, self.interpreter.call(load_tvm))

    def why_no_pass(self, name: str) -> str:
        return self.interpreter.call(inventory.why_no_pass, self.interpreter.call(load_tvm), name)

    def aimed(self, draw: Draw, case: Case, rules: Sequence[str]) -> Case:
        return self._installed.aimed(draw, case, rules)

    def explain(self, error: Exception, case: Case, stage: str) -> Unsupported | Refused | Failure:
        # By its name, since it may come from another interpreter.
        if type(error).__name__ == firing.BackendReachedError.__name__:
            return _END_OF_DRY_RUN
        if reason := refusals.why_unsupported(error, stage, case.original):
            return Unsupported(f"{self.name}: {reason}")
        meaning = errors.explain(error, stage, case.module)
        if case.expect == "refuse" and stage and isinstance(meaning, Failure):
            return Refused(meaning.message)
        return meaning

    def without_inexact_rewrites(self, case: Case, failure: Failure) -> Case | None:
        return without_regrouping(case, failure)

    def switches(self, case: Case, failure: Failure) -> Sequence[Switch]:
        return switches(case, self.passes(case), failure)

    def locate(self, case: Case, failure: Failure, blame: str, bench: Bench) -> str:
        return locate(self, case, failure, blame, bench)

    def program_text(self, case: Case) -> str:
        if case.original:
            return super().program_text(case)
        return "\n".join(self._write_module(case))

    def operator_names(self, case: Case) -> list[str]:
        if case.original:
            return case.operators()
        # The exporter makes a norm's missing weight and bias with ones and zeros.
        names = _CALLED.findall(_SCAFFOLDING.sub("", self.program_text(case)))
        return [f"relax.{name}" for name in names if name not in ("ones", "zeros")]

    def is_per_operator(self, stage: str) -> bool:
        return stage.endswith(pipeline.LEGALIZE) or stage in (CODEGEN, GRADIENT, "FoldConstant")

    def with_settings(self, draw: Draw, case: Case, *, is_pattern: bool = False) -> Case:
        passes = scheduling.draw_passes(draw, case, is_pattern=is_pattern)
        return with_options(draw, replace(case, passes=passes))

    def with_all_checks(self, case: Case) -> Case:
        options = tuple(each for each in case.options if each[0] != "argument_checks")
        return replace(case, options=options)

    def check_passes(self, passes: Sequence[str]) -> None:
        self._installed.check(passes)

    def simpler_settings(self, case: Case) -> Iterator[Case]:
        passes = self.passes(case)
        if passes:
            yield replace(case, passes=None)
        if "FuseOps" in passes and passes != pipeline.FUSED:
            yield replace(case, passes=pipeline.FUSED)
        for position in range(len(passes)):
            fewer = passes[:position] + passes[position + 1 :]
            if fewer and not pipeline.why_illegal(fewer):
                yield replace(case, passes=fewer)
        yield from super().simpler_settings(case)

    def settings_cost(self, case: Case) -> int:
        """The fused pipeline is one of TVM's own, and counts as one pass."""
        passes = self.passes(case)
        return len(case.options) + (1 if passes == pipeline.FUSED else len(passes))
