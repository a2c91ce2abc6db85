"""Keeps a campaign away from the bugs that it has already found."""

from collections import Counter
from collections.abc import Iterable

from fuzzir.case import Case
from fuzzir.generate.draw import Draw
from fuzzir.triage.trigger import Survey, Trigger

# Some cases must still get through, since another bug may lie behind a known one.
_MOST_AVOIDED = 0.9
_EAGERNESS = 2
_DOUBT = 3


class Steering:
    """A trigger is avoided as far as the cases that hold it have failed."""

    def __init__(self) -> None:
        self._runs: Counter[Trigger] = Counter()
        self._failures: Counter[Trigger] = Counter()

    @staticmethod
    def held(case: Case, triggers: Iterable[Trigger]) -> list[Trigger]:
        # Most cases lack the operators of every trigger, and need no survey.
        operators = set(case.module.operators())
        likely = [each for each in triggers if each.operators <= operators]
        return list(filter(Survey(case).matches, dict.fromkeys(likely))) if likely else []

    def avoids(self, held: Iterable[Trigger], draw: Draw) -> bool:
        rates = ((self._failures[each] + 1) / (self._runs[each] + _DOUBT) for each in held)
        return draw.chance(min(_EAGERNESS * max(rates, default=0), _MOST_AVOIDED))

    def record(self, held: Iterable[Trigger], *, failed: bool) -> None:
        for trigger in held:
            self._runs[trigger] += 1
            self._failures[trigger] += failed
