"""Coverage feedback, for ablations.py: keep cases that reach something new, and mutate them.

A case is kept as the numbers that were drawn for it, so that every mutant is a valid case.
"""

import random
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from fuzzir.case import Case
from fuzzir.generate.draw import SeededDraw
from fuzzir_compiler import ir


class ReplayedDraw(SeededDraw):
    """Gives those numbers first, and then new ones. `drawn` keeps all that it gave."""

    def __init__(self, seed: int, numbers: Sequence[float] = ()) -> None:
        super().__init__(seed)
        self.drawn: list[float] = []
        given, fresh = iter(numbers), self._random

        def recorded() -> float:
            self.drawn.append(next(given, None) or fresh())
            return self.drawn[-1]

        self._random = recorded


@dataclass
class Parent:
    numbers: list[float]
    # The faults that it or its ancestors met. Meeting one again is nothing new.
    met: frozenset[str] = frozenset()
    children: int = 0


@dataclass
class Corpus:
    chance: random.Random
    parents: list[Parent] = field(default_factory=list)
    seen: set[Hashable] = field(default_factory=set)

    def offer(self, parent: Parent, reached: set[Hashable]) -> None:
        if reached - self.seen:
            self.parents.append(parent)
            self.seen |= reached

    def mutant(self) -> Parent:
        """Of a parent with few children: its start, a splice, or a few numbers changed."""
        parent = min(self.chance.choices(self.parents, k=3), key=lambda each: each.children)
        parent.children += 1
        numbers = parent.numbers[: self.chance.randrange(len(parent.numbers))]
        match self.chance.choice(("start", "splice", "change")):
            case "splice":
                other = self.chance.choice(self.parents)
                rest = other.numbers[self.chance.randrange(len(other.numbers)) :]
                return Parent(numbers + rest, parent.met | other.met)
            case "change":
                numbers = list(parent.numbers)
                for _ in range(self.chance.randint(1, 4)):
                    numbers[self.chance.randrange(len(numbers))] = self.chance.random()
        return Parent(numbers, parent.met)


def pairs(case: Case) -> Iterator[Hashable]:
    """Each producer with its consumer."""
    for function in case.module.functions:
        calls = {b.name: b.value for b in function.body if isinstance(b.value, ir.OpCall)}
        for call in calls.values():
            yield from ((calls[arg].op, call.op) for arg in call.args if arg in calls)


def branches(run: Callable[[], object]) -> set[Hashable]:
    """The jumps from line to line that the compiler's passes and backend make."""
    taken: set[Hashable] = set()

    def enter(frame: FrameType, *_: object) -> Any:
        file, last = frame.f_code.co_filename, frame.f_lineno
        if "fuzzir_compiler" not in file or "/ir/" in file:
            return None

        def step(frame: FrameType, *_: object) -> Any:
            nonlocal last
            taken.add((file, last, frame.f_lineno))
            last = frame.f_lineno
            return step

        return step

    sys.settrace(enter)
    try:
        run()
    finally:
        sys.settrace(None)
    return taken
