"""`fuzzir targets`, `faults` and `ops`."""

import json
from collections.abc import Sequence
from typing import Any

import click

_as_json = click.option("--json", "as_json", is_flag=True, help="Print a JSON list of objects.")


def _show(rows: Sequence[dict[str, Any]], columns: Sequence[str], *, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(rows, indent=2))
        return
    cells = [
        [" ".join(row[key]) if isinstance(row[key], list) else row[key] for key in columns]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


@click.command()
@_as_json
def targets(as_json: bool) -> None:
    """List the compilers that can be fuzzed.

    \b
    Example: fuzzir targets --json
    """
    from fuzzir.targets import TARGETS

    rows = [{"name": name, "description": text} for name, text in TARGETS.items()]
    _show(rows, ["name", "description"], as_json=as_json)


@click.command()
@_as_json
def faults(as_json: bool) -> None:
    """List the historic bugs that --fault switches on in the mini compiler.

    \b
    Example: fuzzir faults --json
    """
    from fuzzir_compiler.faults import FAULTS

    keys = "name", "blame", "description", "source"
    rows = [{key: getattr(fault, key) for key in keys} for fault in FAULTS.values()]
    _show(rows, keys[:3], as_json=as_json)


@click.command()
@_as_json
def ops(as_json: bool) -> None:
    """List the operators, with their arguments and dtypes.

    \b
    Example: fuzzir ops --json
    """
    from fuzzir_compiler.ir import OPERATORS

    rows = [
        {
            "name": operator.name,
            "family": operator.family,
            "signature": operator.signature,
            "dtypes": list(operator.dtypes),
        }
        for operator in OPERATORS.values()
    ]
    _show(rows, ["name", "family", "dtypes", "signature"], as_json=as_json)


COMMANDS = targets, faults, ops
