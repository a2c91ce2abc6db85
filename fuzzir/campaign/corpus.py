"""Turns a finding into a corpus case."""

import re
from dataclasses import replace
from pathlib import Path

from fuzzir.campaign import summary
from fuzzir.campaign.replay import Overrides, Replayer
from fuzzir.case import Case, OptionValue
from fuzzir.case.reader import load_case
from fuzzir.case.writer import save_case
from fuzzir.errors import UsageError
from fuzzir.triage.record import take_record, with_record
from fuzzir_oracles.judge import Status


def promote(finding: Path, corpus: Path, overrides: Overrides) -> tuple[Path, Case]:
    """`finding` is its folder, or a case file. The case is run, to see what to expect of it."""
    source = finding / "case.fzr" if finding.is_dir() else finding
    case = load_case(source)
    folder = source.resolve().parent
    name = re.sub(r"[^\w.-]+", "-", folder.name if source.stem == "case" else source.stem)
    if (path := corpus / f"{name}.fzr").exists():
        raise UsageError(f"{path}: exists already, and promote overwrites nothing")
    with Replayer(overrides) as replayer:
        case, checker = replayer.prepared(source, case)
        _, verdict = replayer.judge(source, case, checker)
        record = take_record(checker, case, verdict.failure) if verdict.failure else ""
    if verdict.status not in (Status.PASS, Status.FAIL):
        raise UsageError(f"{source}: it is {verdict.status}, so it tests nothing: {verdict.reason}")
    origin = {"finding": name, "version": checker.target.version, **dict(case.origin)}
    if source.stem == "case":
        origin |= _recorded(folder, is_open=verdict.failure is not None)
    open_bug = verdict.failure.kind.value if verdict.failure else ""
    case = with_record(replace(case, open_bug=open_bug, origin=tuple(origin.items())), record)
    corpus.mkdir(parents=True, exist_ok=True)
    save_case(case, path)
    return path, case


def _recorded(folder: Path, *, is_open: bool) -> dict[str, OptionValue]:
    """What the campaign says of it, if it is still in one."""
    campaign = folder.parent.parent
    if not (campaign / summary.FILE).exists():
        return {}
    read = summary.read_summary(campaign)
    for entry in summary.entries_in(read):
        if entry.id == folder.name:
            if entry.flaky and not is_open:
                raise UsageError(f"{folder}: it is flaky, and would fail a corpus at random")
            faults = {"faults": " ".join(read["faults"])} if entry.seeded else {}
            version = {"version": read["version"]} if read["version"] else {}
            return {"blame": entry.blame, "seed": read["seed"], **version, **faults}
    return {}
