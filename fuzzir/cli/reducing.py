"""What `reduce` does."""

import time
from dataclasses import replace
from pathlib import Path

import click

from fuzzir.campaign.replay import Replayer
from fuzzir.case.reader import load_case
from fuzzir.case.writer import format_case, save_case
from fuzzir.cli.options import check_folder, check_writable
from fuzzir.cli.output import CLEAN, complain, counted, printable
from fuzzir.errors import UsageError
from fuzzir.files import write_folder
from fuzzir.report.finding_folder import finding_files
from fuzzir.triage.record import fails_as_recorded, record_of, take_record, with_record
from fuzzir.triage.reduction import reduce_case
from fuzzir_oracles.outcome import Kind


def reduce_file(
    replayer: Replayer, path: Path, output: Path | None, report: Path | None, seconds: float
) -> int:
    if report is not None and report.exists():
        raise UsageError(f"{report}: exists already, and a report overwrites nothing")
    if report is not None:
        check_folder(report.parent)
    if output is not None:
        check_writable(output)
    case, checker = replayer.prepared(path, load_case(path))
    failing, verdict = replayer.judge(path, case, checker)
    if verdict.failure is None:
        raise UsageError(f"{path}: there is nothing to reduce; the verdict is {verdict.status}")
    if verdict.defect and not checker.expectation(case).defect:
        raise UsageError(f"{path}: cannot reduce it, since these inputs do not show it invalid")
    is_open = case.open_bug and fails_as_recorded(case, Kind(case.open_bug), verdict.failure)
    if case.open_bug and not is_open:
        complain(f"{path}: this is not its open bug, which is {record_of(case) or case.open_bug}")

    deadline = time.monotonic() + seconds
    reduction = reduce_case(checker, case, failing, verdict, lambda: time.monotonic() >= deadline)
    failure, note = reduction.failure, reduction.headline
    if reduction.place:
        note += f"\n{reduction.place} of {path.name}"
    reduced = replace(
        reduction.reducer.case, note=note, open_bug=failure.kind.value if is_open else ""
    )
    reduced = with_record(reduced, take_record(checker, reduced, failure) if is_open else "")
    if output is None:
        click.echo(format_case(reduced), nl=False)
    else:
        save_case(reduced, output)
    finding = None
    if report is not None:
        finding = reduction.finding(checker)
        write_folder(report, finding_files(finding, was_given=True))
        if finding.doubt:
            complain(f"this may be the harness's mistake, since {finding.doubt}")
    sizes = f"from {counted(len(case.operators()), 'operator')} to {len(reduced.operators())}"
    early = "" if reduction.reducer.finished else ", stopped early"
    click.echo(
        printable(f"{reduction.headline}, {sizes}{early}: {failure.message}"), err=output is None
    )
    if finding is not None:
        location = finding.location
        click.echo(printable(finding.title), err=output is None)
    else:
        location = checker.target.locate(reduced, failure, reduction.reducer.blame, checker)
    if location:
        click.echo(printable(f"it goes wrong in {location}"), err=output is None)
    return CLEAN
