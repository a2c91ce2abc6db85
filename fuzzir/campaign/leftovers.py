"""Cases that a campaign keeps beside its findings."""

import contextlib
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from fuzzir.case import Case
from fuzzir.case_writer import save_case
from fuzzir.triage.shrink import cost
from fuzzir_oracles.outcome import Failure

_UNTRIAGED_KEPT = 100


class Differences:
    """By the field of the contract that allows them: a count, and the smallest example."""

    def __init__(self, out: Path) -> None:
        self._out = out
        self.counts: Counter[str] = Counter()
        self._examples: dict[str, tuple[Case, Failure]] = {}
        self._unsaved: set[str] = set()

    def add(self, case: Case, difference: Failure) -> None:
        field = difference.signature
        self.counts[field] += 1
        if field not in self._examples or cost(case)[1:] < cost(self._examples[field][0])[1:]:
            self._examples[field] = case, difference
            self._unsaved.add(field)

    def save(self) -> None:
        while self._unsaved:
            field = self._unsaved.pop()
            (self._out / "contract").mkdir(exist_ok=True)
            case = replace(self._examples[field][0], note=f"contract difference: {field}")
            save_case(case, self._out / _path(field))

    def describe(self) -> list[dict[str, Any]]:
        return [
            {
                "field": field,
                "count": count,
                "message": self._examples[field][1].message,
                "operators": self._examples[field][0].module.operators(),
                "path": _path(field),
            }
            for field, count in self.counts.most_common()
        ]


def _path(field: str) -> str:
    return f"contract/{field}.fzr"


class Untriaged:
    """Failures that triage has not got to. All are counted, and the first ones are kept."""

    def __init__(self, out: Path) -> None:
        self._folder = out / "untriaged"
        self._indices: set[int] = set()
        self._unsaved: dict[int, Case] = {}
        self._saved: set[int] = set()

    def __len__(self) -> int:
        return len(self._indices)

    def add(self, index: int, case: Case) -> None:
        self._indices.add(index)
        if len(self._saved) + len(self._unsaved) < _UNTRIAGED_KEPT:
            self._unsaved[index] = case

    def remove(self, index: int) -> None:
        self._indices.discard(index)
        self._unsaved.pop(index, None)
        if index in self._saved:
            self._saved.remove(index)
            (self._folder / f"{index}.fzr").unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # Unless it is empty.
                self._folder.rmdir()

    def save(self) -> None:
        while self._unsaved:
            index, case = self._unsaved.popitem()
            self._folder.mkdir(exist_ok=True)
            save_case(case, self._folder / f"{index}.fzr")
            self._saved.add(index)
