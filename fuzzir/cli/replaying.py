"""What `replay` does."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fuzzir.campaign.replay import Overrides, Word, replay_all, why_unchecked
from fuzzir.case.paths import case_paths
from fuzzir.cli.output import BAD_USAGE, CLEAN, FOUND, complain, counted, say
from fuzzir.errors import HarnessError, UsageError
from fuzzir.files import write_whole
from fuzzir.report.junit import junit_xml


def replay_paths(paths: Sequence[Path], overrides: Overrides, jobs: int, junit: Path | None) -> int:
    overrides.check()
    files, results = case_paths(paths), []
    if junit is not None:
        if junit.is_dir():
            raise UsageError(f"{junit}: cannot write a file there")
        junit.parent.mkdir(parents=True, exist_ok=True)
    for each in replay_all(files, overrides, jobs):
        results.append(each)
        if each.word == Word.BAD:
            complain(each.reason)
        else:
            say(f"{each.word.upper()} {each.path}" + f": {each.reason}" * bool(each.reason))
    counts = Counter(each.word for each in results)
    if len(results) > 1:
        say(f"{counted(len(results), 'case')}: {', '.join(f'{n} {w}' for w, n in counts.items())}")
    if junit is not None:
        write_whole(junit, junit_xml(results))
    if counts[Word.BAD]:
        return BAD_USAGE
    if any(word.is_unexpected for word in counts):
        return FOUND
    if reason := why_unchecked(results):
        raise HarnessError(reason)
    return CLEAN
