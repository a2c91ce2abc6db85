"""Adapters that write a script for each case, so that repro.py is the program that really ran."""

import abc
import contextlib
import importlib.metadata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fuzzir.case import Case
from fuzzir.errors import UnsupportedError, UsageError
from fuzzir.export import original
from fuzzir.export.literals import IMPORTS
from fuzzir.export.original import observations, script_arrays
from fuzzir.export.program import Program, Step, flatten
from fuzzir.export.repro import write_reproducer
from fuzzir.export.steps import steps_of_functions, steps_of_program
from fuzzir.run.guest.packages import find_package
from fuzzir.run.interpreter import OWN, OtherInterpreter
from fuzzir.targets import MODULES, execution, why_needs
from fuzzir.targets.execution import RUN as RUN
from fuzzir.targets.execution import define as define
from fuzzir.targets.target import Adapter, Progress
from fuzzir_compiler import ir
from fuzzir_oracles.judge import Expectation
from fuzzir_oracles.observed import Baselines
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


class _Built:
    """An executable that can tell whether running has changed it, as by writing to a constant."""

    def __init__(self, source: str, executable: Executable, fired: tuple[str, ...]) -> None:
        self.source, self._executable, self.fired = source, executable, fired
        self._first_run: tuple[list[ir.Array], list[bytes]] | None = None

    def __call__(self, *inputs: ir.Array) -> object:
        if self._first_run is not None:
            return self._executable(*inputs)
        kept = list(map(np.array, inputs))
        outputs = self._executable(*inputs)
        self._first_run = kept, _bits(outputs)
        return outputs

    def has_changed(self) -> bool:
        if self._first_run is None:
            return False
        inputs, bits = self._first_run
        return _bits(self._executable(*map(np.array, inputs))) != bits


def _bits(outputs: Any) -> list[bytes]:
    return [np.asarray(each).tobytes() for each in outputs]


class Scripted(Adapter):
    """A script holds no text from the case: its names are made up, and its values are spelled.

    Whatever touches the compiler goes through `self.interpreter`, or `self.define`.
    """

    # The distributions whose versions a report gives.
    packages: tuple[str, ...]
    # Those of them that stay with fuzzir when the compiler is in another interpreter.
    own_packages: tuple[str, ...] = ()
    # Whether the script takes and gives bfloat16 as uint16, for want of ml_dtypes.
    bfloat16_as_bits = False
    # The top-level string, if any, outside which many cases' scripts are the same.
    text_name = ""

    def __init__(self) -> None:
        self._last: _Built | None = None
        # The last original that ran, without its values, and its script's `run`.
        self._warm: tuple[object, Callable[..., Any]] | None = None
        self._flattened: tuple[ir.Module, Program] | None = None
        self._other_versions: dict[str, str] = {}

    def move_to(self, interpreter: OtherInterpreter) -> None:
        self.interpreter, self.build_id = interpreter, interpreter.path
        for name in self.packages:
            if name in self.own_packages:
                if reason := why_needs(name, "fuzzir itself"):
                    raise UsageError(reason)
            elif found := interpreter.ask(find_package, name, MODULES[name]):
                self._other_versions[name], changed = found
                self.build_id += f" {changed}"
            else:
                raise UsageError(f"{name} is not installed for {interpreter.path}")

    def keep_dialects_of(self, interpreter: OtherInterpreter) -> None:
        """For a compiler whose front end reads a model through that model's own package."""
        self.dialects = tuple(
            each
            for each in self.dialects
            if interpreter.ask(find_package, each.format, each.format)
        )

    @abc.abstractmethod
    def script(self, case: Case) -> str:
        """Source that defines `build(stage=print)`, and may use the names of `IMPORTS`.

        `build` gives a function from the input arrays to a list of the output arrays. Both call
        `stage(name)` before each stage of the compiler, and `stage("run")` before its code runs.
        The function may have an attribute `fired`, which names the rules that took effect.
        """

    def original_script(self, case: Case) -> str:
        """For a case with an original: source that defines `run`, as `export/original.py` says.

        Once it has run, it may have an attribute `fired`.
        """
        raise UnsupportedError("it reads no original")

    def source(self, case: Case) -> str:
        """What is executed: the case's script, unless the interpreter could not run that."""
        return IMPORTS + (self.original_script if case.original else self.script)(case)

    def original_arrays(self, case: Case) -> dict[str, ir.Array]:
        """What the `run` of that source is given."""
        assert case.original
        arrays = script_arrays(case.original)
        if self.interpreter is OWN or case.original.format != "torch":
            return arrays
        # The script narrows them again, and torch comes without ml_dtypes.
        return {
            name: x if x.dtype.type.__module__ == "numpy" else x.astype("float32")
            for name, x in arrays.items()
        }

    def define(self, source: str) -> Mapping[str, Any]:
        """The names of a script that has run in the compiler's interpreter."""
        execution.remember(source)
        return self.interpreter.call(execution.define, source)

    def program_text(self, case: Case) -> str:
        source = case.original.source if case.original else ""
        return source if isinstance(source, str) else ""

    @property
    def version(self) -> str:
        versions = (
            f"{name} {self._other_versions.get(name) or importlib.metadata.version(name)}"
            for name in self.packages
        )
        return self.interpreter.described(", ".join(versions))

    def run(self, case: Case, progress: Progress) -> Outcome:
        return self.attempt(self._run, case, progress)

    def _run(self, case: Case, progress: Progress) -> Returned:
        if case.original:
            self._last = None
            returned = self.run_original(case, progress)
            return replace(returned, fired=self.fired() or returned.fired)
        executable, runs = self.compile(case, progress), []
        for arrays in case.arrays():
            progress.running("")
            inputs = tuple(map(np.array, arrays))
            runs.append(Run(_nested(executable(*inputs), case.module.main), inputs))
        return Returned(tuple(runs), self.fired())

    def attempt(
        self, work: Callable[[Case, Progress], Returned], case: Case, progress: Progress
    ) -> Outcome:
        """What the work gives, unless the case is objected to, or what its exception means."""
        if not case.original and (objection := self.objection(case)):
            return objection
        try:
            return work(case, progress)
        except UnsupportedError as error:
            return Unsupported(f"{self.name}: {error}")
        except MemoryError:
            raise
        except Exception as error:
            is_missing = any(isinstance(x, ModuleNotFoundError) for x in (error, error.__cause__))
            if is_missing and self.interpreter is not OWN and progress.stage in ("export", ""):
                return Unsupported(f"{self.name}: its interpreter lacks a package: {error}")
            return self.explain(error, case, progress.stage)

    def fired(self) -> tuple[str, ...]:
        """The rules that took effect in the case that has just run."""
        return self._last.fired if self._last else ()

    def watched(self) -> contextlib.AbstractContextManager[object]:
        """Whatever compiles runs within this, so that `fired` can tell what took effect."""
        return contextlib.nullcontext()

    def begin(self, case: Case, progress: Progress, *, is_warm: bool) -> None:
        """Called just before a case runs. If `is_warm`, its script is the last case's."""

    def may_stay_warm(self, case: Case) -> bool:
        """Whether an original's `run` may be called again, on other values of the same types."""
        return False

    def cool_down(self) -> None:
        """Make the next case define its script afresh."""
        self._last = self._warm = None

    def run_original(self, case: Case, progress: Progress) -> Returned:
        """Reduction often changes only the values."""
        assert case.original
        progress.compiling("export")
        source, warm, self._warm = self.source(case), self._warm, None
        form = source, [(each.data.shape, each.data.dtype) for each in case.original.arguments]
        kept = warm[1] if warm and warm[0] == form else None
        run = kept or self.define(source)["run"]
        self.begin(case, progress, is_warm=kept is not None)
        stage = self.interpreter.call(execution.stage_of, progress)
        with self.watched():
            results = run(self.original_arrays(case), stage)
        self._warm = (form, run) if self.may_stay_warm(case) else None
        fired = self.interpreter.call(execution.fired_in, run)
        return Returned((), tuple(fired), observed=observations(results))

    def objection(self, case: Case) -> Refused | Unsupported | None:
        """Why the compiler is not to see the case: it is invalid, or beyond its capabilities."""
        try:
            ir.verify(case.module)
        except ir.DiagnosticError as error:
            if case.expect == "refuse":
                return Unsupported(f"{self.name}: an invalid module cannot be exported to it")
            return Refused(str(error))
        try:
            for step in self._steps(case):
                if not self.supports(step.operator, step.dtype):
                    raise UnsupportedError(f"it takes no {step.operator} on {step.dtype}")
                if reason := self.why_unsupported(step):
                    raise UnsupportedError(f"{step.operator}: {reason}")
        except UnsupportedError as error:
            return Unsupported(f"{self.name}: {error}")
        return None

    def explain(self, error: Exception, case: Case, stage: str) -> Unsupported | Refused | Failure:
        """What an exception means. If it is raised again, it is an internal error."""
        raise error

    def program(self, case: Case) -> Program:
        """With its symbolic sizes. The last one is kept, since checking and export both ask."""
        if self._flattened is None or self._flattened[0] is not case.module:
            self._flattened = case.module, flatten(case.module)
        return self._flattened[1]

    def _steps(self, case: Case) -> Iterator[Step]:
        if "functions" in self.features:
            return steps_of_functions(case)
        return steps_of_program(self.program(case), case, is_symbolic="symbolic" in self.features)

    def compile(self, case: Case, progress: Progress) -> Executable:
        """Raises `UnsupportedError` to decline the case."""
        # Reduction often changes only the inputs.
        source, self._warm = self.source(case), None
        if self._last and (self._last.source != source or self._last.has_changed()):
            self._last = None
        is_warm = self._last is not None
        if self._last is None:
            progress.compiling("export")
            execution.remember(source)
            with self.watched():
                built = self.interpreter.call(execution.build, source, progress, self.text_name)
            self._last = _Built(source, *built)
        executable = self._last
        self.begin(case, progress, is_warm=is_warm)
        if not self.bfloat16_as_bits:
            return executable
        return with_bfloat16_as_bits(executable, case.module.main)

    def reproducer(self, case: Case, expectation: Expectation) -> Mapping[str, str | bytes]:
        if case.original:
            assert isinstance(expectation, Baselines)
            return original.write_reproducer(self.original_script(case), case.original, expectation)
        return write_reproducer(
            self.script(case), case, expectation, bfloat16_as_bits=self.bfloat16_as_bits
        )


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


def with_bfloat16_as_bits(executable: Executable, main: ir.Function | None = None) -> Executable:
    """Each uint16 output is taken for bits, but for those that `main` declares as uint16."""
    declared = ir.tensors_in(main.types()[main.result]) if main else []
    unsigned = {number for number, x in enumerate(declared) if x.dtype == "uint16"}

    def run(*inputs: ir.Array) -> object:
        outputs: Any = executable(
            *(x.view("uint16") if x.dtype == "bfloat16" else x for x in inputs)
        )
        return [
            x.view("bfloat16") if x.dtype == "uint16" and number not in unsigned else x
            for number, x in enumerate(map(np.asarray, outputs))
        ]

    return run
