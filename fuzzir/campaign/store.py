"""A campaign's state in SQLite, and the files that go with it.

One transaction holds the state and the files that it speaks of. They are written out only after
it, and again by the next start if that one was cut short. So no file is ahead of the state.
"""

import contextlib
import errno
import fcntl
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from fuzzir.campaign.migrate import DATABASE_FORMAT, format_of, parse_json
from fuzzir.campaign.summary import LARGEST
from fuzzir.errors import HarnessError, UsageError
from fuzzir.files import Files, remove_whole, write_folder, write_whole

DATABASE, _LOCK = "campaign.db", ".lock"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS state (key TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS unwritten (path TEXT NOT NULL, name TEXT NOT NULL, data BLOB);
"""
# It holds the summary, and the text of the cases whose variants are still to run.
_LARGEST_STATE = 2 * LARGEST
# For a path that is one file, and not a folder.
_ITSELF = ""


class Store(contextlib.ExitStack):
    """Holds the folder's lock. `state` is empty for a campaign that has yet to begin."""

    def __init__(self, folder: Path, *, resume: bool) -> None:
        super().__init__()
        self.folder, self._resume = folder, resume
        self.state: dict[str, Any] = {}
        self._changes: dict[str, Files | None] = {}

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as undo, self._explained():
            undo.push(self)
            self._claim()
            self._database = sqlite3.connect(self.folder / DATABASE)
            self.callback(self._database.close)
            self._database.executescript(_SCHEMA)
            self.state = self._saved_state()
            self._write_out(self._unwritten())
            undo.pop_all()
        return self

    def put(self, path: str, content: Files | str | bytes | None) -> None:
        """A folder, a file, or with None nothing, from the next commit on."""
        data = content.encode() if isinstance(content, str) else content
        self._changes[path] = {_ITSELF: data} if isinstance(data, bytes) else data

    def commit(self, state: Mapping[str, Any]) -> None:
        changes = self._changes
        rows: list[tuple[str, str, bytes | None]] = [
            (path, name, data)
            for path, files in changes.items()
            for name, data in (files.items() if files else [(_ITSELF, None)])
        ]
        numbered = {**state, "format": DATABASE_FORMAT}
        texts = [(key, json.dumps(value)) for key, value in numbered.items()]
        with self._explained():
            with self._database:
                self._database.executemany("INSERT OR REPLACE INTO state VALUES (?, ?)", texts)
                self._database.executemany("INSERT INTO unwritten VALUES (?, ?, ?)", rows)
            self._changes = {}
            self._write_out(changes)

    def _claim(self) -> None:
        folder = self.folder
        is_campaign = (folder / _LOCK).exists()
        if folder.exists() and not is_campaign and (not folder.is_dir() or any(folder.iterdir())):
            if self._resume and not (folder / DATABASE).exists():
                raise UsageError(f"{folder}: it has no {DATABASE}, so there is nothing to resume")
            if not self._resume:
                raise UsageError(f"{folder}: exists already, and a campaign overwrites nothing")
        for path in (folder / _LOCK, folder / DATABASE):
            if path.exists() and not path.is_file():
                raise UsageError(f"{path}: it is not a plain file")
        folder.mkdir(parents=True, exist_ok=True)
        # A lock of this kind is not inherited, so it ends with the coordinator.
        lock = self.enter_context((folder / _LOCK).open("ab"))
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise UsageError(f"{folder}: another campaign is running in it") from None
        if not self._resume and any(path.name != _LOCK for path in folder.iterdir()):
            raise UsageError(
                f"{folder}: exists already, and a campaign overwrites nothing; --resume goes on"
            )

    def _saved_state(self) -> dict[str, Any]:
        place, query = str(self.folder / DATABASE), self._database.execute
        if query("SELECT 1 FROM sqlite_master WHERE type IN ('view', 'trigger')").fetchone():
            raise UsageError(f"{place}: it is not a campaign's database")
        if query("SELECT total(length(json)) FROM state").fetchone()[0] > _LARGEST_STATE:
            raise UsageError(f"{place}: its state passes the limit of {_LARGEST_STATE} characters")
        rows = query("SELECT key, CAST(json AS TEXT) FROM state WHERE json NOT NULL")
        state = {key: parse_json(text, f"{place}: {key}") for key, text in rows}
        if state:
            # Before any file is written out of a database that a later release made.
            format_of(state, DATABASE_FORMAT, place)
        return state

    def _unwritten(self) -> dict[str, Files | None]:
        changes: dict[str, dict[str, bytes]] = {}
        for path, name, data in self._database.execute("SELECT path, name, data FROM unwritten"):
            if not _is_inside(path) or not (name == _ITSELF or _is_inside(name)):
                raise UsageError(f"{self.folder / DATABASE}: it names a file outside the folder")
            if not isinstance(data, bytes | None):
                raise UsageError(f"{self.folder / DATABASE}: what it holds for {path} is damaged")
            changes.setdefault(path, {}).update({} if data is None else {name: data})
        return {path: files or None for path, files in changes.items()}

    def _write_out(self, changes: Mapping[str, Files | None]) -> None:
        (self.folder / "findings").mkdir(exist_ok=True)
        # The summary last, since it points at the rest.
        for name in sorted(changes, key=lambda name: "/" not in name):
            path, files = self.folder / name, changes[name]
            if files is None:
                remove_whole(path)
                if path.parent.name != "findings":
                    with contextlib.suppress(OSError):  # Unless it is empty.
                        os.rmdir(path.parent)
            elif _ITSELF in files:
                path.parent.mkdir(exist_ok=True)
                write_whole(path, files[_ITSELF])
            else:
                write_folder(path, files)
        with self._database:
            self._database.execute("DELETE FROM unwritten")

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        advice = "what was announced is safe, and --resume goes on"
        try:
            yield
        except sqlite3.DatabaseError as error:
            # Without a code, it is text that is not UTF-8. The plain one is for a strange table.
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
            if isinstance(error, sqlite3.OperationalError) and code != sqlite3.SQLITE_ERROR:
                raise HarnessError(f"{self.folder / DATABASE}: {error}; {advice}") from None
            raise UsageError(f"{self.folder / DATABASE}: {error}") from None
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO):
                raise
            raise HarnessError(f"{self.folder}: {error.strerror}; {advice}") from None


def _is_inside(name: object) -> bool:
    if not isinstance(name, str) or "\0" in name:
        return False
    return bool(parts := Path(name).parts) and not Path(name).is_absolute() and ".." not in parts
