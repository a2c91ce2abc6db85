"""Exit statuses, and lines for the terminal."""

import click

from fuzzir.errors import printable as printable

CLEAN, FOUND, BAD_USAGE, HARNESS_FAILED = range(4)


def say(line: str) -> None:
    click.echo(printable(line))


def complain(line: str) -> None:
    click.echo(printable(f"fuzzir: {line}"), err=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
