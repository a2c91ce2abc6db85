"""Exit statuses, and lines for the terminal."""

import click

CLEAN, FOUND, BAD_USAGE, HARNESS_FAILED = range(4)


def printable(line: str) -> str:
    """File names and compilers' messages must not break the line or drive the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)


def say(line: str) -> None:
    click.echo(printable(line))


def complain(line: str) -> None:
    click.echo(printable(f"fuzzir: {line}"), err=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
