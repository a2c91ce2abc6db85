"""How soon a default campaign finds each seeded fault, and how well it is triaged."""

import json
import statistics
import subprocess
import sys

import click
from campaigns import campaign

BUDGET = 60


@click.command(help=__doc__)
@click.option("--seeds", default=5, show_default=True)
@click.argument("names", nargs=-1)
def main(seeds: int, names: tuple[str, ...]) -> None:
    listing = subprocess.check_output([sys.executable, "-m", "fuzzir", "faults", "--json"])
    print("| fault | found | median CPU s | worst CPU s | most operators | right blame | kinds |")
    print("|---|---|---|---|---|---|---|")
    missed = 0
    for fault in json.loads(listing):
        if names and fault["name"] not in names:
            continue
        flags = "--fault", fault["name"], "--max-findings", 1, "--time", BUDGET
        runs = [campaign(*flags, "--seed", seed)["findings"] for seed in range(1, seeds + 1)]
        found = [f for run in runs for f in run if f["seeded"] and f["first_cpu_seconds"] <= BUDGET]
        times = [finding["first_cpu_seconds"] for finding in found] or [float("nan")]
        right = sum(finding["blame"] == fault["blame"] for finding in found)
        missed += seeds - right
        cells = (
            f"`{fault['name']}`",
            f"{len(found)} of {seeds}",
            f"{statistics.median(times):.1f}",
            f"{max(times):.1f}",
            max((len(finding["operators"]) for finding in found), default=0),
            f"{right} of {len(found)}",
            ", ".join(sorted({finding["kind"] for finding in found})),
        )
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
