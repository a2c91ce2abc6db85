"""Traces a case with JAX, and compiles it with XLA for the CPU."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fuzzir.case import Case
from fuzzir.errors import UsageError
from fuzzir.export.jax.operators import RULES
from fuzzir.export.program import Step
from fuzzir.targets import TARGETS
from fuzzir.targets.identities import may_be_by_design
from fuzzir.targets.scripted import Scripted
from fuzzir.targets.target import Bench, Progress, Switch
from fuzzir.targets.xla import dumps
from fuzzir.targets.xla.contract import CONTRACT
from fuzzir.targets.xla.errors import why_declined
from fuzzir.targets.xla.options import OPTIMISATIONS, OPTIONS, SIMPLIFIER
from fuzzir.targets.xla.script import TRACE, write_functions, write_script
from fuzzir_compiler import ir
from fuzzir_compiler.ir.text.source import unknown
from fuzzir_oracles.outcome import Failure, Outcome, Returned, Unsupported

_LOWERING, _LLVM = "lowering", "LLVM"
_PICKING = "take", "argmax", "argmin", "nll_loss"
_TRANSFORMS = {"jax.vjp", "lax.cond", "lax.switch", "lax.fori_loop", "lax.scan", "lax.while_loop"}
_CALLED = re.compile(r"\b((?:jnp|lax|jax)(?:\.\w+)+)\(")


class Xla(Scripted):
    """A case's passes are those of `OPTIMISATIONS` that stay on."""

    name = "xla"
    packages = TARGETS["xla"].packages
    contract = CONTRACT
    features = frozenset({"empty_axes", "functions", "control_flow", "gradients"})
    options = OPTIONS
    # A run costs a fiftieth of a compilation.
    more_input_sets = 3
    cases_per_worker = 400
    lists_rules = True

    def __init__(self) -> None:
        super().__init__()
        self._fired: tuple[str, ...] = ()

    def load(self) -> None:
        self.interpreter.prepare(dumps.import_jax)

    def start_threads(self) -> None:
        self.interpreter.prepare(dumps.start_xla)

    def supports(self, operator: str, dtype: str) -> bool:
        return operator in RULES

    def why_unsupported(self, step: Step) -> str:
        if step.operator == "resize2d" and step.attributes["method"] != "nearest":
            return "JAX resizes by a product with a whole matrix, which spreads each NaN"
        picks = step.operator in _PICKING or ir.OPERATORS[step.operator].family == "indexing"
        if picks and 0 in step.operands[0].shape and 0 not in step.result.shape:
            return "JAX picks nothing from an empty axis, even in code that never runs"
        return ""

    def script(self, case: Case) -> str:
        return write_script(case, self.settings(case))

    def run(self, case: Case, progress: Progress) -> Outcome:
        last = self._last
        self.interpreter.call(dumps.take_passes)
        outcome = super().run(case, progress)
        if last is None or self._last is not last:
            self._fired = tuple(self.interpreter.call(dumps.take_passes))
        return replace(outcome, fired=self._fired) if isinstance(outcome, Returned) else outcome

    def list_rules(self) -> Mapping[str, str]:
        self.interpreter.call(dumps.start_xla)
        return dict.fromkeys(self.interpreter.call(dumps.list_passes), "")

    def explain(self, error: Exception, case: Case, stage: str) -> Unsupported | Failure:
        if declined := why_declined(error, stage):
            return declined
        raise error

    def without_inexact_rewrites(self, case: Case, failure: Failure) -> Case | None:
        passes = self.passes(case)
        if SIMPLIFIER not in passes or not may_be_by_design(case, failure):
            return None
        return replace(case, passes=tuple(name for name in passes if name != SIMPLIFIER))

    def passes(self, case: Case) -> tuple[str, ...]:
        return tuple(name for name in OPTIMISATIONS if case.passes is None or name in case.passes)

    def check_passes(self, passes: Sequence[str]) -> None:
        for name in passes:
            if name not in OPTIMISATIONS:
                raise UsageError(unknown(f"optimisation of {self.name}", name, OPTIMISATIONS))

    def simpler_settings(self, case: Case) -> Iterator[Case]:
        if case.passes is not None:
            yield replace(case, passes=None)
        yield from super().simpler_settings(case)

    def settings_cost(self, case: Case) -> int:
        return super().settings_cost(case) + (case.passes is not None)

    def switches(self, case: Case, failure: Failure) -> Sequence[Switch]:
        """What no build can leave out, then each optimisation, and last LLVM's optimiser."""
        if failure.stage == TRACE:
            return [Switch(TRACE, case)]
        names, plain = self.passes(case), case.with_options({"llvm_opt": 0})
        passes = [
            Switch(name, replace(plain, passes=names[:count]))
            for count, name in enumerate((_LOWERING, *names))
        ]
        return [*passes, Switch(_LLVM, case)] if self.settings(case)["llvm_opt"] else passes

    def locate(self, case: Case, failure: Failure, blame: str, bench: Bench) -> str:
        if blame == _LLVM:
            return "LLVM (its optimiser, or what XLA lets that assume; level 0 is right)"
        return f"{blame} (HLO pass)" if blame in OPTIMISATIONS else ""

    def operator_names(self, case: Case) -> list[str]:
        """A layer that JAX does not have, or an operator of Python's, keeps the IR's name."""
        called = set(_CALLED.findall(self.program_text(case)))
        by_stem = {name.rpartition(".")[2]: name for name in sorted(called)}
        transforms = sorted(called & _TRANSFORMS)
        return [by_stem.get(name, name) for name in case.operators()] + transforms

    def program_text(self, case: Case) -> str:
        return write_functions(case, self.settings(case))[0]
