"""What `replay`, `reduce` and `exec` do."""

import contextlib
import io
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from fuzzir.case import Case, OptionValue
from fuzzir.case_reader import load_case
from fuzzir.case_writer import format_case, save_case
from fuzzir.checker import Checker
from fuzzir.cli.output import BAD_USAGE, CLEAN, FOUND, complain, counted, printable, say
from fuzzir.errors import CaseError, UsageError
from fuzzir.files import write_whole
from fuzzir.report.finding_folder import write_finding
from fuzzir.sandbox import Limits
from fuzzir.targets import TARGETS, check_named_by_case, install_command, load_target
from fuzzir.triage.cause import Cause, is_same_kind
from fuzzir.triage.finding import make_finding
from fuzzir.triage.reducer import Reducer
from fuzzir.triage.vetting import second_opinion, vetted
from fuzzir_compiler import ir
from fuzzir_compiler.ir.text.source import unknown
from fuzzir_oracles.bounded import leaves
from fuzzir_oracles.contract import STRICT
from fuzzir_oracles.errors import TooLargeError
from fuzzir_oracles.judge import Status, Verdict, expect
from fuzzir_oracles.outcome import Failure, Kind, Outcome, Refused, Returned, arrays_in

_REFERENCE = "reference"


class Workbench(contextlib.ExitStack):
    """Keeps a worker for each target that its cases name."""

    def __init__(
        self,
        target: str | None,
        faults: Sequence[str],
        options: Mapping[str, OptionValue],
        timeout: float,
        memory: int,
    ) -> None:
        super().__init__()
        self._target, self._faults, self._options = target, faults, options
        self._limits = Limits(timeout, memory)
        self._checkers: dict[str, Checker] = {}

    def replay(self, paths: Sequence[Path], *, strict: bool) -> int:
        # A wrong flag is one error, not one for each file.
        if self._target or self._faults:
            blank = Case(ir.Module(), ()).with_options(self._options)
            self._checker(self._target or "mini").target.check_settings(blank)
        counts: Counter[str] = Counter()
        for path in _case_files(paths):
            try:
                status, reason = self._replayed(path, strict=strict)
            except CaseError as error:
                complain(str(error))
                counts["bad"] += 1
                continue
            counts[status] += 1
            say(f"{status.upper()} {path}" + f": {reason}" * bool(reason))
        if counts.total() > 1:
            say(
                f"{counted(counts.total(), 'case')}: "
                + ", ".join(f"{n} {k}" for k, n in counts.items())
            )
        if counts["bad"]:
            return BAD_USAGE
        unexpected = Status.FAIL, Status.INCONCLUSIVE, "fixed"
        return FOUND if any(counts[each] for each in unexpected) else CLEAN

    def _replayed(self, path: Path, *, strict: bool) -> tuple[str, str]:
        """A word for the result, and the reason."""
        case = load_case(path)
        is_optional = case.open_bug and not self._target and case.target in TARGETS
        if is_optional and (command := install_command(case.target)):
            return "skipped", f"an open bug of a target that is not installed: {command}"
        case, checker = self._prepared(path, case)
        verdict = self._judge(path, case, checker)
        if failure := verdict.failure:
            is_known = bool(case.open_bug) and is_same_kind(Kind(case.open_bug), failure.kind)
            return "open" if is_known else Status.FAIL, f"{failure.kind}: {failure.message}"
        if case.open_bug and verdict.status == Status.PASS:
            return "fixed", "it passes now, so remove its open_bug line"
        if difference := verdict.difference:
            reason = f"contract: {difference.signature}: {difference.message}"
            return Status.FAIL if strict else verdict.status, reason
        is_refused = verdict.status == Status.PASS and bool(verdict.reason)
        return verdict.status, "refused, as expected: " * is_refused + verdict.reason

    def reduce(self, path: Path, output: Path | None, report: Path | None, seconds: float) -> int:
        if report is not None and report.exists():
            raise UsageError(f"{report}: exists already, and a report overwrites nothing")
        if output is not None and (output.is_dir() or not output.parent.is_dir()):
            raise UsageError(f"{output}: cannot write a file there")
        case, checker = self._open(path)
        verdict = self._judge(path, case, checker)
        if verdict.failure is None:
            raise UsageError(f"{path}: there is nothing to reduce; the verdict is {verdict.status}")
        if verdict.defect and not checker.expectation(case).defect:
            raise UsageError(f"{path}: cannot reduce it, since these inputs do not show it invalid")
        deadline = time.monotonic() + seconds
        reducer = Reducer(checker, case, verdict, lambda: time.monotonic() >= deadline)
        with contextlib.suppress(KeyboardInterrupt):
            reducer.reduce_fully()
        failure = reducer.verdict.failure or verdict.failure
        reduced = replace(reducer.case, note=f"{failure.kind} in {reducer.blame}")
        if output is None:
            click.echo(format_case(reduced), nl=False)
        else:
            save_case(reduced, output)
        if report is not None:
            self._report(checker, reducer, case, report)
        sizes = len(case.module.operators()), len(reduced.module.operators())
        early = ", stopped early" * (not reducer.finished)
        line = f"{reduced.note}, from {counted(sizes[0], 'operator')} to {sizes[1]}{early}"
        click.echo(printable(f"{line}: {failure.message}"), err=output is None)
        return CLEAN

    def _report(self, checker: Checker, reducer: Reducer, original: Case, folder: Path) -> None:
        reducer.case = replace(reducer.case, open_bug="")
        cause = Cause("", reducer.blame, "", bool(self._faults))
        finding = make_finding(checker, reducer, original, cause, cause, flaky=False)
        torch = second_opinion()
        finding = vetted(finding, checker, self.enter_context(torch) if torch else None)
        write_finding(finding, folder)
        if finding.doubt:
            complain(f"this may be the harness's mistake, since {finding.doubt}")

    def execute(self, path: Path, save: Path | None, dump_after: str | None) -> int:
        if self._target == _REFERENCE:
            if dump_after or self._faults or self._options:
                raise UsageError("the reference has no passes, faults or options")
            outputs = _reference_outputs(path)
        else:
            case, checker = self._open(path)
            stopped = self._dump(case, checker, dump_after) if dump_after else None
            outcome = stopped or checker.run(case)
            if isinstance(outcome, Failure):
                if not outcome.stage and (problem := checker.expectation(case).problem):
                    raise CaseError(f"{path}: {outcome.message}, where {problem}")
                complain(f"{path}: {outcome.kind}: {outcome.message}")
                return FOUND
            if not isinstance(outcome, Returned):
                reason = outcome.diagnostic if isinstance(outcome, Refused) else outcome.reason
                raise CaseError(f"{path}: {reason}")
            outputs = [arrays_in(run.result) for run in outcome.runs]
        for number, arrays in enumerate(outputs):
            place = f" of input set {number}" * (len(outputs) > 1)
            for position, array in enumerate(arrays):
                type_ = ir.TensorType(array.shape, str(array.dtype))
                # As comments, so that what --dump-after prints still parses.
                values = np.array2string(_portable(array), floatmode="unique")
                text = f"output {position}{place}: {type_}\n{values}"
                click.echo(
                    "\n".join(f"{'# ' * bool(dump_after)}{line}" for line in text.split("\n"))
                )
        if save is not None:
            np.savez(
                buffer := io.BytesIO(),
                *(_portable(array) for arrays in outputs for array in arrays),
            )
            write_whole(save, buffer.getvalue())
        return CLEAN

    def _dump(self, case: Case, checker: Checker, name: str) -> Outcome | None:
        passes = checker.target.passes(case)
        if name not in passes:
            raise UsageError(
                f"{unknown('pass', name, passes)} (this case runs {', '.join(passes) or 'none'})"
            )
        lowered = checker.sandbox.call(
            "lower", replace(case, passes=passes[: passes.index(name) + 1])
        )
        if not isinstance(lowered, ir.Module):
            outcome: Outcome = lowered
            return outcome
        click.echo(ir.format_module(lowered))
        return None

    def _checker(self, name: str) -> Checker:
        if name not in self._checkers:
            checker = Checker(load_target(name, self._faults), self._limits)
            self._checkers[name] = self.enter_context(checker)
        return self._checkers[name]

    def _open(self, path: Path) -> tuple[Case, Checker]:
        return self._prepared(path, load_case(path))

    def _prepared(self, path: Path, case: Case) -> tuple[Case, Checker]:
        case = case.for_target(self._target or case.target).with_options(self._options)
        try:
            if not self._target:
                check_named_by_case(case.target)
            checker = self._checker(case.target)
            checker.target.check_settings(case)
        except UsageError as error:
            raise CaseError(f"{path}: {error}") from None
        return case, checker

    def _judge(self, path: Path, case: Case, checker: Checker) -> Verdict:
        outcome, expectation = checker.run(case), checker.expectation(case, STRICT)
        # The reference sees only these inputs, so it cannot vouch for a module that is refused.
        if isinstance(outcome, Refused) and (
            case.expect == "pass" or (case.expect == "accept" and expectation.defect)
        ):
            raise CaseError(f"{path}: the module is invalid: {outcome.diagnostic}")
        if isinstance(expectation.problem, TooLargeError) and case.expect != "refuse":
            raise CaseError(f"{path}: too large to judge: {expectation.problem}")
        verdict = checker.judge(case, outcome, expectation, naming_liberty=True)
        # Empty outputs of the right types are all that such a case can ask for.
        is_empty = (
            verdict.status == Status.INCONCLUSIVE
            and not expectation.problem
            and not verdict.elements
            and not verdict.difference
        )
        return Verdict(Status.PASS) if is_empty else verdict


def _case_files(paths: Sequence[Path]) -> Iterator[Path]:
    listed = [sorted(path.rglob("*.fzr")) if path.is_dir() else [path] for path in paths]
    for path, files in zip(paths, listed, strict=True):
        if not files:
            raise UsageError(f"{path}: there is no .fzr file in this folder")
    return (file for files in listed for file in files)


def _reference_outputs(path: Path) -> list[list[ir.Array]]:
    """The centre of each bound, in the output's dtype. An unknown float is NaN."""
    case = load_case(path)
    expectation = expect(case.module, case.arrays())
    if expectation.problem:
        raise CaseError(f"{path}: the reference has no result: {expectation.problem}")
    return [
        [t.centre.astype(t.dtype) if t.is_float else t.sample() for t in leaves(result)]
        for result in expectation.results
    ]


def _portable(array: ir.Array) -> ir.Array:
    """NumPy's files have no bfloat16, and float32 holds each of its values."""
    return array.astype("float32") if array.dtype == "bfloat16" else array
