"""Reads what `--known` names: earlier campaigns, and corpora."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fuzzir.campaign import summary
from fuzzir.campaign.summary import Earlier
from fuzzir.case import Case
from fuzzir.case.reader import load_case
from fuzzir.errors import UsageError

_DEEPEST = 64


def read_known(paths: Sequence[Path], target: str) -> list[tuple[Earlier, Case]]:
    """Those of that target. Of two with one id, the first stands."""
    known: dict[str, tuple[Earlier, Case]] = {}
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path}: No such file or directory")
        for earlier, case in _under(path):
            if case.target == target:
                known.setdefault(earlier.id, (earlier, replace(case, open_bug="", origin=())))
    return list(known.values())


def _under(path: Path, depth: int = 0) -> Iterator[tuple[Earlier, Case]]:
    if depth > _DEEPEST:
        raise UsageError(f"{path}: folders nest deeper than the limit of {_DEEPEST}")
    if (path / summary.FILE).exists():
        yield from _in_campaign(path)
    elif path.is_dir():
        for inner in sorted(path.iterdir()):
            if inner.suffix == ".fzr" or (inner.is_dir() and not inner.is_symlink()):
                yield from _under(inner, depth + 1)
    else:
        yield _in_corpus(path)


def _in_campaign(folder: Path) -> Iterator[tuple[Earlier, Case]]:
    read = summary.read_summary(folder)
    for entry in summary.entries_in(read):
        if not entry.reason:
            earlier = Earlier(entry.id, entry.kind, entry.blame, entry.message, False)
            yield replace(earlier, flaky=entry.flaky), load_case(folder / entry.path / "case.fzr")
    for each in summary.earlier_in(read):
        earlier = replace(each, was_fixed=each.was_fixed or each.passes, passes=False)
        yield earlier, load_case(folder / each.path / "case.fzr")


def _in_corpus(path: Path) -> tuple[Earlier, Case]:
    case = load_case(path)
    origin = {key: str(value) for key, value in case.origin}
    name = origin.get("finding", "")
    if not summary.ID.fullmatch(name):
        words = path.parent.name if path.stem == "case" else path.stem
        name = f"corpus-{re.sub('[^a-z0-9]+', '-', words.lower())}"[:200]
    message = case.note.partition("\n")[0]
    return Earlier(name, case.open_bug, origin.get("blame", ""), message, not case.open_bug), case
