"""Reads what `--known` names: earlier campaigns, and corpora."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fuzzir.campaign import summary
from fuzzir.campaign.leftovers import untriaged_in
from fuzzir.campaign.summary import Earlier
from fuzzir.case import Case
from fuzzir.case.paths import walk
from fuzzir.case.reader import load_case
from fuzzir.case.writer import format_case
from fuzzir.errors import UsageError
from fuzzir.report.finding_folder import SIBLING
from fuzzir.triage.record import record_of, with_record

_LONGEST_NAME = 190


@dataclass
class Known:
    """What earlier nights and corpora hold for one target."""

    findings: dict[str, tuple[Earlier, Case]] = field(default_factory=dict)
    # Failures that an earlier night had no time for.
    untriaged: list[Case] = field(default_factory=list)


def read_known(paths: Sequence[Path], target: str) -> Known:
    """Of two findings with one id, the first stands. Two cases of corpora never share one."""
    known, in_corpora = Known(), dict[str, Case]()
    for given in paths:
        if not given.exists():
            raise UsageError(f"{given}: No such file or directory")
        for path in walk(given, lambda folder: (folder / summary.FILE).exists()):
            if path.is_dir():
                found = list(_in_campaign(path))
                known.untriaged += [case for case in untriaged_in(path) if case.target == target]
            else:
                earlier, case = _in_corpus(path)
                if case.target == target and in_corpora.setdefault(earlier.id, case) != case:
                    earlier = replace(earlier, id=_name(earlier.id, digest_of(case)[:6]))
                found = [(earlier, case)]
            for earlier, case in found:
                if case.target == target:
                    bare = with_record(replace(case, open_bug="", origin=()), record_of(case))
                    known.findings.setdefault(earlier.id, (earlier, bare))
    return known


def digest_of(case: Case) -> str:
    return hashlib.sha256(format_case(case).encode()).hexdigest()


def _in_campaign(folder: Path) -> Iterator[tuple[Earlier, Case]]:
    read = summary.read_summary(folder)
    for entry in summary.entries_in(read):
        if entry.reason:
            continue
        earlier = Earlier(
            entry.id, entry.kind, entry.blame, entry.message, False, flaky=entry.flaky
        )
        case = load_case(folder / entry.path / "case.fzr")
        yield earlier, with_record(case, record_of(case) or entry.message)
        for path in sorted((folder / entry.path).glob(f"{SIBLING}*.fzr")):
            name = _name(entry.id, path.stem.removeprefix(SIBLING))
            yield replace(earlier, id=name), load_case(path)
    for each in summary.earlier_in(read):
        earlier = replace(each, was_fixed=each.was_fixed or each.passes, passes=False)
        yield earlier, load_case(folder / each.path / "case.fzr")


def _in_corpus(path: Path) -> tuple[Earlier, Case]:
    case = load_case(path)
    origin = {key: str(value) for key, value in case.origin}
    name = origin.get("finding", "")
    if not summary.ID.fullmatch(name):
        name = _name("corpus", path.parent.name if path.stem == "case" else path.stem)
    message = case.note.partition("\n")[0]
    earlier = Earlier(name, case.open_bug, origin.get("blame", ""), message, not case.open_bug)
    return replace(earlier, flaky=bool(case.before)), case


def _name(start: str, words: str) -> str:
    return f"{start[:_LONGEST_NAME]}-{re.sub('[^a-z0-9]+', '-', words.lower())}"[:200]
