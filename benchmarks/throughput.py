"""Cases per CPU second at 10 operators, and the whole campaign's cost beside the target's own."""

import statistics
import sys

from campaigns import campaign

GOAL = 30


def main() -> None:
    rates = []
    for seed in (1, 2, 3):
        summary = campaign("--ops", 10, "--option", "llvm_opt=0", "--cases", 2000, "--seed", seed)
        cpu = summary["cpu_seconds"]
        rates.append(summary["cases"] / cpu["total"])
        ratio = cpu["total"] / cpu["target"]
        print(
            f"seed {seed}: {rates[-1]:.1f} cases a CPU second, {ratio:.2f} times the target alone"
        )
    print(f"median {statistics.median(rates):.1f}; the goal is {GOAL}")
    sys.exit(statistics.median(rates) < GOAL)


if __name__ == "__main__":
    main()
