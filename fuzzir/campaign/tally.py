"""The running totals of a campaign, and summary.json."""

import json
import shutil
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Any

from fuzzir.campaign.driver import Report
from fuzzir.campaign.leftovers import Differences, Untriaged
from fuzzir.campaign.settings import Settings
from fuzzir.files import write_whole
from fuzzir.report.finding_folder import write_finding
from fuzzir.targets import load_target
from fuzzir.triage.cause import Cause, gravity
from fuzzir.triage.finding import Finding
from fuzzir.triage.grouping import Sighting
from fuzzir_compiler import ir
from fuzzir_oracles.judge import Status, without_particulars

SUMMARY_FORMAT = 1
_ACCOUNTS = ("total", "startup", "generate", "target", "judge", "triage")
_ERRORS_KEPT = 10
_REASONS_KEPT = 20


@dataclass
class Entry:
    """A cause, the best example of it so far, and how often it was met."""

    finding: Finding
    first_cpu_seconds: float
    count: int = 0

    @property
    def path(self) -> str:
        return f"{'doubts' if self.finding.doubt else 'findings'}/{self.finding.cause.id}"


class Tally:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.verdicts: Counter[Status] = Counter()
        self.operators: Counter[str] = Counter()
        self._calls: Counter[tuple[str, str]] = Counter()
        target = load_target(settings.target)
        self._version = target.version
        self._fired = Counter(dict.fromkeys(target.counted_rules, 0))
        self.sightings: dict[Sighting, None] = {}
        self.differences = Differences(settings.out)
        self.untriaged = Untriaged(settings.out)
        self._declined: Counter[str] = Counter()
        self._avoided = 0
        self.entries: dict[Cause, Entry] = {}
        self.cpu_seconds: defaultdict[str, float] = defaultdict(float)
        self.error_count = 0
        self.errors: list[dict[str, Any]] = []
        self._aliases: dict[Cause, Cause] = {}
        self._elements = self._tight = 0

    @property
    def cases(self) -> int:
        return self.verdicts.total()

    @property
    def findings(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if not entry.finding.doubt]

    @property
    def doubts(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.finding.doubt]

    @property
    def tight_share(self) -> float:
        return self._tight / max(self._elements, 1)

    def known(self) -> dict[Cause, int]:
        """Each cause that needs no more triage, with the gravity of its example."""
        entries = ((early, self.entries[cause].finding) for early, cause in self._aliases.items())
        return {early: gravity(finding.failure.kind) for early, finding in entries}

    def add(self, report: Report) -> Entry | None:
        """Gives the entry if the report brings a new finding."""
        for account, seconds in report.cpu_seconds.items():
            self.cpu_seconds[account] += seconds
        if report.error:
            self.error_count += 1
            if len(self.errors) < _ERRORS_KEPT:
                self.errors.append({"case": report.index, "traceback": report.error})
        if report.verdict is not None:
            self.verdicts[report.verdict.status] += 1
            self.operators.update(report.operators)
            self._calls.update(report.calls)
            self._fired.update(report.fired)
            self._elements += report.verdict.elements
            self._tight += report.verdict.tight
            self._avoided += report.avoided
            if report.verdict.status == Status.UNSUPPORTED:
                self._declined[without_particulars(report.verdict.reason)] += 1
            if report.case and report.verdict.difference:
                self.differences.add(report.case, report.verdict.difference)
            elif report.case:
                self.untriaged.add(report.index, report.case)
        if report.sighting:
            self.sightings[report.sighting] = None
        if report.triaged is None:
            return None
        self.untriaged.remove(report.index)
        is_new = isinstance(report.triaged, Finding) and self._keep(report.triaged, report)
        cause = report.triaged.cause if isinstance(report.triaged, Finding) else report.triaged
        if (entry := self.entries.get(self._aliases.get(cause, cause))) is None:
            return None
        entry.count += 1
        entry.first_cpu_seconds = min(entry.first_cpu_seconds, report.failed_at_cpu_seconds)
        return entry if is_new else None

    def _keep(self, finding: Finding, report: Report) -> bool:
        cause = finding.cause
        is_new = cause not in self.entries
        if is_new or _rank(finding) < _rank(self.entries[cause].finding):
            entry = self.entries.get(cause, Entry(finding, report.failed_at_cpu_seconds))
            better = replace(entry, finding=finding)
            write_finding(finding, self.settings.out / better.path)
            if better.path != entry.path:
                shutil.rmtree(self.settings.out / entry.path)
            self.entries[cause] = better
        self._aliases[cause] = cause
        self._aliases.setdefault(finding.early_cause, cause)
        return is_new

    def write_summary(self, wall_seconds: float) -> None:
        self.untriaged.save()
        self.differences.save()
        settings, entries = self.settings, self.findings
        seeded = sum(entry.finding.cause.seeded for entry in entries)
        by_dtype = {
            name: {dtype: self._calls[name, dtype] for dtype in each.dtypes}
            for name, each in ir.OPERATORS.items()
        }
        summary = {
            "format": SUMMARY_FORMAT,
            "target": settings.target,
            "version": self._version,
            "seed": settings.seed,
            "faults": list(settings.faults),
            "options": settings.options,
            "cases": self.cases,
            "mean_ops": self.operators.total() / max(self.cases, 1),
            "tight_share": self.tight_share,
            "wall_seconds": round(wall_seconds, 3),
            "cpu_seconds": {account: round(self.cpu_seconds[account], 3) for account in _ACCOUNTS},
            "verdicts": {status.value: self.verdicts[status] for status in Status},
            "finding_counts": {"real": len(entries) - seeded, "seeded": seeded},
            "findings": [_describe(entry) for entry in entries],
            "doubts": [{**_describe(e), "reason": e.finding.doubt} for e in self.doubts],
            "contract_differences": self.differences.describe(),
            "untriaged_count": len(self.untriaged),
            "avoided_cases": self._avoided,
            "unsupported_reasons": dict(self._declined.most_common(_REASONS_KEPT)),
            "operator_counts": dict(sorted(self.operators.items())),
            "operator_dtype_counts": by_dtype,
            "rule_counts": dict(sorted(self._fired.items())),
            "not_reached": [
                *(
                    f"{op} {dtype}"
                    for op, counts in by_dtype.items()
                    for dtype, n in counts.items()
                    if not n and (op, dtype) in settings.scope.calls
                ),
                *(rule for rule, count in self._fired.items() if not count),
            ],
            "harness_error_count": self.error_count,
            "harness_errors": self.errors,
        }
        write_whole(settings.out / "summary.json", json.dumps(summary, indent=2) + "\n")


def _rank(finding: Finding) -> tuple[int, ...]:
    size = len(finding.case.module.operators())
    return bool(finding.doubt), -gravity(finding.failure.kind), not finding.reduced, size


def _describe(entry: Entry) -> dict[str, Any]:
    finding = entry.finding
    return {
        "id": finding.cause.id,
        "kind": finding.failure.kind.value,
        "blame": finding.cause.blame,
        "message": finding.failure.message,
        "operators": finding.case.module.operators(),
        "count": entry.count,
        "first_cpu_seconds": round(entry.first_cpu_seconds, 3),
        "path": entry.path,
        "seeded": finding.cause.seeded,
        "reduced": finding.reduced,
        "flaky": finding.flaky,
    }
