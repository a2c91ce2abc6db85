"""Cases that a campaign keeps beside its findings."""

from dataclasses import replace

from fuzzir.campaign.jobs import Waiting
from fuzzir.campaign.store import Store
from fuzzir.campaign.summary import Summary
from fuzzir.case import Case
from fuzzir.case.reader import load_case
from fuzzir.case.writer import format_case
from fuzzir_oracles.outcome import Failure

_UNTRIAGED_KEPT = 100


class Differences:
    """By the field of the contract that allows them: a count, and the smallest example."""

    def __init__(self, store: Store) -> None:
        self._store = store
        saved = store.state["summary"]["contract_differences"] if store.state else []
        self._by_field: dict[str, Summary] = {each["field"]: each for each in saved}

    def add(self, case: Case, difference: Failure) -> None:
        field, operators = difference.signature, case.module.operators()
        entry = self._by_field.setdefault(field, {"field": field, "count": 0})
        entry["count"] += 1
        if "operators" not in entry or len(operators) < len(entry["operators"]):
            entry.update(message=difference.message, operators=operators, path=example_path(field))
            example = replace(case, note=f"contract difference: {field}")
            self._store.put(entry["path"], format_case(example))

    def described(self) -> list[Summary]:
        return sorted(self._by_field.values(), key=lambda each: -each["count"])


def example_path(field: str) -> str:
    return f"contract/{field}.fzr"


class Untriaged:
    """The first failures that triage has not got to, as they were generated."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._unsaved: dict[int, Waiting] = {}
        # By case, when it failed.
        self._saved: dict[int, float] = dict(store.state.get("untriaged", ()))

    def state(self) -> list[tuple[int, float]]:
        """Most are triaged within moments, so none is written before a commit."""
        for index, waiting in self._unsaved.items():
            self._store.put(_path(index), format_case(waiting.case))
            self._saved[index] = waiting.failed_at_cpu_seconds
        self._unsaved.clear()
        return list(self._saved.items())

    def read_back(self) -> list[Waiting]:
        paths = {index: self._store.folder / _path(index) for index in self._saved}
        return [
            Waiting(index, load_case(path), None, self._saved[index])
            for index, path in paths.items()
            if path.exists()
        ]

    def add(self, waiting: Waiting) -> None:
        if len(self._saved) + len(self._unsaved) < _UNTRIAGED_KEPT:
            self._unsaved[waiting.index] = waiting

    def remove(self, index: int) -> None:
        self._unsaved.pop(index, None)
        if self._saved.pop(index, None) is not None:
            self._store.put(_path(index), None)


def _path(index: int) -> str:
    return f"untriaged/{index}.fzr"
