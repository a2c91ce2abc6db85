"""Collects .fzr files as tests. Until one runs, nothing of fuzzir's but this file is imported."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from fuzzir.replay import Replayer

_REPLAYER: "pytest.StashKey[Replayer]" = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fuzzir", "replay of .fzr case files")
    group.addoption("--fuzzir-target", metavar="T", help="the compiler, if not each case's own")
    group.addoption(
        "--fuzzir-fault", metavar="NAME", action="append", default=[], help="a seeded fault"
    )
    group.addoption("--fuzzir-strict", action="store_true", help="fail on contract differences")


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    """A campaign's findings are not tests until they are promoted, or named on the command line."""
    is_campaign = (collection_path / "findings").is_dir()
    return True if is_campaign and (collection_path / "summary.json").is_file() else None


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    return CaseFile.from_parent(parent, path=file_path) if file_path.suffix == ".fzr" else None


class CaseFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield CaseItem.from_parent(self, name=self.path.stem)


class CaseItem(pytest.Item):
    def runtest(self) -> None:
        replayed = _replayer(self.config).replay(self.path)
        text = f"{replayed.word}: {replayed.reason}"
        if replayed.word == "open":
            pytest.xfail(replayed.reason)
        if replayed.word in ("skipped", "unsupported"):
            pytest.skip(text)
        if replayed.word != "pass":
            pytest.fail(f"{text}\n{replayed.details}".strip(), pytrace=False)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        is_ours = isinstance(excinfo.value, pytest.fail.Exception)
        return str(excinfo.value) if is_ours else super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


def _replayer(config: pytest.Config) -> "Replayer":
    if _REPLAYER not in config.stash:
        from fuzzir.replay import Overrides, Replayer

        given = config.option
        overrides = Overrides(given.fuzzir_target, given.fuzzir_fault, strict=given.fuzzir_strict)
        config.stash[_REPLAYER] = Replayer(overrides)
        config.add_cleanup(config.stash[_REPLAYER].close)
    return config.stash[_REPLAYER]
