"""Lists and installs wheels with pip, from whichever index the user has configured."""

import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from fuzzir.errors import UsageError
from fuzzir.targets import is_installed

# Building a source distribution would run its code, and take hours for a compiler.
_ALWAYS = "--only-binary", ":all:", "--disable-pip-version-check", "--no-input"
_VERSION = re.compile(r"\d[\w.+!-]*")


class PipError(Exception):
    """With pip's reason, in one line."""


def list_versions(package: str) -> list[str]:
    """Those that have a wheel for this Python, oldest first, without pre-releases."""
    try:
        output = _pip("index", "versions", package)
    except PipError as error:
        raise UsageError(f"pip cannot list the releases of {package}: {error}") from None
    listed = output.partition("Available versions:")[2].partition("\n")[0]
    return _VERSION.findall(listed)[::-1]


def install(requirements: Sequence[str], folder: Path) -> None:
    _pip("install", "--no-compile", "--no-user", "--target", str(folder), *requirements)


def _pip(*arguments: str) -> str:
    # To look for its module would make setuptools drop its distutils, which Inductor needs.
    if not is_installed("pip"):
        raise UsageError(f"other releases come through pip: {sys.executable} -m ensurepip")
    result = subprocess.run(
        [sys.executable, "-P", "-m", "pip", *arguments, *_ALWAYS],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode:
        errors = re.findall(r"(?m)^ERROR: (.*)", result.stderr)
        raise PipError(errors[-1] if errors else result.stderr.strip().rpartition("\n")[2])
    return result.stdout
