"""`fuzzir faults` and `ops`, and the tables that listings print."""

import json
from collections.abc import Sequence
from typing import Any

import click

json_flag = click.option("--json", "as_json", is_flag=True, help="Print a JSON list of objects.")


def show(rows: Sequence[dict[str, Any]], columns: Sequence[str], *, as_json: bool) -> None:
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
@json_flag
def faults(as_json: bool) -> None:
    """List the historic bugs that --fault switches on in the mini compiler.

    \b
    Example: fuzzir faults --json
    """
    from fuzzir_compiler.faults import FAULTS

    keys = "name", "blame", "description", "source"
    rows = [{key: getattr(fault, key) for key in keys} for fault in FAULTS.values()]
    show(rows, keys[:3], as_json=as_json)


@click.command()
@json_flag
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
    show(rows, ["name", "family", "dtypes", "signature"], as_json=as_json)


COMMANDS = faults, ops
