"""A driver process: generates cases, has its sandbox run them, and triages those that fail."""

import contextlib
import gc
import signal
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterator, MutableSequence
from dataclasses import dataclass, field, replace
from multiprocessing import sharedctypes
from multiprocessing.connection import Connection
from typing import cast

from fuzzir.campaign.backlog import Backlog, Waiting
from fuzzir.campaign.settings import Settings
from fuzzir.campaign.steering import Steering
from fuzzir.case import Case
from fuzzir.checker import Checker
from fuzzir.generate.draw import SeededDraw
from fuzzir.targets import load_target
from fuzzir.triage.cause import Cause, gravity
from fuzzir.triage.finding import Finding, triage
from fuzzir.triage.grouping import Sighting, stated_cause, triage_grouped
from fuzzir.triage.trigger import Survey, Trigger
from fuzzir.triage.vetting import second_opinion, vetted
from fuzzir_compiler import ir
from fuzzir_oracles.judge import Expectation, Verdict
from fuzzir_oracles.outcome import Returned

_LONGEST_TRIAGE = 120.0
# Of a driver's CPU time: the share below which a triage may start, and that at which it must stop.
_TRIAGE_STARTS, _TRIAGE_STOPS = 0.26, 0.31
# A short campaign is given the triage of one this long, or it could not finish its first finding.
_LEAST_BUDGETED = 500.0
_MOST_REDRAWS = 8


class Shared:
    """In memory that the coordinator and its drivers share."""

    def __init__(self, jobs: int) -> None:
        # The CPU seconds of each driver with its sandboxes, and last of the coordinator.
        self.clocks = cast(MutableSequence[float], sharedctypes.RawArray("d", jobs + 1))
        self.stop = sharedctypes.RawValue("b", 0)


@dataclass(frozen=True)
class Batch:
    indices: range
    known: dict[Cause, int]
    sightings: list[Sighting]
    # On the monotonic clock: when to start no more cases, and when to give up reducing.
    stop_at: float
    triage_until: float


@dataclass
class Report:
    """On the run of one case, or on its triage. With an `error`, the harness failed on it."""

    index: int
    verdict: Verdict | None = None
    operators: list[str] = field(default_factory=list)
    # Of a case that ran: each operator with its dtype, and the compiler's rules that fired.
    calls: list[tuple[str, str]] = field(default_factory=list)
    fired: tuple[str, ...] = ()
    # How many cases were drawn and passed over, for holding a known trigger.
    avoided: int = 0
    # Given if it shows a contract difference, or if it failed and must wait for its triage.
    case: Case | None = None
    triaged: Finding | Cause | None = None
    sighting: Sighting | None = None
    # Over all processes, when the case was seen to fail.
    failed_at_cpu_seconds: float = 0.0
    cpu_seconds: dict[str, float] = field(default_factory=dict)
    error: str = ""


def drive(
    settings: Settings,
    connection: Connection,
    inherited: list[Connection],
    shared: Shared,
    slot: int,
) -> None:
    """Sends `Report`s, and None after each batch."""
    for other in inherited:
        other.close()  # Or the coordinator's death would go unnoticed.
    # The terminal signals the whole group, and it is for the coordinator to answer.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    # Cases make many short-lived objects and few cycles, so collecting often is wasted.
    gc.freeze()
    gc.set_threshold(50_000)
    with _Driver(settings, shared, slot) as driver, contextlib.suppress(EOFError, ConnectionError):
        while True:
            batch: Batch = connection.recv()
            for index in batch.indices:
                for report in driver.reports(index, batch):
                    connection.send(report)
            connection.send(None)


class _Driver(contextlib.ExitStack):
    def __init__(self, settings: Settings, shared: Shared, slot: int) -> None:
        super().__init__()
        self._settings, self._shared, self._slot = settings, shared, slot
        self._checker, self._faultless = (
            Checker(load_target(settings.target, faults), settings.limits, self._tick)
            for faults in (settings.faults, ())
        )
        self._torch = second_opinion()
        checkers = filter(None, (self._checker, self._faultless, self._torch))
        self._sandboxes = [self.enter_context(checker).sandbox for checker in checkers]
        self._backlog, self._steering = Backlog(), Steering()
        self._stated: Counter[Cause] = Counter()
        self._triage_seconds = 0.0

    def reports(self, index: int, batch: Batch) -> Iterator[Report]:
        if not self._may_start(batch):
            return
        with _reporting(Report(index)) as report:
            self._examine(report, batch)
        yield report
        # A case's own triage may start late, so that the last failure of a campaign gets one.
        is_fresh = bool(report.verdict and report.verdict.failure)
        while self._backlog and self._has_budget() and (is_fresh or self._may_start(batch)):
            waiting, is_fresh = self._backlog.pop(), False
            with _reporting(Report(waiting.index)) as later:
                self._triage(later, waiting, batch)
            yield later

    def _may_start(self, batch: Batch) -> bool:
        return time.monotonic() < batch.stop_at and not self._shared.stop.value

    def _has_budget(self, share: float = _TRIAGE_STARTS, running: float = 0.0) -> bool:
        return self._triage_seconds + running < share * max(self._tick(), _LEAST_BUDGETED)

    def _examine(self, report: Report, batch: Batch) -> None:
        with self._charging(report, "generate"):
            case, expectation, held = self._steered_case(report, batch)
        report.operators = case.module.operators()
        before = self._checker.sandbox.cpu_seconds
        outcome = self._checker.run(case)
        report.cpu_seconds["target"] = self._checker.sandbox.cpu_seconds - before
        with self._charging(report, "judge"):
            verdict = self._checker.judge(case, outcome, expectation, naming_liberty=True)
        report.verdict = verdict
        self._steering.record(held, failed=verdict.failure is not None)
        if isinstance(outcome, Returned) and not verdict.defect:
            report.calls, report.fired = _live_calls(case.module), outcome.fired
        if verdict.difference:
            report.case = case
        if verdict.failure is None:
            return
        report.failed_at_cpu_seconds = sum(self._shared.clocks)
        if cause := stated_cause(verdict, batch.sightings):
            self._stated[cause] += not held
            # An error that keeps coming has triggers that are not known yet.
            if held or self._stated[cause].bit_count() > 1 or self._stated[cause] == 1:
                report.triaged = cause
                return
        self._backlog.push(
            Waiting(report.index, case, verdict, report.failed_at_cpu_seconds),
            is_suspected=bool(held or cause),
        )
        report.case = case

    def _steered_case(
        self, report: Report, batch: Batch
    ) -> tuple[Case, Expectation, list[Trigger]]:
        triggers = [sighting.trigger for sighting in batch.sightings]
        draw = SeededDraw(report.index)
        while True:
            case, expectation = self._settings.case(report.index, report.avoided)
            held = self._steering.held(Survey(case), triggers) if triggers else []
            if report.avoided == _MOST_REDRAWS or not (held and self._steering.avoids(held, draw)):
                return case, expectation, held
            report.avoided += 1

    def _triage(self, report: Report, waiting: Waiting, batch: Batch) -> None:
        report.failed_at_cpu_seconds, started = waiting.failed_at_cpu_seconds, self._tick()

        def must_stop() -> bool:
            running = self._tick() - started
            return (
                bool(self._shared.stop.value)
                or time.monotonic() >= batch.triage_until
                or running > _LONGEST_TRIAGE
                or not self._has_budget(_TRIAGE_STOPS, running)
            )

        try:
            case, verdict, checker = waiting.case, waiting.verdict, self._checker
            if not checker.target.is_external:
                report.triaged = triage(
                    checker, self._faultless, case, verdict, batch.known, must_stop
                )
            elif grouped := triage_grouped(checker, case, verdict, batch.sightings, must_stop):
                report.sighting, report.triaged = grouped[0], grouped[1] or grouped[0].cause
                batch.sightings.append(report.sighting)
            if isinstance(found := report.triaged, Finding):
                batch.known[found.early_cause] = gravity(found.failure.kind)
                if not self._shared.stop.value:
                    is_own = found.faults == checker.target.faults
                    runner = checker if is_own else self._faultless
                    report.triaged = vetted(found, runner, self._torch)
        finally:
            report.cpu_seconds["triage"] = self._tick() - started
            self._triage_seconds += report.cpu_seconds["triage"]

    @contextlib.contextmanager
    def _charging(self, report: Report, account: str) -> Iterator[None]:
        before = self._tick()
        yield
        report.cpu_seconds[account] = self._tick() - before

    def _tick(self) -> float:
        used = time.process_time() + sum(sandbox.cpu_seconds for sandbox in self._sandboxes)
        self._shared.clocks[self._slot] = used
        return used


@contextlib.contextmanager
def _reporting(report: Report) -> Iterator[Report]:
    try:
        yield report
    except Exception:
        report.error = traceback.format_exc()


def _live_calls(module: ir.Module) -> list[tuple[str, str]]:
    """Dead code may never run, and does not count."""
    live = replace(
        module, functions=tuple(replace(f, body=ir.live_bindings(f)) for f in module.functions)
    )
    sites = Survey(Case(live.reachable_from([ir.ENTRY]), ())).sites
    return [site.call for site in sites if site.call.operator in ir.OPERATORS]
