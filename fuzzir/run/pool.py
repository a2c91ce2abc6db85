"""Processes that each take one job at a time, and stream their answers back."""

import contextlib
import ctypes
import enum
import multiprocessing
import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, Protocol, Self

from fuzzir.errors import HarnessError, UsageError

_SET_PARENT_DEATH_SIGNAL = 1
_LAST_SECONDS = 5.0
# Caches fill and heaps fragment, so a process is replaced after this many answers.
_MOST_ANSWERS = 3000

# Made in the process that it works in, from a test for whether to wrap up.
Handler = Callable[[Callable[[], bool]], AbstractContextManager[Callable[[Any], Iterator[Any]]]]


class End(enum.Enum):
    """The last answer to a job."""

    DONE = enum.auto()
    # Its process died.
    LOST = enum.auto()


class Pool(Protocol):
    is_local: bool

    @property
    def size(self) -> int: ...

    @property
    def has_room(self) -> bool: ...

    def submit(self, job: Any) -> None: ...

    def poll(self, seconds: float) -> Iterator[tuple[Any, Any]]:
        """Each job with each answer that has come."""

    def interrupt(self) -> None:
        """Ask the jobs to hand in what they have."""


def end_with_parent(parent: int, number: signal.Signals) -> None:
    """Even a parent that is killed outright must leave no process behind."""
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, int(number))
    if os.getppid() != parent:
        os._exit(1)


def serve(
    handler: Handler,
    connection: Connection,
    encode: Callable[[object], bytes] = pickle.dumps,
    idle_seconds: float | None = None,
) -> None:
    """Answer jobs until the connection ends. A setting that does not work is an answer too."""
    interrupts = []
    # The terminal signals the whole group, and it is for the pool's owner to answer.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, _leave)
    signal.signal(signal.SIGUSR1, lambda *_: interrupts.append(True))
    with contextlib.suppress(EOFError, ConnectionError):
        try:
            with handler(lambda: bool(interrupts)) as handle:
                while connection.poll(idle_seconds):
                    for answer in handle(connection.recv()):
                        connection.send_bytes(encode(answer))
                    connection.send_bytes(encode(End.DONE))
        except (UsageError, HarnessError) as error:
            connection.send_bytes(encode(error))


def _leave(*_: object) -> None:
    # A second signal must not cut the clearing up short.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.exit(0)


@dataclass
class _Member:
    process: BaseProcess
    job: Any = None
    answers: int = 0


class LocalPool:
    """Its processes are forked when they are first needed, and again if they die or grow old."""

    is_local = True

    def __init__(self, size: int, handler: Handler) -> None:
        self.size, self._handler = size, handler
        self._members: dict[Connection, _Member] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._dismiss(list(self._members))

    def _dismiss(self, connections: list[Connection]) -> None:
        processes = [self._members.pop(connection).process for connection in connections]
        for connection, process in zip(connections, processes, strict=True):
            process.terminate()
            connection.close()
        for process in processes:
            process.join(_LAST_SECONDS)
            process.kill()
            process.join()

    @property
    def has_room(self) -> bool:
        return sum(member.job is not None for member in self._members.values()) < self.size

    def submit(self, job: Any) -> None:
        idle = (connection for connection, member in self._members.items() if member.job is None)
        connection = next(idle, None) or self._start()
        self._members[connection].job = job
        with contextlib.suppress(ConnectionError):  # The next poll sees that it died.
            connection.send(job)

    def poll(self, seconds: float) -> Iterator[tuple[Any, Any]]:
        ready = wait(list(self._members), seconds)
        for connection, member in [each for each in self._members.items() if each[0] in ready]:
            try:
                answer = connection.recv()
            except (EOFError, OSError):
                answer = End.LOST
                connection.close()
                self._members.pop(connection).process.join()
            if isinstance(answer, Exception):
                raise answer
            member.answers += 1
            if answer is End.DONE and member.answers >= _MOST_ANSWERS:
                self._dismiss([connection])
            if (job := member.job) is not None:
                member.job = None if isinstance(answer, End) else job
                yield job, answer

    def interrupt(self) -> None:
        for member in self._members.values():
            if member.process.pid and member.process.is_alive():
                os.kill(member.process.pid, signal.SIGUSR1)

    def _start(self) -> Connection:
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        process = context.Process(target=self._work, args=(theirs, ours, os.getpid()))
        process.start()
        theirs.close()
        self._members[ours] = _Member(process)
        return ours

    def _work(self, connection: Connection, inherited: Connection, parent: int) -> None:
        for other in (inherited, *self._members):
            other.close()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        end_with_parent(parent, signal.SIGTERM)
        serve(self._handler, connection)
