"""A driver process: generates cases, has its sandbox run them, and triages those that fail."""

import contextlib
import gc
import signal
import sys
import time
import traceback
from collections.abc import Iterator, MutableSequence
from dataclasses import dataclass, field, replace
from multiprocessing import sharedctypes
from multiprocessing.connection import Connection
from typing import cast

from fuzzir.campaign.settings import Settings
from fuzzir.checker import Checker
from fuzzir.targets import load_target
from fuzzir.triage.cause import Cause, gravity
from fuzzir.triage.finding import Finding, triage
from fuzzir_compiler import ir
from fuzzir_oracles.judge import Verdict, judge
from fuzzir_oracles.outcome import Returned

_LONGEST_TRIAGE = 120.0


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
    # On the monotonic clock: when to start no more cases, and when to give up reducing.
    stop_at: float
    triage_until: float


@dataclass
class Report:
    """On one case. With an `error`, the harness failed on it."""

    index: int
    verdict: Verdict | None = None
    operators: list[str] = field(default_factory=list)
    # Of a case that ran: each operator with its dtype, and the compiler's rules that fired.
    calls: list[tuple[str, str]] = field(default_factory=list)
    fired: tuple[str, ...] = ()
    triaged: Finding | Cause | None = None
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
    """Sends a `Report` for each case and None after each batch."""
    for other in inherited:
        other.close()  # Or the coordinator's death would go unnoticed.
    # The terminal signals the whole group, and it is for the coordinator to answer.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    # Cases make many short-lived objects and few cycles, so collecting often is wasted.
    gc.freeze()
    gc.set_threshold(50_000)
    driver = _Driver(settings, shared, slot)
    with driver.checker, driver.faultless, contextlib.suppress(EOFError, ConnectionError):
        while True:
            batch: Batch = connection.recv()
            for index in batch.indices:
                if time.monotonic() < batch.stop_at and not shared.stop.value:
                    connection.send(driver.report(index, batch))
            connection.send(None)


class _Driver:
    def __init__(self, settings: Settings, shared: Shared, slot: int) -> None:
        self._settings, self._shared, self._slot = settings, shared, slot
        self.checker = Checker(
            load_target(settings.target, settings.faults), settings.limits, self._tick
        )
        self.faultless = Checker(load_target(settings.target), settings.limits, self._tick)

    def report(self, index: int, batch: Batch) -> Report:
        report = Report(index)
        try:
            self._examine(report, batch)
        except Exception:
            report.error = traceback.format_exc()
        return report

    def _examine(self, report: Report, batch: Batch) -> None:
        with self._charging(report, "generate"):
            case, expectation = self._settings.case(report.index)
        report.operators = case.module.operators()
        before = self.checker.sandbox.cpu_seconds
        outcome = self.checker.run(case)
        report.cpu_seconds["target"] = self.checker.sandbox.cpu_seconds - before
        with self._charging(report, "judge"):
            verdict = judge(expectation, outcome, must_refuse=case.expect == "refuse")
        report.verdict = verdict
        if isinstance(outcome, Returned) and not verdict.defect:
            report.calls, report.fired = _live_calls(case.module), outcome.fired
        if verdict.failure is None:
            return
        report.failed_at_cpu_seconds = sum(self._shared.clocks)
        deadline = min(batch.triage_until, time.monotonic() + _LONGEST_TRIAGE)

        def must_stop() -> bool:
            return bool(self._shared.stop.value) or time.monotonic() >= deadline

        with self._charging(report, "triage"):
            report.triaged = triage(
                self.checker, self.faultless, case, verdict, batch.known, must_stop
            )
        if isinstance(found := report.triaged, Finding):
            batch.known[found.early_cause] = gravity(found.failure.kind)

    @contextlib.contextmanager
    def _charging(self, report: Report, account: str) -> Iterator[None]:
        before = self._tick()
        yield
        report.cpu_seconds[account] = self._tick() - before

    def _tick(self) -> float:
        sandboxes = self.checker.sandbox.cpu_seconds + self.faultless.sandbox.cpu_seconds
        self._shared.clocks[self._slot] = used = time.process_time() + sandboxes
        return used


def _live_calls(module: ir.Module) -> list[tuple[str, str]]:
    """Dead code may never run, and does not count."""
    live = replace(
        module, functions=tuple(replace(f, body=ir.live_bindings(f)) for f in module.functions)
    )
    calls = []
    for function in live.reachable_from([ir.ENTRY]).functions:
        types = function.types()
        for call in (binding.value for binding in function.body):
            if isinstance(call, ir.OpCall):
                calls.append(
                    (
                        call.op,
                        ir.OPERATORS[call.op].dtype_in(call, [types[arg] for arg in call.args]),
                    )
                )
    return calls
