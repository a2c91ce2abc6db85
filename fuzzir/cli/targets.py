"""`fuzzir targets` and `conform`."""

import json
from typing import Any

import click

from fuzzir.cli.listings import json_flag, show
from fuzzir.cli.options import duration
from fuzzir.cli.output import CLEAN, FOUND, counted, printable, say
from fuzzir.cli.progress import Meter, probe_with_progress
from fuzzir.errors import HarnessError, UsageError


@click.command()
@click.argument("name", required=False, metavar="[T]")
@json_flag
def targets(name: str | None, as_json: bool) -> None:
    """List the compilers that can be fuzzed, or show one's contract and coverage.

    \b
    Example: fuzzir targets tvm
    """
    from fuzzir.targets import TARGETS, load_target, plug_ins

    if name is not None and name not in TARGETS:
        load_target(name)
    rows = [_describe(each) for each in ([name] if name else [*TARGETS, *plug_ins()])]
    if as_json:
        click.echo(json.dumps(rows, indent=2))
        return
    show([_summary(row) for row in rows], ["name", "coverage", "state"], as_json=False)
    if name is not None and rows[0]["installed"]:
        _show_details(rows[0])


def _describe(name: str) -> dict[str, Any]:
    from fuzzir.generate.capabilities import ALL_CALLS
    from fuzzir.targets import TARGETS, install_command, load_target, plug_ins

    description = TARGETS[name].description if name in TARGETS else plug_ins().get(name, name)
    row: dict[str, Any] = {"name": name, "description": description, "installed": False}
    if name in TARGETS and (command := install_command(name)):
        return row | {"install": command}
    try:
        target = load_target(name)
        capabilities = probe_with_progress(target)
    except (UsageError, HarnessError) as error:
        return row | {"error": str(error)}
    relaxations, sources = target.contract.relaxations(), target.contract.sources
    operators: dict[str, list[str]] = {}
    for operator, dtype in sorted(capabilities.calls):
        operators.setdefault(operator, []).append(dtype)
    return row | {
        "installed": True,
        "version": target.version,
        "coverage": len(capabilities.calls) / len(ALL_CALLS),
        "operators": operators,
        "features": sorted(capabilities.features),
        "contract": {
            field: {
                "value": sorted(value) if isinstance(value, frozenset) else value,
                "source": sources.get(field, ""),
            }
            for field, value in relaxations.items()
        },
    }


def _summary(row: dict[str, Any]) -> dict[str, str]:
    if row["installed"]:
        coverage = f"{counted(len(row['operators']), 'operator')}, {row['coverage']:.0%} of pairs"
        state = row["version"]
    else:
        coverage = "not installed" if "install" in row else "broken"
        state = row.get("install") or row["error"]
    return {"name": printable(row["name"]), "coverage": coverage, "state": printable(state)}


def _show_details(row: dict[str, Any]) -> None:
    from fuzzir_compiler.ir import OPERATORS

    say(f"{row['description']}; takes {', '.join(row['features']) or 'no special features'}")
    say("contract:" if row["contract"] else "contract: strict")
    for field, each in row["contract"].items():
        value = (
            " ".join(map(str, each["value"])) if isinstance(each["value"], list) else each["value"]
        )
        say(f"  {field} = {value}")
        say(f"    source: {each['source'] or 'none given'}")
    by_gap: dict[str, list[str]] = {}
    for name, operator in OPERATORS.items():
        taken = row["operators"].get(name, ())
        if missing := [dtype for dtype in operator.dtypes if dtype not in taken]:
            by_gap.setdefault(", ".join(missing) if taken else "any dtype", []).append(name)
    for gap, names in by_gap.items():
        say(f"not on {gap}: {' '.join(names)}")


@click.command()
@click.argument("name", metavar="T")
@click.option(
    "--time",
    "seconds",
    metavar="TIME",
    default="100s",
    show_default=True,
    callback=duration,
    help="Start no program after this long.",
)
def conform(name: str, seconds: float) -> int:
    """Check that a target of your own is wired up rightly, and print the contract that it keeps.

    \b
    Example: fuzzir conform my_package.fuzzing:MyTarget
    """
    from fuzzir.run.check import Checker
    from fuzzir.run.contract_fit import as_source
    from fuzzir.targets import load_target
    from fuzzir.targets.conformance import Conformance

    problems = []
    with Checker(load_target(name)) as checker, Meter() as meter:
        conformance = Conformance(checker, seconds, meter.update)
        for problem in conformance.problems():
            problems.append(problem)
            if not problem.is_explained:
                print(printable(problem.words), flush=True)
    if explained := [problem.words for problem in problems if problem.is_explained]:
        say(f"{counted(len(explained), 'problem')} of the contract alone, such as {explained[0]}")
    for suspect in conformance.suspects:
        say(f"likely a bug in the compiler, which a campaign will report: {suspect}")
    if conformance.contract == checker.target.contract:
        say("It keeps the contract that it has:")
    else:
        say("It seems to keep this contract. Paste into your class what is by design:")
    source = as_source(conformance.contract, conformance.evidence)
    for line in ["from fuzzir_oracles import Contract", *source]:
        say(f"    {line}")
    if untried := len(conformance.untried):
        say(f"{counted(untried, 'pair')} of an operator and a dtype had no turn; see --time")
    programs = counted(conformance.program_count, "program")
    say(f"{name}: {counted(len(problems), 'problem')} in {programs}")
    return FOUND if problems else CLEAN


COMMANDS = targets, conform
