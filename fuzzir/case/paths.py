"""Finds the case files under folders. None is passed over in silence."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from fuzzir.errors import UsageError

_DEEPEST = 64


def is_case_file(path: Path) -> bool:
    return path.suffix.lower() == ".fzr"


def case_paths(paths: Sequence[Path]) -> list[Path]:
    """Each file as it is, and the case files under each folder, which must have one."""
    files = []
    for path in paths:
        if not (found := list(walk(path))):
            raise UsageError(f"{path}: there is no .fzr file in this folder")
        files += found
    return files


def walk(path: Path, is_whole: Callable[[Path], bool] = lambda folder: False) -> Iterator[Path]:
    """In order of name, through links. A folder that `is_whole` is given, and not entered."""
    entered: set[Path] = set()

    def under(path: Path, depth: int) -> Iterator[Path]:
        if not path.is_dir():
            yield path
            return
        if path.resolve() in entered:
            return
        entered.add(path.resolve())
        if is_whole(path):
            yield path
            return
        if depth > _DEEPEST:
            raise UsageError(f"{path}: folders nest deeper than the limit of {_DEEPEST}")
        for inner in sorted(path.iterdir()):
            if inner.is_dir() or is_case_file(inner):
                yield from under(inner, depth + 1)
            elif not inner.suffix and not inner.exists():
                raise UsageError(f"{inner}: it is a link to nothing, and may have held cases")

    try:
        yield from under(path, 0)
    except OSError as error:
        raise UsageError(f"{error.filename}: {error.strerror}") from None
