"""A campaign's findings, their causes, and how they stand against earlier ones."""

import dataclasses
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from fuzzir.campaign.store import Store
from fuzzir.campaign.summary import (
    Earlier,
    Entry,
    Summary,
    describe_entries,
    earlier_in,
    entries_in,
)
from fuzzir.case import Case
from fuzzir.case.writer import case_files, format_case
from fuzzir.report.finding_folder import SIBLING, finding_files
from fuzzir.triage.cause import Cause, gravity, is_same_kind, symptom_of
from fuzzir.triage.finding import Finding
from fuzzir.triage.grouping import Sighting
from fuzzir.triage.trigger import Call, Survey, Trigger
from fuzzir_oracles.outcome import Failure, Kind


class Findings:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.entries: dict[str, Entry] = {}
        self.earlier: dict[str, Earlier] = {}
        self.sightings: dict[Sighting, None] = {}
        self.first_by_symptom: dict[tuple[str, ...], Cause] = {}
        self._ids: dict[Cause, str] = {}
        if state := store.state:
            self.entries = {entry.id: entry for entry in entries_in(state["summary"])}
            self.earlier = {each.id: each for each in earlier_in(state["summary"])}
            for saved in state["sightings"]:
                self.add_sighting(_read_sighting(saved))
            self._ids = {Cause(*cause): name for cause, name in state["causes"]}

    def add_sighting(self, sighting: Sighting) -> None:
        self.sightings[sighting] = None
        self.first_by_symptom.setdefault(sighting.symptom, sighting.cause)

    def state(self) -> dict[str, Any]:
        return {
            "causes": [(dataclasses.astuple(cause), name) for cause, name in self._ids.items()],
            "sightings": list(map(_saved_sighting, self.sightings)),
        }

    def described(self) -> Summary:
        return describe_entries(list(self.entries.values()), list(self.earlier.values()))

    @property
    def fresh_count(self) -> int:
        return sum(not entry.reason and entry.status != "known" for entry in self.entries.values())

    def known(self) -> dict[Cause, int]:
        """Each cause that needs no more triage, with the gravity of its example."""
        return {cause: gravity(Kind(self.entries[name].kind)) for cause, name in self._ids.items()}

    def count(self, cause: Cause, cpu_seconds: float) -> bool:
        """Whether there is a finding to count it with."""
        if (entry := self.entries.get(self._ids.get(cause, ""))) is not None:
            first = min(entry.first_cpu_seconds, round(cpu_seconds, 3))
            self.entries[entry.id] = replace(entry, count=entry.count + 1, first_cpu_seconds=first)
        return entry is not None

    def keep(self, finding: Finding, cpu_seconds: float, name: str = "") -> Entry | None:
        """Gives the entry if it is one to announce. `name` is for an earlier finding's id."""
        name = name or self._ids.get(finding.cause) or finding.cause.id
        entry = Entry(
            id=name,
            kind=finding.failure.kind.value,
            blame=finding.cause.blame,
            message=finding.failure.message,
            operators=finding.case.module.operators(),
            count=0,
            first_cpu_seconds=round(cpu_seconds, 3),
            seeded=finding.cause.seeded,
            reduced=finding.reduced,
            flaky=finding.flaky,
            status=self._take_earlier(name),
            reason=finding.doubt,
        )
        for cause in (finding.cause, finding.early_cause):
            self._ids.setdefault(cause, name)
        if old := self.entries.get(name):
            if old.rank <= entry.rank:
                return None
            kept = {key: getattr(old, key) for key in ("count", "first_cpu_seconds", "status")}
            entry = replace(entry, **kept)
            self._store.put(old.path, None)
        self.entries[name] = entry
        self._store.put(entry.path, finding_files(finding))
        return entry if old is None or old.path != entry.path else None

    def adopt(self, name: str, sibling: Case, failure: Failure) -> bool:
        """Count a neighbour with that finding if it fails in the same way, and keep its case."""
        symptom, entry = symptom_of(failure), self.entries.get(name)
        alike = (
            s for s in self.sightings if s.symptom == symptom and self._ids.get(s.cause) == name
        )
        if entry is None or (sighting := next(alike, None)) is None:
            return False
        # So that random cases which meet it are counted with it too.
        self.add_sighting(replace(sighting, trigger=Survey(sibling).trigger))
        self.entries[name] = replace(entry, count=entry.count + 1)
        operators = sibling.module.operators()
        new = next((each for each in operators if each not in entry.operators), operators[0])
        self._store.put(f"{entry.path}/{SIBLING}{new}.fzr", format_case(sibling))
        return True

    def remember(self, earlier: Iterable[tuple[Earlier, Case]]) -> None:
        """With their cases, so that tonight's folder is all that tomorrow needs."""
        for each, case in earlier:
            self.earlier[each.id] = each
            self._store.put(each.path, case_files(case, "case"))

    def settle(self, name: str, case: Case, finding: Finding | None) -> Entry | Earlier | None:
        """Record that an earlier finding's case passes, or how it fails."""
        if (earlier := self.earlier.get(name)) is None:
            return None
        if finding is not None:
            is_same = not earlier.kind or is_same_kind(Kind(earlier.kind), finding.failure.kind)
            return self.keep(finding, 0.0, name if is_same or earlier.was_fixed else "")
        self._store.put(self.earlier.pop(name).path, None)
        # A corpus case that no finding gave has no identity to be met again by.
        if not earlier.was_fixed or earlier.blame:
            self.remember([(replace(earlier, passes=True), case)])
        return None if earlier.was_fixed else self.earlier[name]

    def _take_earlier(self, name: str) -> str:
        if (earlier := self.earlier.pop(name, None)) is None:
            return "new"
        self._store.put(earlier.path, None)
        return "regressed" if earlier.was_fixed or earlier.passes else "known"


def _saved_sighting(sighting: Sighting) -> list[Any]:
    trigger = sighting.trigger
    parts = [
        list(each) for each in (trigger.calls, trigger.traits, trigger.options, trigger.passes)
    ]
    return [dataclasses.astuple(sighting.cause), sighting.symptom, parts, sighting.is_per_operator]


def _read_sighting(saved: list[Any]) -> Sighting:
    cause, symptom, (calls, traits, options, passes), is_per_operator = saved
    trigger = Trigger(
        frozenset(Call(*call) for call in calls),
        frozenset(traits),
        frozenset(map(tuple, options)),
        frozenset(passes),
    )
    return Sighting(Cause(*cause), tuple(symptom), trigger, is_per_operator)
