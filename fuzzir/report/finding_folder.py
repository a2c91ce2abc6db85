"""A finding's folder: case.fzr, original.fzr, repro.py and issue.md."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

from fuzzir.case_writer import format_case, save_case
from fuzzir.triage.finding import Finding

_LONGEST_CASE_SHOWN = 20_000


def write_finding(finding: Finding, folder: Path) -> None:
    """The folder appears whole, and takes the place of an earlier one."""
    staging, earlier = (folder.with_name(f".{folder.name}.{state}") for state in ("new", "old"))
    staging.mkdir(parents=True)
    note = f"{finding.failure.kind} in {finding.cause.blame}"
    save_case(replace(finding.case, note=note), staging / "case.fzr")
    save_case(finding.original, staging / "original.fzr")
    for name, content in {**finding.reproducer, "issue.md": _issue(finding)}.items():
        (staging / name).write_bytes(content.encode() if isinstance(content, str) else content)
    if folder.exists():
        folder.rename(earlier)
    staging.rename(folder)
    shutil.rmtree(earlier, ignore_errors=True)


def fenced(text: str, language: str = "text") -> str:
    """A code block that the text cannot end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _issue(finding: Finding) -> str:
    case, failure, blame = finding.case, finding.failure, finding.cause.blame
    operators = ", ".join(f"`{name}`" for name in dict.fromkeys(case.module.operators()))
    parts = [
        f"# {case.target}: {failure.kind} in {blame}" + f", with {operators}" * bool(operators)
    ]
    if finding.faults:
        parts += [f"This comes from a seeded fault, not a real bug: {', '.join(finding.faults)}."]
    if finding.flaky:
        parts += ["It is flaky: it did not happen again in a fresh process."]
    elif not finding.reduced:
        parts += ["Time ran out before it was fully reduced. `fuzzir reduce case.fzr` goes on."]
    parts += ["## What happens", fenced(f"{failure.message}\n\n{failure.details}")]
    if case.expect == "refuse":
        parts += ["The module is invalid, and should be refused with a diagnostic."]
    flags = "".join(f" --fault {name}" for name in finding.faults)
    parts += ["## To reproduce", fenced(f"fuzzir replay case.fzr{flags}\npython repro.py", "sh")]
    if len(text := format_case(replace(case, note=""))) <= _LONGEST_CASE_SHOWN:
        parts += [fenced(text, "python")]
    return "\n\n".join(parts) + "\n"
