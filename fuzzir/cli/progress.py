"""Progress on standard error: a live bar on a terminal, and elsewhere a plain line at intervals."""

import sys
import time
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from rich.progress import Progress

    from fuzzir.generate.capabilities import Capabilities
    from fuzzir.targets.target import Adapter

_LIVE_INTERVAL, _PLAIN_INTERVAL = 0.25, 15.0


class Meter:
    """`shown_at` is the time, in seconds, from which the first interval counts."""

    def __init__(self, shown_at: float = 0.0) -> None:
        self._bar = _new_bar() if sys.stderr.isatty() else None
        self._shown_at, self._started = shown_at, time.monotonic()

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def is_due(self, seconds: float) -> bool:
        return seconds - self._shown_at >= (_LIVE_INTERVAL if self._bar else _PLAIN_INTERVAL)

    def show(self, seconds: float, line: str, done: float) -> None:
        self._shown_at = seconds
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=done, description=line, refresh=True)
        else:
            print(f"{seconds:.0f}s: {line}", file=sys.stderr, flush=True)

    def update(self, line: str, done: float) -> None:
        """For work that began when the meter was made."""
        if self.is_due(seconds := time.monotonic() - self._started):
            self.show(seconds, line, done)


def probe_with_progress(target: "Adapter") -> "Capabilities":
    from fuzzir.targets.probe import capabilities_of

    if not target.is_probed:
        return target.capabilities
    with Meter() as meter:
        return capabilities_of(target, meter.update)


def _new_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TimeElapsedColumn(), BarColumn(20), TextColumn("{task.description}", markup=False)
    # Refreshed by hand: a thread would not mix with the forks.
    bar = Progress(
        *columns,
        console=Console(stderr=True, soft_wrap=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    bar.add_task("starting", total=1.0)
    return bar
