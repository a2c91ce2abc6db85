"""A campaign's progress: a live bar on a terminal, and elsewhere a plain line at intervals."""

import sys
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from fuzzir.campaign.settings import Settings
from fuzzir.campaign.tally import Entry, Tally
from fuzzir.cli.output import counted, printable, say
from fuzzir_oracles.judge import Status

_LIVE_INTERVAL, _PLAIN_INTERVAL = 0.25, 15.0


class Display:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._live = sys.stderr.isatty()
        self._shown_at = 0.0
        columns = TimeElapsedColumn(), BarColumn(20), TextColumn("{task.description}", markup=False)
        # Refreshed by hand: a thread would not mix with the forks.
        self._bar = Progress(
            *columns,
            console=Console(stderr=True, soft_wrap=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )
        self._task = self._bar.add_task("starting", total=1.0)

    def __enter__(self) -> Self:
        settings = self._settings
        faults = f", seeded with {', '.join(settings.faults)}" * bool(settings.faults)
        jobs = counted(settings.jobs, "job")
        say(f"fuzzing {settings.target}{faults}: seed {settings.seed}, {jobs}")
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def update(self, tally: Tally, seconds: float) -> None:
        if seconds - self._shown_at < (_LIVE_INTERVAL if self._live else _PLAIN_INTERVAL):
            return
        self._shown_at = seconds
        rate = f"{tally.cases / seconds:.0f} a second"
        line = f"{counted(tally.cases, 'case')}, {rate}, {_findings(tally)}"
        if not self._live:
            print(f"{seconds:.0f}s: {line}", file=sys.stderr, flush=True)
            return
        ends = (seconds, self._settings.seconds), (tally.cases, self._settings.cases)
        done = max(value / end for value, end in ends if end)
        self._bar.update(self._task, completed=done, description=line, refresh=True)

    def announce(self, entry: Entry) -> None:
        finding = entry.finding
        operators = ", ".join(finding.case.module.operators()) or "no operator"
        label = "seeded finding" if finding.cause.seeded else "finding"
        label = f"the harness's doubt, since {finding.doubt}" if finding.doubt else label
        for line in (
            f"{label}: {finding.failure.kind} in {finding.cause.blame} ({operators})",
            f"  {finding.failure.message}",
            f"  {self._settings.out / entry.path}",
        ):
            print(printable(line), flush=True)

    def conclude(self, tally: Tally) -> None:
        verdicts = ", ".join(f"{tally.verdicts[status]:,} {status}" for status in Status)
        used = f"{tally.cpu_seconds['total']:.1f} CPU seconds"
        say(f"{counted(tally.cases, 'case')} in {used}: {verdicts}")
        if counts := tally.differences.counts:
            fields = ", ".join(f"{count:,} {field}" for field, count in counts.most_common())
            say(f"contract differences, which are not bugs: {fields}")
        if tally.doubts:
            say(f"{counted(len(tally.doubts), 'doubt')} about the harness itself; see doubts/")
        if tally.untriaged:
            say(f"{counted(len(tally.untriaged), 'failing case')} left unreduced; see untriaged/")
        say(f"{_findings(tally)}; see {self._settings.out / 'summary.json'}")


def _findings(tally: Tally) -> str:
    seeded = sum(entry.finding.cause.seeded for entry in tally.findings)
    real = counted(len(tally.findings) - seeded, "real finding")
    return f"{real}, {seeded} seeded" if tally.settings.faults else real
