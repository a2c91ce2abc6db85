"""Shrinkers of the cases that must run before a case for it to fail."""

from collections.abc import Iterator
from dataclasses import replace

from fuzzir.case import Case
from fuzzir.case.excerpts import halves
from fuzzir.triage.shrink.graph import keep_one_input_set


def drop_earlier_cases(case: Case) -> Iterator[Case]:
    """All of them, then each half, each quarter, and so on."""
    before, length = case.before, len(case.before)
    while length:
        for start in range(0, len(before), length):
            yield replace(case, before=before[:start] + before[start + length :])
        length //= 2


def halve_earlier_case(case: Case) -> Iterator[Case | None]:
    before = case.before
    for place, earlier in enumerate(before):
        if earlier.expect != "refuse":
            for part in (*keep_one_input_set(earlier), *halves(earlier)):
                yield part and replace(case, before=(*before[:place], part, *before[place + 1 :]))
