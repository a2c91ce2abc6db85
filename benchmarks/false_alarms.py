"""A long campaign with no fault, and how many of its cases a fixed tolerance would flag."""

import json
import os
import sys
from pathlib import Path
from typing import Any
from unittest import mock

# As the command does, but NumPy is imported before the command starts.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import click
from tolerance import ATOL, RTOL, is_beyond_tolerance

from fuzzir import cli
from fuzzir.case import Case
from fuzzir.run.check import Checker
from fuzzir_oracles.judge import Expectation, Verdict
from fuzzir_oracles.outcome import Outcome


@click.command(help=__doc__)
@click.option("--cases", default=200_000, show_default=True)
@click.option("--seed", default=1, show_default=True)
@click.option("--jobs", default=os.cpu_count())
@click.argument("out", type=Path)
def main(cases: int, seed: int, jobs: int, out: Path) -> None:
    flagged, judge = out.with_suffix(".flagged"), Checker.judge
    flagged.touch()

    def both(
        self: Checker, case: Case, outcome: Outcome, strict: Expectation | None = None, **named: Any
    ) -> Verdict:
        if strict and is_beyond_tolerance(strict, outcome):
            with flagged.open("a") as file:
                print(case.note, file=file)
        return judge(self, case, outcome, strict, **named)

    flags = "run", "--resume", "--cases", cases, "--seed", seed, "--jobs", jobs, "--out", out
    # The drivers are forked, and so judge both ways.
    with (
        mock.patch.object(Checker, "judge", both),
        mock.patch.object(sys, "argv", ["fuzzir", *map(str, flags)]),
    ):
        try:
            cli.main()
        finally:
            summary = json.loads((out / "summary.json").read_text())
            count = len(set(flagged.read_text().splitlines()))
            print(f"rtol {RTOL} with atol {ATOL} flags {count} of {summary['cases']:,} cases")
            print(f"{flagged} has the commands that make them")


if __name__ == "__main__":
    main()
