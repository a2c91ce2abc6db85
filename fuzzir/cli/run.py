"""`fuzzir run`."""

import itertools
import os
import re
import secrets
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from fuzzir.cli import options as shared
from fuzzir.cli.config import Config, read_config
from fuzzir.cli.output import HARNESS_FAILED, say
from fuzzir.errors import HarnessError, UsageError

_DEFAULT_SECONDS = 60.0
_SELECTION = "operators", "exclude_operators", "dtypes", "exclude_dtypes", "languages"
# --time counts from here, loading and probing included.
_STARTED = time.monotonic()


def _shard(context: click.Context, parameter: click.Parameter, text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not match or not 0 <= int(match[1]) <= int(match[2]) > 0:
        raise click.BadParameter(f"{text!r} is not I/N, such as 2/4, with I at most N")
    return int(match[1]) % int(match[2]), int(match[2])


@click.command()
@click.option(
    "--target",
    default="mini",
    show_default=True,
    metavar="T",
    help="A name that `fuzzir targets` lists, or module:Class. Several, with commas, take turns.",
)
@shared.python
@click.option(
    "--baseline",
    metavar="PATH",
    callback=shared.interpreter,
    help="Another interpreter or venv. Bugs that its compiler has too do not fail this campaign.",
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
@shared.jobs
@shared.ops
@shared.starts
@shared.aim
@click.option(
    "--feedback/--no-feedback",
    default=None,
    help="Mutate the cases that fire rare rules. [default: on, but not for mini, TVM or --cases]",
)
@click.option("--out", type=shared.PATH, metavar="DIR", help="[default: reports/runs/<time>]")
@click.option("--resume", is_flag=True, help="Go on with the campaign in --out, or begin it.")
@click.option(
    "--known",
    type=shared.PATH,
    metavar="PATH",
    multiple=True,
    help="An earlier campaign or a corpus, whose bugs do not fail this one. Repeatable.",
)
@click.option("--shard", default="1/1", metavar="I/N", callback=_shard, help="Run every Nth case.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
@shared.selection
@shared.faults
@shared.target_options
@click.option("--max-findings", type=click.IntRange(1), metavar="N", help="Stop at this many.")
@shared.strict
@shared.timeout
@shared.memory
@click.option("--config", type=shared.PATH, metavar="FILE", help="[default: fuzzir.toml]")
@click.pass_context
def run(context: click.Context, /, config: Path | None, resume: bool, **defaults: Any) -> int:
    """Run a campaign: generate cases, judge them, and reduce those that fail.

    \b
    Example: fuzzir run --time 8h --out reports/runs/tonight
    """
    flags = {
        name: value
        for name, value in defaults.items()
        if context.get_parameter_source(name) == ParameterSource.COMMANDLINE
    }
    settings = read_config(config, context)
    values = {**defaults, **settings.shared, **flags}
    if resume and values["out"] is None:
        raise UsageError("--resume needs --out, the folder of the campaign")
    out = values["out"] or _new_folder()
    targets = list(dict.fromkeys(name.strip() for name in values["target"].split(",")))
    if len(targets) > 1:
        return _run_in_turn(targets, out, values, settings, flags)
    values = {**defaults, **settings.of(targets[0]), **flags, "out": out, "target": targets[0]}
    if "options" in flags:
        values["options"] = {**settings.of(targets[0]).get("options", {}), **flags["options"]}
    if settings.path:
        say(f"settings from {settings.path}")
    return _run_one(values, set(flags), resume=resume)


def _run_one(values: dict[str, Any], given: set[str], *, resume: bool) -> int:
    from fuzzir.campaign.launch import run_campaign
    from fuzzir.campaign.settings import Settings
    from fuzzir.cli.display import Display, conclude
    from fuzzir.cli.progress import probe_with_progress
    from fuzzir.generate.capabilities import Selection
    from fuzzir.run.sandbox import Limits

    values["limits"] = Limits(values.pop("timeout"), values.pop("memory"))
    values["selection"] = Selection(**{name: values.pop(name) for name in _SELECTION})
    values["seed"] = secrets.randbelow(2**32) if values["seed"] is None else values["seed"]
    values["jobs"] = values["jobs"] or shared.cores()
    if values["seconds"] is None and values["cases"] is None:
        values["seconds"] = _DEFAULT_SECONDS
    joined = {"timeout": "limits", "memory": "limits", **dict.fromkeys(_SELECTION, "selection")}
    summary = run_campaign(
        Settings(**values),
        resume=resume,
        given={joined.get(name, name) for name in given},
        started=_STARTED,
        display=Display,
        probe=probe_with_progress,
    )
    return conclude(summary, values["out"])


def _run_in_turn(
    targets: list[str], out: Path, values: dict[str, Any], config: Config, flags: dict[str, Any]
) -> int:
    """Each in a process of its own, since two compilers may not load side by side."""
    from fuzzir.run.pool import end_with_parent
    from fuzzir.targets import load_target
    from fuzzir.targets.rules import check_aim, rules_of

    for name in targets:
        own = {**config.of(name), **flags}
        passes = own.get("passes", ())
        target = load_target(name, values["faults"], own.get("python"), passes)
        if passes:
            check_aim(target, passes, rules_of(target))
    times = {name: config.per_target.get(name, {}).get("seconds") for name in targets}
    times = dict.fromkeys(targets) if "seconds" in flags else times
    total = values["seconds"] or (None if values["cases"] else _DEFAULT_SECONDS)
    statuses, parent = [], os.getpid()
    for name in targets:
        extra = ["--target", name, "--out", str(out / re.sub(r"\W", "-", name))]
        if total and not times[name]:
            extra += ["--time", f"{total / list(times.values()).count(None):f}"]
        with subprocess.Popen(
            [sys.executable, "-m", "fuzzir", *sys.argv[1:], *extra],
            # Out of the terminal's reach, so that it hears of a Ctrl-C once, from here.
            start_new_session=True,
            preexec_fn=lambda: end_with_parent(parent, signal.SIGTERM),
        ) as process:
            try:
                statuses.append(process.wait())
            except KeyboardInterrupt:
                process.terminate()
                statuses.append(process.wait())
                break
    if skipped := targets[len(statuses) :]:
        raise HarnessError(f"a signal ended the campaign before it checked {', '.join(skipped)}")
    return max(status if 0 <= status <= HARNESS_FAILED else HARNESS_FAILED for status in statuses)


def _new_folder() -> Path:
    stamp = time.strftime("%Y%m%d-%H%M%S")
    folders = (Path("reports/runs", stamp + f"-{n}" * bool(n)) for n in itertools.count())
    return next(folder for folder in folders if not folder.exists())
