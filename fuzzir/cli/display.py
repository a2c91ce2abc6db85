"""What a campaign prints: its progress, each finding, and its last lines."""

from pathlib import Path
from typing import Self

from fuzzir.campaign.statistics import Statistics
from fuzzir.campaign.summary import Earlier, Entry, Summary, fails, unfired, why_unchecked
from fuzzir.cli.output import CLEAN, FOUND, counted, printable, say
from fuzzir.cli.progress import Meter
from fuzzir.errors import HarnessError
from fuzzir.report.charts import possible_rules
from fuzzir.report.morning import FILE as REPORT
from fuzzir.report.relaxations import in_words


class Display:
    def __init__(self, statistics: Statistics) -> None:
        self._settings, self._cases_before = statistics.settings, statistics.totals.cases
        self._meter = Meter(statistics.earlier_wall_seconds)

    def __enter__(self) -> Self:
        settings = self._settings
        faults = f", seeded with {', '.join(settings.faults)}" * bool(settings.faults)
        jobs = f"on {settings.scheduler}" if settings.scheduler else counted(settings.jobs, "job")
        resumed = f", resumed after {counted(self._cases_before, 'case')}" * bool(
            self._cases_before
        )
        say(f"fuzzing {settings.target}{faults}: seed {settings.seed}, {jobs}{resumed}")
        self._meter.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._meter.__exit__()

    def update(self, statistics: Statistics, seconds: float) -> None:
        if not self._meter.is_due(seconds):
            return
        cases, findings = statistics.totals.cases, _findings(statistics.findings.described())
        line = f"{counted(cases, 'case')}, {cases / seconds:.0f} a second, {findings}"
        settings = self._settings
        ends = (seconds, settings.seconds), (cases * settings.shard[1], settings.cases)
        self._meter.show(seconds, line, max((n / end for n, end in ends if end), default=0))

    def announce(self, entry: Entry | Earlier) -> None:
        if isinstance(entry, Earlier):
            lines = [f"fixed: {entry.id}"]
        elif entry.status == "known":
            lines = [f"known: {entry.id}"]
        elif entry.status == "present" and not entry.reason:
            lines = [f"already present in the baseline: {entry.title or entry.id}"]
        else:
            label = f"{'regressed ' * (entry.status != 'new')}{'seeded ' * entry.seeded}finding"
            label = f"suspected false positive, since {entry.reason}" if entry.reason else label
            operators = ", ".join(entry.operators) or "no operator"
            lines = [
                f"{label}: {entry.kind} in {entry.blame} ({operators}){', flaky' * entry.flaky}",
                *([f"  {entry.title}"] if entry.title else []),
                f"  {entry.message}",
                f"  {self._settings.out / entry.path}",
            ]
        print("\n".join(map(printable, lines)), flush=True)


def conclude(summary: Summary, folder: Path) -> int:
    """Print a campaign's last lines, and give its exit status."""
    verdicts = ", ".join(f"{count:,} {status}" for status, count in summary["verdicts"].items())
    used = f"{summary['cpu_seconds']['total']:.1f} CPU seconds"
    say(f"{counted(summary['cases'], 'case')} in {used}: {verdicts}")
    if passes := summary["passes"]:
        dropped = f"{summary['dropped_cases']:,} more were dropped for firing nothing"
        say(f"{summary['aimed_cases']:,} of them made {' or '.join(passes)} fire; {dropped}")
    elif rules := summary["rule_counts"]:
        fired = sum(map(bool, rules.values()))
        say(f"{fired:,} of the target's {possible_rules(summary):,} optimisations fired")
    if differences := summary["contract_differences"]:
        fields = ", ".join(
            f"{in_words(e['field'])} ({counted(e['count'], 'case')})" for e in differences
        )
        say(f"not bugs, since the target's contract allows them: {fields}")
    if doubts := summary["doubts"]:
        say(f"{counted(len(doubts), 'suspected false positive')}; see doubts/")
    if untriaged := summary["untriaged_count"]:
        say(f"{counted(untriaged, 'failing case')} left untriaged; see untriaged/")
    if unchecked := summary["unchecked"]:
        say(f"{counted(len(unchecked), 'earlier finding')} neither confirmed nor seen to pass")
    say(f"{_findings(summary)}; see {folder / REPORT}")
    if errors := summary["harness_error_count"]:
        raise HarnessError(f"the harness failed {errors} times; see summary.json")
    if fails(summary):
        if unfired(summary):
            say(why_unchecked(summary))
        return FOUND
    if reason := why_unchecked(summary):
        raise HarnessError(reason)
    return CLEAN


def _findings(summary: Summary) -> str:
    counts, statuses = summary["finding_counts"], summary["status_counts"]
    words = counted(counts["real"], "real finding")
    words += f", {counts['seeded']} seeded" * bool(counts["seeded"])
    if statuses["new"] == sum(statuses.values()):
        return words
    return f"{words} ({', '.join(f'{count} {status}' for status, count in statuses.items())})"
