"""Failures that wait for triage, since it may take only a share of the time."""

import bisect
from dataclasses import dataclass

from fuzzir.case import Case
from fuzzir_oracles.judge import Verdict

_MOST_KEPT = 500


@dataclass(frozen=True)
class Waiting:
    index: int
    case: Case
    verdict: Verdict
    failed_at_cpu_seconds: float


class Backlog:
    """What no known bug can explain goes first, and of that the smallest."""

    def __init__(self) -> None:
        self._queue: list[tuple[tuple[bool, int], Waiting]] = []

    def __len__(self) -> int:
        return len(self._queue)

    def push(self, waiting: Waiting, *, is_suspected: bool) -> None:
        rank = is_suspected, len(waiting.case.module.operators())
        bisect.insort(self._queue, (rank, waiting), key=lambda item: item[0])
        del self._queue[_MOST_KEPT:]

    def pop(self) -> Waiting:
        return self._queue.pop(0)[1]
