"""`fuzzir run`."""

import itertools
import os
import secrets
import time
from pathlib import Path
from typing import Any

import click

from fuzzir.cli import options as shared
from fuzzir.cli.output import CLEAN, FOUND
from fuzzir.errors import HarnessError

_DEFAULT_SECONDS = 60.0


@click.command()
@click.option(
    "--target",
    default="mini",
    show_default=True,
    metavar="T",
    help="A name that `fuzzir targets` lists, or module:Class.",
)
@click.option(
    "--time",
    "seconds",
    metavar="TIME",
    callback=shared.duration,
    help="How long to run, such as 90s or 8h. [default: 1m, or no limit with --cases]",
)
@click.option("--cases", type=click.IntRange(1), metavar="N", help="Stop after this many cases.")
@click.option("--seed", type=shared.SEED, metavar="S", help="[default: a random one]")
@click.option("--jobs", type=click.IntRange(1, 1024), metavar="J", help="[default: every core]")
@shared.ops
@click.option("--out", type=shared.PATH, metavar="DIR", help="[default: reports/runs/<time>]")
@shared.faults
@shared.target_options
@click.option("--max-findings", type=click.IntRange(1), metavar="N", help="Stop at this many.")
@shared.strict
@shared.timeout
@shared.memory
def run(
    seconds: float | None,
    seed: int | None,
    jobs: int | None,
    out: Path | None,
    timeout: float,
    memory: int,
    **given: Any,
) -> int:
    """Run a campaign: generate cases, judge them, and reduce those that fail.

    \b
    Example: fuzzir run --time 8h --out reports/runs/tonight
    """
    from fuzzir.campaign.coordinator import prepare, run_campaign
    from fuzzir.campaign.settings import Settings
    from fuzzir.cli.display import Display
    from fuzzir.sandbox import Limits

    settings = Settings(
        out=out or _new_folder(),
        seed=secrets.randbelow(2**32) if seed is None else seed,
        jobs=jobs or _cores(),
        seconds=_DEFAULT_SECONDS if seconds is None and given["cases"] is None else seconds,
        limits=Limits(timeout, memory),
        **given,
    )
    settings = prepare(settings)
    with Display(settings) as display:
        tally = run_campaign(settings, display)
    display.conclude(tally)
    if tally.error_count:
        raise HarnessError(f"the harness failed on {tally.error_count} cases; see summary.json")
    if not tally.cases:
        raise HarnessError("the campaign checked no case")
    differs = settings.strict and tally.differences.counts
    return FOUND if tally.findings or tally.untriaged or differs else CLEAN


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _new_folder() -> Path:
    stamp = time.strftime("%Y%m%d-%H%M%S")
    folders = (Path("reports/runs", stamp + f"-{n}" * bool(n)) for n in itertools.count())
    return next(folder for folder in folders if not folder.exists())
