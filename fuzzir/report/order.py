"""The order in which findings are read: what is new first, and within that the worst."""

from typing import Any

from fuzzir.campaign.summary import FRESH, STATUSES, Entry
from fuzzir.triage.pattern import EMPTY, LARGE, NON_FINITE, Pattern, Way
from fuzzir_oracles.outcome import Kind

# The worst come first. Nothing warns a compiler's user of a wrong result.
_HARMS = {
    "wrong result": (Kind.WRONG_VALUE, Kind.NON_FINITE, Kind.WRONG_TYPE, Kind.CHANGED_INPUT),
    "crash": (Kind.CRASH, Kind.OUT_OF_BOUNDS),
    "hang": (Kind.TIMEOUT,),
    "out of memory": (Kind.OUT_OF_MEMORY,),
}
_ERROR = "error"
_SLIGHT = frozenset({Way.ROUNDS, Way.IN_16_BITS, Way.SIGN_OF_ZERO})
# Real models hold values up to this size.
_USUAL = 100


def harm(kind: str) -> str:
    return next((words for words, kinds in _HARMS.items() if kind in kinds), _ERROR)


def reading_order(entry: Entry, pattern: Pattern | None = None) -> tuple[Any, ...]:
    pattern = pattern or Pattern()
    return (
        0 if entry.status in FRESH else STATUSES.index(entry.status),
        entry.wont_fix,
        entry.seeded,
        [*_HARMS, _ERROR].index(harm(entry.kind)),
        _is_slight(pattern),
        _needs_rare_values(pattern),
        entry.flaky,
        entry.first_cpu_seconds,
    )


def _is_slight(pattern: Pattern) -> bool:
    """Whether only the last digits are wrong, or the sign of a zero."""
    return bool(pattern.ways) and pattern.ways <= _SLIGHT


def _needs_rare_values(pattern: Pattern) -> bool:
    classes = pattern.value_classes - ({LARGE} if 0 < abs(pattern.least_large) < _USUAL else set())
    return bool(classes or pattern.traits & {EMPTY, NON_FINITE}) or pattern.is_told_by_its_way
