"""What each part of the fuzzer adds: the CPU seconds between hits of each seeded fault.

Each case runs with all faults on, and bisection says which of them it meets.
"""

import contextlib
import json
import math
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import click
from feedback import Corpus, Parent, ReplayedDraw, branches, pairs
from parts import MODULES, PARTS, draw_with_parts, only_modules
from tolerance import is_beyond_tolerance
from twins import twins_disagree

from fuzzir.case import Case
from fuzzir.run.check import Checker
from fuzzir.run.sandbox import Limits
from fuzzir.targets.mini.adapter import MiniTarget
from fuzzir.targets.target import Progress
from fuzzir_compiler.faults import FAULTS, rules_with
from fuzzir_oracles.judge import Expectation
from fuzzir_oracles.outcome import Outcome, Returned

# A fault with this many hits has been measured, and is switched off to save bisecting.
_ENOUGH = 12
_LIMITS = Limits(seconds=3.0)


class Switchable(MiniTarget):
    """A case's note names the faults to switch on, which saves a worker for each set."""

    def run(self, case: Case, progress: Progress) -> Outcome:
        self._rules = rules_with(case.note.split())
        return super().run(case, progress)

    def reach(self, case: Case, progress: Progress) -> set[Hashable]:
        outcomes: list[Outcome] = []
        taken = branches(lambda: outcomes.append(self.run(replace(case, note=""), progress)))
        return taken | set(outcomes[0].fired if isinstance(outcomes[0], Returned) else ())


@dataclass
class Row:
    """One case. Its `seconds` are what a campaign with no fault would have spent on it."""

    parts: list[str]
    seconds: float
    watched: list[str]
    hits: list[str] = field(default_factory=list)
    # The hits that a fixed tolerance would have let pass.
    within_tolerance: list[str] = field(default_factory=list)
    # For a case whose bounds are slack: what twins cost, and the faults that only they showed.
    twin_seconds: float = 0.0
    twin_hits: list[str] = field(default_factory=list)


def culprits(faults: Sequence[str], fails: Callable[[Sequence[str]], bool]) -> list[str]:
    """Of faults that are known to fail together, those that fail alone."""
    if len(faults) == 1:
        return list(faults)
    halves = faults[: len(faults) // 2], faults[len(faults) // 2 :]
    return [name for half in halves if fails(half) for name in culprits(half, fails)]


class Experiment:
    def __init__(self, checker: Checker, seed: int, *, feedback: bool, twins: bool) -> None:
        self._checker, self._chance, self._twins = checker, random.Random(seed), twins
        self._corpus = Corpus(self._chance) if feedback else None
        self._hits: Counter[str] = Counter()

    def row(self) -> Row:
        corpus = self._corpus
        is_mutant = corpus and len(corpus.parents) > 20 and self._chance.random() < 0.75
        parent = corpus.mutant() if corpus and is_mutant else Parent([])
        draw, started = ReplayedDraw(self._chance.getrandbits(60), parent.numbers), self._clock()
        case, expectation, parts = draw_with_parts(draw)
        verdict = self._checker.check(replace(case, note=""), expectation)
        watched = [name for name in FAULTS if self._hits[name] < _ENOUGH]
        row = Row(parts + ["mutant"] * bool(is_mutant), self._clock() - started, watched)
        if verdict.failure:
            row.hits = ["no fault"]
            return row
        self._find_hits(row, case, expectation)
        if self._twins and not row.hits and verdict.tight < verdict.elements:
            self._ask_twins(row, case)
        if corpus:
            reached = self._checker.sandbox.call("reach", case)
            reached = {*pairs(case), *reached} if isinstance(reached, set) else set()
            corpus.offer(Parent(draw.drawn, parent.met | set(row.hits)), reached)
            row.hits = [name for name in row.hits if name not in parent.met]
            row.within_tolerance = [name for name in row.within_tolerance if name in row.hits]
        self._hits.update(row.hits)
        return row

    def _find_hits(self, row: Row, case: Case, expectation: Expectation) -> None:
        def fails(faults: Sequence[str]) -> bool:
            faulty = replace(case, note=" ".join(faults))
            return self._checker.check(faulty, expectation).failure is not None

        row.hits = culprits(row.watched, fails) if fails(row.watched) else []
        for name in row.hits:
            outcome = self._checker.run(replace(case, note=name))
            is_quiet = isinstance(outcome, Returned) and not expectation.defect
            if is_quiet and not is_beyond_tolerance(expectation, outcome):
                row.within_tolerance.append(name)

    def _ask_twins(self, row: Row, case: Case) -> None:
        def fails(faults: Sequence[str]) -> bool:
            return twins_disagree(replace(case, note=" ".join(faults)), self._checker.run)

        started = self._clock()
        is_alarm = fails(row.watched)
        row.twin_seconds = self._clock() - started
        if is_alarm:
            row.twin_hits = ["no fault"] if fails(()) else culprits(row.watched, fails)

    def _clock(self) -> float:
        return time.process_time() + self._checker.sandbox.cpu_seconds


def seconds_between_hits(rows: Sequence[Row]) -> dict[str, float]:
    def gap(name: str) -> float:
        spent = sum(row.seconds for row in rows if name in row.watched)
        return spent / hits if (hits := sum(name in row.hits for row in rows)) else math.inf

    return {name: gap(name) for name in FAULTS}


def report(rows: Sequence[Row]) -> Iterator[str]:
    fresh = [row for row in rows if "mutant" not in row.parts]
    whole = seconds_between_hits(fresh)
    yield from (f"{gap:6.1f} s  {name}" for name, gap in sorted(whole.items(), key=lambda e: e[1]))
    yield "\n| cases | CPU s | faults hit | hits a CPU minute | against all | lost |"
    yield "|---|---|---|---|---|---|"
    subsets = {"all": fresh, "mutants by feedback": [r for r in rows if "mutant" in r.parts]}
    subsets |= {f"without {p}": [row for row in fresh if p not in row.parts] for p in PARTS}
    for label, subset in ((label, subset) for label, subset in subsets.items() if subset):
        gaps = seconds_between_hits(subset)
        met = [name for name in FAULTS if math.isfinite(gaps[name])]
        ratios = [whole[name] / gaps[name] for name in met if whole[name] < math.inf]
        ratio = statistics.geometric_mean(ratios) if ratios else 0
        lost = [name for name in FAULTS if name not in met and math.isfinite(whole[name])]
        cells = (
            *(label, f"{sum(row.seconds for row in subset):.0f}", len(met)),
            *(f"{statistics.median(60 / gap for gap in gaps.values()):.1f}", f"{ratio:.2f}"),
            ", ".join(lost),
        )
        yield f"| {' | '.join(map(str, cells))} |"
    if asked := [row for row in rows if row.twin_seconds]:
        share = sum(row.twin_seconds for row in asked) / sum(row.seconds for row in fresh)
        further = dict(Counter(name for row in asked for name in row.twin_hits))
        yield f"\ntwins: {len(asked)} slack cases, {share:.0%} more time, further hits: {further}"
    hits = Counter(name for row in rows for name in row.hits)
    passed = Counter(name for row in rows for name in row.within_tolerance)
    yield f"failures with no fault: {hits['no fault']}\nhits that a fixed tolerance lets pass:"
    yield from (f"  {name}: {count} of {hits[name]}" for name, count in passed.most_common())


@click.command(help=__doc__)
@click.option("--cases", "count", default=6000, show_default=True)
@click.option("--seed", default=1, show_default=True)
@click.option("--feedback", is_flag=True, help="Make most cases by mutation. Tracing is free.")
@click.option("--twins", is_flag=True, help="Ask twins where the bounds are slack.")
@click.option("--rows", "path", type=Path, help="Add to the rows in this file, and report on all.")
@click.option("--only", type=click.Choice(MODULES), help="Draw only random modules of this kind.")
def main(count: int, seed: int, path: Path | None, only: str | None, **switches: Any) -> None:
    earlier = path.read_text().splitlines() if path and path.exists() else []
    narrowed = only_modules(only) if only else contextlib.nullcontext()
    with narrowed, Checker(Switchable(), _LIMITS) as checker:
        experiment = Experiment(checker, seed, **switches)
        rows = [experiment.row() for _ in range(count)]
    if path:
        path.write_text("\n".join([*earlier, *(json.dumps(asdict(row)) for row in rows)]))
    print("\n".join(report([*(Row(**json.loads(line)) for line in earlier), *rows])))


if __name__ == "__main__":
    main()
