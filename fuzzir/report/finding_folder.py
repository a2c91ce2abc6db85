"""A finding's folder: case.fzr, original.fzr, repro.py, issue.md and evidence.json."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from fuzzir.campaign.migrate import EVIDENCE_FORMAT, open_evidence, parse_json
from fuzzir.case import Case
from fuzzir.case.writer import case_files
from fuzzir.errors import UsageError
from fuzzir.files import Files, read_text
from fuzzir.report.issue import issue_text
from fuzzir.triage.finding import Finding

# Starts the name of a further case of the same bug, such as on another operator.
SIBLING = "sibling-"
_LONGEST_NAME = 60
_LARGEST_EVIDENCE = 2**20


def sibling_name(sibling: Case, case: Case) -> str:
    """After an operator that the finding's own case lacks, if it has one."""
    own, operators = set(case.operators()), sibling.operators() or ["case"]
    name = next((each for each in operators if each not in own), operators[0])
    return SIBLING + re.sub(r"\W+", "_", name, flags=re.ASCII)[:_LONGEST_NAME]


def finding_files(finding: Finding, *, was_given: bool = False) -> Files:
    note = f"{finding.failure.kind} in {finding.bucket.blame}"
    files = {
        **case_files(replace(finding.case, note=note), "case"),
        **case_files(finding.original, "original"),
        **finding.reproducer,
        "issue.md": issue_text(finding, was_given=was_given),
    }
    for sibling in finding.siblings:
        files |= case_files(sibling, sibling_name(sibling, finding.case))
    if finding.evidence:
        evidence = {
            "format": EVIDENCE_FORMAT,
            **finding.evidence,
            "title": finding.title,
            "location": finding.location,
            "message": finding.failure.whole_message,
            "frames": finding.failure.frames,
            "details": finding.failure.details,
        }
        files["evidence.json"] = json.dumps(evidence, indent=2) + "\n"
    return {
        name: data.encode(errors="backslashreplace") if isinstance(data, str) else data
        for name, data in files.items()
    }


def read_evidence(folder: Path) -> dict[str, Any]:
    """A finding need not have any. If it is damaged, the key "damage" says where."""
    if not (path := folder / "evidence.json").is_file():
        return {}
    try:
        return open_evidence(parse_json(read_text(path, _LARGEST_EVIDENCE), str(path)), str(path))
    except (OSError, UsageError) as error:
        return {"damage": str(error).replace(f"{folder}/", "")}
