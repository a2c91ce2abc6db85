"""What `reduce` and `exec` do."""

import contextlib
import io
import time
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from fuzzir.campaign.replay import Replayer
from fuzzir.case import Case
from fuzzir.case.reader import load_case
from fuzzir.case.writer import format_case, save_case
from fuzzir.cli.options import check_writable
from fuzzir.cli.output import CLEAN, FOUND, complain, counted, printable
from fuzzir.errors import CaseError, UsageError
from fuzzir.files import write_folder, write_whole
from fuzzir.report.finding_folder import finding_files
from fuzzir.run.check import Checker
from fuzzir.triage.bucket import Bucket
from fuzzir.triage.confirm import confirmed, second_opinion
from fuzzir.triage.finding import make_finding
from fuzzir.triage.record import fails_as_recorded, record_of, take_record, with_record
from fuzzir.triage.reducer import Reducer, narrowed
from fuzzir_compiler import ir
from fuzzir_compiler.ir.text.source import unknown
from fuzzir_oracles.bounded import leaves
from fuzzir_oracles.judge import expect
from fuzzir_oracles.outcome import Failure, Kind, Outcome, Refused, Returned, arrays_in

_REFERENCE = "reference"


class Workbench(Replayer):
    def reduce(self, path: Path, output: Path | None, report: Path | None, seconds: float) -> int:
        if report is not None and report.exists():
            raise UsageError(f"{report}: exists already, and a report overwrites nothing")
        if output is not None:
            check_writable(output)
        case, checker = self.prepared(path, load_case(path))
        failing, verdict = self.judge(path, case, checker)
        if verdict.failure is None:
            raise UsageError(f"{path}: there is nothing to reduce; the verdict is {verdict.status}")
        if verdict.defect and not checker.expectation(case).defect:
            raise UsageError(f"{path}: cannot reduce it, since these inputs do not show it invalid")
        is_open = case.open_bug and fails_as_recorded(case, Kind(case.open_bug), verdict.failure)
        if case.open_bug and not is_open:
            complain(
                f"{path}: this is not its open bug, which is {record_of(case) or case.open_bug}"
            )
        deadline = time.monotonic() + seconds

        def is_late() -> bool:
            return time.monotonic() >= deadline

        if failing is case:
            failing, verdict = narrowed(checker, case, verdict, is_late)
        reducer = Reducer(checker, failing, verdict, is_late)
        with contextlib.suppress(KeyboardInterrupt):
            reducer.reduce_fully()
        failure = reducer.verdict.failure
        assert failure
        summary = f"{failure.kind} in {reducer.blame}"
        place = f"\nreduced from {failing.note} of {path.name}" * (failing is not case)
        reduced = replace(
            reducer.case, note=summary + place, open_bug=failure.kind.value if is_open else ""
        )
        reduced = with_record(reduced, take_record(checker, reduced, failure) if is_open else "")
        if output is None:
            click.echo(format_case(reduced), nl=False)
        else:
            save_case(reduced, output)
        if report is not None:
            self._report(checker, reducer, case, report)
        sizes = len(case.module.operators()), len(reduced.module.operators())
        early = ", stopped early" * (not reducer.finished)
        line = f"{summary}, from {counted(sizes[0], 'operator')} to {sizes[1]}{early}"
        click.echo(printable(f"{line}: {failure.message}"), err=output is None)
        return CLEAN

    def _report(self, checker: Checker, reducer: Reducer, original: Case, folder: Path) -> None:
        reducer.case = replace(reducer.case, open_bug="")
        bucket = Bucket("", reducer.blame, "", bool(self.overrides.faults))
        finding = make_finding(checker, reducer, original, bucket, bucket, flaky=False)
        torch = second_opinion()
        finding = confirmed(finding, checker, self.enter_context(torch) if torch else None)
        write_folder(folder, finding_files(finding))
        if finding.doubt:
            complain(f"this may be the harness's mistake, since {finding.doubt}")

    def execute(self, path: Path, save: Path | None, dump_after: str | None) -> int:
        if self.overrides.target == _REFERENCE:
            if dump_after or self.overrides.faults or self.overrides.options:
                raise UsageError("the reference has no passes, faults or options")
            outputs = _reference_outputs(path)
        else:
            case, checker = self.prepared(path, load_case(path))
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
