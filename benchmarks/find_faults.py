"""How soon a default campaign finds each seeded fault, and how well it is triaged."""

import json
import math
import statistics
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import click
from campaigns import campaign_until

from fuzzir_compiler.faults import FAULTS

BUDGET = 120


@dataclass(frozen=True)
class Attempt:
    fault: str
    seed: int
    # In CPU seconds, start-up included. Infinite for a miss.
    seconds: float = math.inf
    operators: int = 0
    blame: str = ""
    # How often the faulty rule ran in cases that passed.
    reached: int = 0


def attempt(name: str, seed: int) -> Attempt:
    def is_missed(summary: dict[str, Any]) -> bool:
        return bool(summary["cpu_seconds"]["total"] > BUDGET and not summary["verdicts"]["fail"])

    flags = "--fault", name, "--max-findings", 1, "--time", "1h", "--jobs", 1, "--seed", seed
    summary = campaign_until(is_missed, *flags)
    for finding in summary["findings"]:
        if not finding["seeded"]:
            sys.exit(f"{name}, seed {seed}: a real bug came first: {finding['message']}")
        if (seconds := finding["first_cpu_seconds"]) <= BUDGET:
            return Attempt(name, seed, seconds, len(finding["operators"]), finding["blame"])
    return Attempt(name, seed, reached=summary["rule_counts"][f"faulty.{FAULTS[name].rule}"])


def row(name: str, attempts: Sequence[Attempt]) -> str:
    found = [each for each in attempts if each.blame]
    reached = sum(each.reached for each in attempts)
    miss = f"rule ran {reached:,} times, error not seen" if reached else "rule never reached"
    cells = (
        f"`{name}`",
        ", ".join(f"{each.seconds:.1f}" if each.blame else "missed" for each in attempts),
        ", ".join(str(each.operators) for each in found),
        f"{sum(each.blame == FAULTS[name].blame for each in found)} of {len(found)}",
        miss * (len(found) < len(attempts)),
    )
    return f"| {' | '.join(cells)} |"


@click.command(help=__doc__)
@click.option("--seeds", default=3, show_default=True)
@click.option("--jobs", default=1, show_default=True)
@click.option("--results", type=Path, help="Keep each attempt in this file, and go on from it.")
@click.argument("names", nargs=-1, type=click.Choice(list(FAULTS)), metavar="[FAULT]...")
def main(seeds: int, jobs: int, results: Path | None, names: tuple[str, ...]) -> None:
    lines = results.read_text().splitlines() if results and results.exists() else []
    earlier = {(a.fault, a.seed): a for a in (Attempt(**json.loads(line)) for line in lines)}

    def kept(key: tuple[str, int]) -> Attempt:
        result = earlier.get(key) or attempt(*key)
        if results and key not in earlier:
            with results.open("a") as file:
                print(json.dumps(asdict(result)), file=file)
        return result

    names = names or tuple(FAULTS)
    with ThreadPoolExecutor(jobs) as pool:
        keys = [(name, seed) for seed in range(1, seeds + 1) for name in names]
        attempts = list(pool.map(kept, keys))
    print("| fault | CPU s, by seed | operators | right blame | a miss |\n|---|---|---|---|---|")
    print("\n".join(row(name, [a for a in attempts if a.fault == name]) for name in names))
    found = [each for each in attempts if each.blame]
    share = len(found) / len(attempts)
    seconds = statistics.median(each.seconds for each in attempts)
    size = statistics.median([each.operators for each in found] or [math.inf])
    right = sum(each.blame == FAULTS[each.fault].blame for each in found) / max(len(found), 1)
    print(
        f"\nfound within {BUDGET} CPU s: {share:.1%} of {len(attempts)} campaigns, goal 90%\n"
        f"median CPU s: {seconds:.1f}, goal 10\nmedian operators: {size:g}, goal 3\n"
        f"right blame: {right:.1%}, goal 90%"
    )
    sys.exit(share < 0.9 or seconds > 10 or size > 3 or right < 0.9)


if __name__ == "__main__":
    main()
