"""A finding's folder: case.fzr, original.fzr, repro.py and issue.md."""

import shutil
from dataclasses import replace
from pathlib import Path

from fuzzir.case_writer import save_case
from fuzzir.report.issue import issue_text
from fuzzir.triage.finding import Finding


def write_finding(finding: Finding, folder: Path) -> None:
    """The folder appears whole, and takes the place of an earlier one."""
    staging, earlier = (folder.with_name(f".{folder.name}.{state}") for state in ("new", "old"))
    staging.mkdir(parents=True)
    note = f"{finding.failure.kind} in {finding.cause.blame}"
    save_case(replace(finding.case, note=note), staging / "case.fzr")
    save_case(finding.original, staging / "original.fzr")
    for name, content in {**finding.reproducer, "issue.md": issue_text(finding)}.items():
        (staging / name).write_bytes(content.encode() if isinstance(content, str) else content)
    if folder.exists():
        folder.rename(earlier)
    staging.rename(folder)
    shutil.rmtree(earlier, ignore_errors=True)
