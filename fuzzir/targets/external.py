"""What the adapters of all compilers but the mini one share."""

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from fuzzir.case import Case, OptionValue
from fuzzir.errors import UnsupportedError, UsageError
from fuzzir.export.program import Program, Step, flatten
from fuzzir.export.steps import steps_of_functions, steps_of_program
from fuzzir.generate.capabilities import ALL_CALLS, Capabilities
from fuzzir.generate.draw import Draw
from fuzzir.targets.protocol import Bench, Progress
from fuzzir_compiler import ir
from fuzzir_compiler.ir.text.source import unknown
from fuzzir_oracles.contract import STRICT
from fuzzir_oracles.judge import Expectation, Verdict
from fuzzir_oracles.outcome import (
    Failure,
    Outcome,
    Refused,
    Result,
    Returned,
    Run,
    Unsupported,
    arrays_in,
)

# Takes the inputs, and gives the outputs: flat, or nested as `main` nests them.
Executable = Callable[..., object]


class External(abc.ABC):
    """`compile`, `explain` and what they give run in a worker. The rest must import no compiler."""

    name: str
    contract = STRICT
    features = frozenset({"symbolic", "empty_axes"})
    # For each option, its values and how often each is drawn. The first value is the default.
    options: ClassVar[Mapping[str, Mapping[OptionValue, int]]] = {}
    # Whether to learn which operators and dtypes it takes by trying those that `supports` allows.
    is_probed = False
    # Whether `objection` costs much beside a run, so that generated cases that pass go without.
    is_quick = False
    # Hints for the generator, which `Capabilities` explains.
    rewrite_patterns: tuple[tuple[str, ...], ...] = ()
    more_input_sets = 0
    cases_per_worker = 1000
    cases_together = 1
    first_run_seconds = 2.0
    faults: tuple[str, ...] = ()
    counted_rules: tuple[str, ...] = ()
    is_external = True
    _flattened: tuple[ir.Module, Program] | None = None

    @property
    @abc.abstractmethod
    def version(self) -> str: ...

    @abc.abstractmethod
    def compile(self, case: Case, progress: Progress) -> Executable:
        """Raises `UnsupportedError` to decline the case."""

    @abc.abstractmethod
    def reproducer(self, case: Case, expectation: Expectation) -> Mapping[str, str | bytes]: ...

    def load(self) -> None:  # noqa: B027
        """Import the compiler, and start no thread. It is called again in each worker."""

    def supports(self, operator: str, dtype: str) -> bool:
        return True

    def why_unsupported(self, step: Step) -> str:
        """Why the compiler does not take these shapes or attributes, or "".

        It is asked about each call with its symbolic sizes, and with those of each input set.
        """
        return ""

    def explain(self, error: Exception, case: Case, stage: str) -> Unsupported | Refused | Failure:
        """What an exception means. If it is raised again, it is an internal error."""
        raise error

    def blame(
        self, case: Case, failure: Failure, bench: Bench, is_same: Callable[[Verdict], bool]
    ) -> str:
        return failure.stage or "compile"

    def is_per_operator(self, stage: str) -> bool:
        return True

    def with_settings(self, draw: Draw, case: Case) -> Case:
        drawn = {name: draw.weighted(weights) for name, weights in self.options.items()}
        defaults = self.settings(replace(case, options=()))
        return case.with_options({k: v for k, v in drawn.items() if v != defaults[k]})

    def settings(self, case: Case) -> dict[str, OptionValue]:
        """Every option's value."""
        defaults = {name: next(iter(values)) for name, values in self.options.items()}
        return defaults | dict(case.options)

    def check_settings(self, case: Case) -> None:
        for name, value in case.options:
            if name not in self.options:
                raise UsageError(unknown(f"option of {self.name}", name, self.options))
            if not any(value == each and type(value) is type(each) for each in self.options[name]):
                allowed = ", ".join(map(str, self.options[name]))
                raise UsageError(f"{name} must be one of {allowed}, not {value!r}")
        if case.schedule:
            raise UsageError(f"{self.name} takes no schedule")
        self.check_passes(case.passes or ())

    def check_passes(self, passes: Sequence[str]) -> None:
        if passes:
            raise UsageError(f"{self.name} takes no list of passes")

    def passes(self, case: Case) -> tuple[str, ...]:
        return case.passes or ()

    def simpler_settings(self, case: Case) -> Iterator[Case]:
        """Towards the defaults, since a bug that shows under those matters most."""
        yield replace(case, options=())
        for option in case.options:
            yield replace(case, options=tuple(each for each in case.options if each != option))

    def settings_cost(self, case: Case) -> int:
        return len(case.options)

    def with_all_checks(self, case: Case) -> Case:
        return case

    def lower(self, case: Case, progress: Progress) -> "ir.Module | Outcome":
        return Unsupported(f"the IR of {self.name} cannot be read back")

    @cached_property
    def capabilities(self) -> Capabilities:
        """As declared. `fuzzir.targets.probe` narrows it."""
        calls = frozenset(call for call in ALL_CALLS if self.supports(*call))
        hints = self.rewrite_patterns, self.more_input_sets
        return Capabilities(calls, self.features, self.why_unsupported, self.with_settings, *hints)

    def run(self, case: Case, progress: Progress) -> Outcome:
        return self.objection(case) or self.execute(case, progress)

    def objection(self, case: Case) -> Refused | Unsupported | None:
        """Why the compiler is not to see the case. It needs no worker."""
        try:
            self.check_module(case)
        except UnsupportedError as error:
            return Unsupported(f"{self.name}: {error}")
        except InvalidCaseError as error:
            return Refused(str(error))
        return None

    def execute(self, case: Case, progress: Progress) -> Outcome:
        try:
            executable, runs = self.compile(case, progress), []
            for arrays in case.arrays():
                progress.running("")
                inputs = tuple(map(np.array, arrays))
                runs.append(Run(_nested(executable(*inputs), case.module.main), inputs))
            return Returned(tuple(runs))
        except UnsupportedError as error:
            return Unsupported(f"{self.name}: {error}")
        except MemoryError:
            raise
        except Exception as error:
            return self.explain(error, case, progress.stage)

    def check_module(self, case: Case) -> None:
        """Only what is valid can be exported, and only what is within the scope."""
        try:
            ir.verify(case.module)
        except ir.DiagnosticError as error:
            if case.expect == "refuse":
                raise UnsupportedError("an invalid module cannot be exported to it") from None
            raise InvalidCaseError(str(error)) from None
        for step in self._steps(case):
            if not self.supports(step.operator, step.dtype):
                raise UnsupportedError(f"it takes no {step.operator} on {step.dtype}")
            if reason := self.why_unsupported(step):
                raise UnsupportedError(f"{step.operator}: {reason}")

    def program(self, case: Case) -> Program:
        """With its symbolic sizes. The last one is kept, since checking and export both ask."""
        if self._flattened is None or self._flattened[0] is not case.module:
            self._flattened = case.module, flatten(case.module)
        return self._flattened[1]

    def _steps(self, case: Case) -> Iterator[Step]:
        # A module that has hand-written kernels cannot be flattened.
        if "kernels" in self.features:
            return steps_of_functions(case)
        return steps_of_program(self.program(case), case, is_symbolic="symbolic" in self.features)


class InvalidCaseError(Exception):
    """fuzzir's own verifier refuses the module, so the compiler never sees it."""


def _nested(outputs: object, main: ir.Function) -> Result:
    """As `main` declares its result. A wrong number of outputs stays flat, for the judge."""

    def copied(value: object) -> Result:
        return tuple(map(copied, value)) if isinstance(value, tuple | list) else np.array(value)

    arrays, declared = arrays_in(copied(outputs)), main.types()[main.result]
    if len(arrays) != len(ir.tensors_in(declared)):
        return tuple(arrays)
    left = iter(arrays)

    def nest(type_: ir.Type) -> Result:
        return tuple(map(nest, type_.fields)) if isinstance(type_, ir.TupleType) else next(left)

    return nest(declared)
