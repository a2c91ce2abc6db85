"""How many random mutants of the compiler a short default campaign catches, and which it misses.

Nobody chose these bugs, so the survivors show blind spots. A survivor counts against the goal
unless mutant_judgements.toml says why it changes no behaviour.
FLAGS, after --, go to `fuzzir run`.
"""

import json
import statistics
import sys
import tempfile
import tomllib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeAlias

import click
from mutant_trial import CAUGHT, COMPILER, SURVIVED, Trial, run_trial, take_snapshot
from mutator import Mutation, draw

GOAL = 0.85
JUDGEMENTS = Path(__file__).with_name("mutant_judgements.toml")
HARMLESS, BLIND_SPOT = ("equivalent", "optimisation", "message"), "blind spot"

# What a survivor was seen to do, from the least to the most.
UNREACHED, SAME_VALUE, SAME_OUTPUT = "never evaluated", "never another value", "same output"
OTHER_CODE, OTHER_OUTCOME, STALLED = "other code", "other outcome", "stalled"
# With less than this share of the cases that the compiler as it is gets through.
_STALLED_BELOW = 0.25

Record: TypeAlias = dict[str, Any]


def evidence(trial: Trial, baseline: Trial) -> Record:
    """Outputs are compared on the cases that both campaigns ran."""
    shared = trial.outputs.keys() & baseline.outputs.keys()
    code, outcomes = (
        sum(trial.outputs[case][part] != baseline.outputs[case][part] for case in shared)
        for part in (0, 1)
    )
    effects = {
        UNREACHED: not trial.is_evaluated,
        SAME_VALUE: not trial.has_differed,
        STALLED: trial.cases < _STALLED_BELOW * baseline.cases,
        OTHER_OUTCOME: outcomes > 0,
        OTHER_CODE: code > 0,
    }
    effect = next((name for name, holds in effects.items() if holds), SAME_OUTPUT)
    return {
        "effect": effect,
        "compared": len(shared),
        "other_code": code,
        "other_outcome": outcomes,
    }


def is_counted(record: Record) -> bool:
    return record["outcome"] in (CAUGHT, SURVIVED)


def sample(order: Iterable[Mutation], records: dict[str, Record], count: int) -> list[Mutation]:
    """The first that make up the count, if all those that are yet to run turn out to count."""
    taken = []
    for mutation in order:
        if not count:
            break
        taken.append(mutation)
        count -= mutation.id not in records or is_counted(records[mutation.id])
    return taken


def run_all(
    mutations: Sequence[Mutation],
    try_out: Callable[[Mutation], Trial],
    baseline: Trial,
    results: Path,
    jobs: int,
) -> None:
    pool = ThreadPoolExecutor(jobs)
    try:
        futures = {pool.submit(try_out, mutation): mutation for mutation in mutations}
        for future in as_completed(futures):
            mutation, trial = futures[future], future.result()
            record = asdict(mutation) | {
                key: getattr(trial, key)
                for key in ("outcome", "cpu_seconds", "cases", "last_words")
            }
            record |= evidence(trial, baseline) if trial.outcome == SURVIVED else {}
            with results.open("a") as file:
                print(json.dumps(record), file=file)
            place = f"{mutation.path}:{mutation.line}"
            print(f"{mutation.id} {place}: {trial.outcome}, {trial.cpu_seconds} s", flush=True)
    finally:
        pool.shutdown(cancel_futures=True)


def read_records(results: Path) -> dict[str, Record]:
    """The latest of each mutant."""
    lines = results.read_text().splitlines() if results.exists() else []
    return {record["id"]: record for record in map(json.loads, lines)}


def read_judgements() -> dict[str, str]:
    judgements = {}
    for name, entry in tomllib.loads(JUDGEMENTS.read_text()).items():
        if entry.get("judgement") not in (*HARMLESS, BLIND_SPOT) or not entry.get("why"):
            sys.exit(f"{JUDGEMENTS.name}: {name} needs a known judgement, and a why")
        judgements[name] = entry["judgement"]
    return judgements


def print_table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [" | ".join(str(cell).replace("|", r"\|") for cell in row) for row in rows]
    if lines:
        print(f"\n| {' | '.join(heads)} |\n|{'---|' * len(heads)}")
        print(*(f"| {line} |" for line in lines), sep="\n")


def _described(record: Record) -> tuple[str, str, str]:
    change = f"`{record['before']}` to `{record['after']}`"
    return record["id"], f"{record['path']}:{record['line']}", change


def _seen(record: Record) -> str:
    if record["effect"] not in (SAME_OUTPUT, OTHER_CODE, OTHER_OUTCOME):
        return str(record["effect"])
    changed = record["other_outcome"] or record["other_code"] or record["compared"]
    return f"{record['effect']} in {changed} of {record['compared']}"


def _share(caught: int, missed: int) -> str:
    return f"{caught} of {caught + missed} ({caught / max(caught + missed, 1):.0%})"


def report(records: list[Record], judgements: dict[str, str]) -> bool:
    """Whether the goal is met."""
    records = sorted(records, key=lambda record: (record["path"], record["line"]))
    caught, survivors = ([r for r in records if r["outcome"] == o] for o in (CAUGHT, SURVIVED))
    print_table(
        ("not counted", "place", "change", "why", "last words"),
        ((*_described(r), r["outcome"], r["last_words"]) for r in records if not is_counted(r)),
    )
    print_table(
        ("survivor", "place", "change", "seen", "judgement"),
        ((*_described(r), _seen(r), judgements.get(r["id"], "")) for r in survivors),
    )
    for head, group in (("kind", lambda r: r["kind"]), ("part", lambda r: r["path"].split("/")[0])):
        hits, misses = Counter(map(group, caught)), Counter(map(group, survivors))
        print_table(
            (head, "caught"), ((g, _share(hits[g], misses[g])) for g in sorted(hits + misses))
        )
    print_table(("seen", "survivors"), Counter(r["effect"] for r in survivors).most_common())
    judged = Counter(judgements.get(r["id"], "not judged") for r in survivors)
    print_table(("judgement", "survivors"), judged.most_common())

    visible = sum(r["effect"] in (OTHER_CODE, OTHER_OUTCOME, STALLED) for r in survivors)
    missed = len(survivors) - sum(judged[each] for each in HARMLESS)
    found = len(caught)
    is_met = found > 0 and found >= GOAL * (found + missed)
    if caught:
        median = statistics.median(r["cpu_seconds"] for r in caught)
        print(f"\nthe median catch took at most {median:.1f} CPU seconds, start-up included")
    print(f"caught, of all: {_share(found, len(survivors))}")
    print(f"caught, of those seen to change the output: {_share(found, visible)}")
    print(
        f"caught, of those not judged harmless: {_share(found, missed)}, "
        f"goal {GOAL:.0%}: {'met' if is_met else 'MISSED'}"
    )
    return is_met


@click.command(help=__doc__)
@click.option("--count", default=150, show_default=True, help="Of mutants that count.")
@click.option("--seed", default=11, show_default=True, help="Of the draw, and of each campaign.")
@click.option("--jobs", default=1, show_default=True)
@click.option("--seconds", default=20.0, show_default=True, help="CPU time for each mutant.")
@click.option("--survivors", is_flag=True, help="Run again those that are not judged harmless.")
@click.option(
    "--results",
    type=click.Path(dir_okay=False, path_type=Path),
    help="JSON lines, to resume from. [default: reports/runs/mutants-<seed>.jsonl]",
)
@click.argument("flags", nargs=-1)
def main(
    count: int,
    seed: int,
    jobs: int,
    seconds: float,
    survivors: bool,
    results: Path | None,
    flags: tuple[str, ...],
) -> None:
    results = results or Path(f"reports/runs/mutants-{seed}.jsonl")
    results.parent.mkdir(parents=True, exist_ok=True)
    judgements, records = read_judgements(), read_records(results)
    with tempfile.TemporaryDirectory(prefix="mutants-") as folder:
        take_snapshot(snapshot := Path(folder))
        order = draw(snapshot / COMPILER, seed)
        try_out = partial(run_trial, snapshot, flags=["--seed", str(seed), *flags], budget=seconds)

        @cache
        def baseline() -> Trial:
            if (trial := try_out(None)).outcome != SURVIVED:
                sys.exit(f"without any mutant: {trial.outcome}. {trial.last_words}")
            if not trial.cases:
                sys.exit(f"{seconds:g} CPU seconds are too few for any case")
            print(f"{len(order)} possible mutants; without any, {trial.cases} cases", flush=True)
            return trial

        if survivors:
            again = [
                m
                for m in sample(order, records, count)
                if records.get(m.id, {}).get("outcome") == SURVIVED
                and judgements.get(m.id) not in HARMLESS
            ]
            if again:
                run_all(again, try_out, baseline(), results, jobs)
        while True:
            records = read_records(results)
            chosen = sample(order, records, count)
            pending = [mutation for mutation in chosen if mutation.id not in records]
            if survivors or not pending:
                break
            run_all(pending, try_out, baseline(), results, jobs)
    # With today's lines, which edits may have moved.
    shown = [records[m.id] | asdict(m) for m in chosen if m.id in records]
    sys.exit(not report(shown, judgements))


if __name__ == "__main__":
    main()
