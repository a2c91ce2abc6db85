"""What each part of the generator adds on the mutants that mutants.py draws.

Those that are judged harmless are left out, and so is the check for missed optimisations.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from pathlib import Path

import click
import mutant_race
from mutant_race import ALL
from mutant_trial import COMPILER, plant, take_snapshot
from mutants import HARMLESS, Record, print_table, read_judgements, read_records
from mutator import Mutation, draw
from parts import PARTS

# Most cases are drills, so a campaign without them would take most of the time.
_PARTS = [part for part in PARTS if part != "drill"]
# A mutant can send the generator round in circles, since the two share the IR.
_PATIENCE = 6


def run_race(snapshot: Path, seed: int, seconds: float, mutation: Mutation) -> Record:
    """`caught` is None if the mutant broke the harness."""
    command = [sys.executable, mutant_race.__file__, str(seed), str(seconds), *_PARTS]
    with tempfile.TemporaryDirectory(prefix="mutant-") as folder:
        variables = plant(snapshot, mutation, Path(folder))
        try:
            caught = json.loads(
                subprocess.check_output(
                    command,
                    cwd=folder,
                    env=variables,
                    stderr=subprocess.DEVNULL,
                    timeout=_PATIENCE * seconds,
                )
            )
        except subprocess.SubprocessError:
            caught = None
    return asdict(mutation) | {"caught": caught}


def report(records: list[Record]) -> None:
    counted = [record for record in records if record["caught"] is not None]
    whole = [record for record in counted if ALL in record["caught"]]
    print(f"with every part, {len(whole)} of {len(counted)} mutants are caught")

    def row(part: str) -> tuple[object, ...]:
        times = [(r["caught"][part], r["caught"][ALL]) for r in whole if part in r["caught"]]
        ratios = [max(without, 0.01) / max(usual, 0.01) for without, usual in times]
        lost = [f"{r['path']}:{r['line']}" for r in whole if part not in r["caught"]]
        caught = sum(part in record["caught"] for record in counted)
        return part, caught, f"{statistics.geometric_mean(ratios or [1]):.2f}", ", ".join(lost)

    print_table(("without", "caught", "time to catch, against all", "lost"), map(row, _PARTS))


@click.command(help=__doc__)
@click.option("--count", default=150, show_default=True, help="Of mutants drawn.")
@click.option("--seed", default=11, show_default=True, help="Of the draw, and of the cases.")
@click.option("--jobs", default=1, show_default=True)
@click.option("--seconds", default=20.0, show_default=True, help="CPU time of each campaign.")
@click.option(
    "--results",
    type=click.Path(dir_okay=False, path_type=Path),
    help="JSON lines, to resume from. [default: reports/runs/mutant-ablations-<seed>.jsonl]",
)
@click.option("--within", default="", help="Draw only from files whose paths hold this text.")
def main(
    count: int, seed: int, jobs: int, seconds: float, results: Path | None, within: str
) -> None:
    results = results or Path(f"reports/runs/mutant-ablations-{seed}.jsonl")
    results.parent.mkdir(parents=True, exist_ok=True)
    judgements, done = read_judgements(), read_records(results)
    with tempfile.TemporaryDirectory(prefix="mutants-") as folder, ThreadPoolExecutor(jobs) as pool:
        take_snapshot(snapshot := Path(folder))
        drawn = [each for each in draw(snapshot / COMPILER, seed) if within in each.path][:count]
        chosen = [each for each in drawn if judgements.get(each.id) not in HARMLESS]
        pending = [each for each in chosen if each.id not in done]
        for record in pool.map(partial(run_race, snapshot, seed, seconds), pending):
            with results.open("a") as file:
                print(json.dumps(record), file=file)
            print(f"{record['id']} {record['path']}: {record['caught']}", flush=True)
    records = read_records(results)
    report([records[each.id] for each in chosen])


if __name__ == "__main__":
    main()
