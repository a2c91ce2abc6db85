"""Runs a campaign: starts the drivers, feeds them batches, and takes in their reports."""

import contextlib
import math
import multiprocessing
import os
import signal
import time
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from typing import Protocol, cast

from fuzzir.campaign.driver import Batch, Report, Shared, drive
from fuzzir.campaign.settings import Settings
from fuzzir.campaign.tally import Entry, Tally
from fuzzir.case import Case
from fuzzir.errors import HarnessError, UsageError
from fuzzir.targets import load_target
from fuzzir.targets.probe import scope_of
from fuzzir_compiler import ir

_BATCH = 8
# The share of the time by which a reduction may overrun it.
_GRACE = 0.08
_SUMMARY_INTERVAL = 30.0
_LAST_WORDS = 5.0
_ERRORS_TOLERATED = 20


class Display(Protocol):
    def update(self, tally: Tally, seconds: float) -> None: ...

    def announce(self, entry: Entry) -> None: ...


def prepare(settings: Settings) -> Settings:
    """Refuse bad settings before anything is written, learn the scope, and claim the folder."""
    target = load_target(settings.target, settings.faults)
    target.check_settings(Case(ir.Module(), ()).with_options(settings.options))
    if settings.out.exists() and (not settings.out.is_dir() or any(settings.out.iterdir())):
        raise UsageError(f"{settings.out}: exists already, and a campaign overwrites nothing")
    # Here, so that no worker has to, however often it crashes.
    try:
        target.load()
    except (ImportError, OSError) as error:
        raise HarnessError(f"{target.name} did not load: {error}") from None
    settings = replace(settings, scope=scope_of(target))
    if not settings.scope.calls:
        raise UsageError(f"{target.name} takes no operator")
    settings.case(0)
    (settings.out / "findings").mkdir(parents=True)
    return settings


def run_campaign(settings: Settings, display: Display) -> Tally:
    """Ctrl-C, SIGTERM and SIGHUP end it early, with its summary written."""
    coordinator = _Coordinator(settings, display)
    try:
        with _stopping_on_signals(coordinator), coordinator.drivers() as connections:
            coordinator.serve(connections)
    finally:
        coordinator.write_summary()
    return coordinator.tally


class _Coordinator:
    def __init__(self, settings: Settings, display: Display) -> None:
        self.tally = Tally(settings)
        self._give_up_at = math.inf
        self._settings, self._display = settings, display
        self._started = time.monotonic()
        self._next_index = 0
        self._context = multiprocessing.get_context("fork")
        self._shared = Shared(settings.jobs)
        self.tally.cpu_seconds["startup"] = self._shared.clocks[-1] = sum(os.times()[:4])

    @contextlib.contextmanager
    def drivers(self) -> Iterator[list[Connection]]:
        connections: list[Connection] = []
        processes = []
        try:
            for slot in range(self._settings.jobs):
                ours, theirs = self._context.Pipe()
                connections.append(ours)
                arguments = self._settings, theirs, connections, self._shared, slot
                process = self._context.Process(target=drive, args=arguments)
                process.start()
                processes.append(process)
                theirs.close()
            yield connections
        finally:
            for process in processes:
                process.terminate()
            for connection in connections:
                connection.close()
            for process in processes:
                process.join()

    def interrupt(self, *_: object) -> None:
        """Drivers get a moment to hand in what they are reducing. A second signal ends that."""
        self._give_up_at = time.monotonic() + (0 if self._shared.stop.value else _LAST_WORDS)
        self._shared.stop.value = 1

    def serve(self, connections: list[Connection]) -> None:
        busy = [connection for connection in connections if self._feed(connection)]
        written = self._started
        while busy and not self._must_stop():
            for connection in cast(list[Connection], wait(busy, 0.25)):
                try:
                    report: Report | None = connection.recv()
                except (EOFError, ConnectionError):
                    if self._shared.stop.value:
                        return
                    raise HarnessError("a driver process died") from None
                if report is None:
                    if not self._feed(connection):
                        busy.remove(connection)
                elif not self._must_stop() and (entry := self.tally.add(report)):
                    self.write_summary()
                    self._display.announce(entry)
            now, self._shared.clocks[-1] = time.monotonic(), sum(os.times()[:4])
            self._display.update(self.tally, now - self._started)
            if now - written > _SUMMARY_INTERVAL:
                written = now
                self.write_summary()

    def write_summary(self) -> None:
        # The system's count is the whole truth, but only of processes that have ended.
        self.tally.cpu_seconds["total"] = max(sum(os.times()[:4]), sum(self._shared.clocks))
        self.tally.write_summary(time.monotonic() - self._started)

    def _feed(self, connection: Connection) -> bool:
        settings, first = self._settings, self._next_index
        seconds = math.inf if settings.seconds is None else settings.seconds
        last = first + _BATCH if settings.cases is None else min(first + _BATCH, settings.cases)
        if first == last or self._shared.stop.value or time.monotonic() >= self._started + seconds:
            return False
        self._next_index = last
        ends = self._started + seconds, self._started + seconds * (1 + _GRACE)
        known = self.tally.known(), list(self.tally.sightings)
        connection.send(Batch(range(first, last), *known, *ends))
        return True

    def _must_stop(self) -> bool:
        tally, wanted = self.tally, self._settings.max_findings
        is_broken = tally.error_count > _ERRORS_TOLERATED + tally.cases // 2
        return (
            time.monotonic() >= self._give_up_at
            or is_broken
            or (wanted is not None and len(tally.findings) >= wanted)
        )


@contextlib.contextmanager
def _stopping_on_signals(coordinator: _Coordinator) -> Iterator[None]:
    # Under nohup a hang-up is ignored, and must stay so.
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    heeded = (n for n in numbers if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN)
    earlier = {number: signal.signal(number, coordinator.interrupt) for number in heeded}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
