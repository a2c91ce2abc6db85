"""Keeps two processes that take turns on one core, where neither has to wake another core."""

import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterator, Set


@contextlib.contextmanager
def on_this_core(partner: Callable[[], int | None]) -> Iterator[None]:
    """For a short stretch: in between, the system is free to move us away from a crowded core.

    `partner` gives the other process's id, if it has one by then. Only Linux can do this.
    """
    if sys.platform != "linux":
        yield
        return
    allowed = os.sched_getaffinity(0)
    _confine(partner(), allowed & {_libc().sched_getcpu()} or allowed)
    try:
        yield
    finally:
        _confine(partner(), allowed)


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _confine(partner: int | None, cores: Set[int]) -> None:
    for process in {0, partner or 0}:
        # A container may forbid it, and only speed is lost.
        with contextlib.suppress(OSError):
            os.sched_setaffinity(process, cores)
