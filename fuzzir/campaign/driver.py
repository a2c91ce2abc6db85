"""A driver: generates cases, has its sandbox run them, and triages those that it is handed."""

import contextlib
import gc
import itertools
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from fuzzir.campaign.jobs import Explore, Fuzz, Job, Recheck, Report, Triage
from fuzzir.campaign.settings import Settings
from fuzzir.campaign.steering import Steering
from fuzzir.case import Case
from fuzzir.checker import Checker
from fuzzir.errors import HarnessError
from fuzzir.generate.draw import SeededDraw
from fuzzir.targets import load_target
from fuzzir.triage.finding import Finding, triage
from fuzzir.triage.grouping import as_reduced, triage_grouped
from fuzzir.triage.neighbours import neighbours
from fuzzir.triage.trigger import Trigger
from fuzzir.triage.vetting import second_opinion, vetted
from fuzzir_compiler import ir
from fuzzir_oracles.judge import Expectation, Status, Verdict
from fuzzir_oracles.outcome import Outcome, Returned

LONGEST_TRIAGE = 120.0
_MOST_REDRAWS = 8
# Our own compiler leaves next to no cycles, so a collection would only walk over its caches.
_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000


@dataclass
class _Drawn:
    report: Report
    case: Case
    outcome: Outcome | None = None


class Driver(contextlib.ExitStack):
    def __init__(self, settings: Settings, is_interrupted: Callable[[], bool]) -> None:
        super().__init__()
        self._settings, self._is_interrupted = settings, is_interrupted
        self._checker, self._faultless = (
            Checker(load_target(settings.target, faults), settings.limits)
            for faults in (settings.faults, ())
        )
        if (version := self._checker.target.version) != settings.version:
            raise HarnessError(f"a worker has {version}, and the campaign {settings.version}")
        self._checker.target.load()
        if not self._checker.target.is_external:
            self.callback(gc.set_threshold, *gc.get_threshold())
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        self._torch = second_opinion()
        checkers = filter(None, (self._checker, self._faultless, self._torch))
        self._sandboxes = [self.enter_context(checker).sandbox for checker in checkers]
        self._steering = Steering()
        self._reported_seconds = 0.0

    def __call__(self, job: Job) -> Iterator[Report]:
        deadline = time.monotonic() + job.seconds

        def is_late() -> bool:
            return self._is_interrupted() or time.monotonic() >= deadline

        match job:
            case Fuzz():
                yield from self._fuzz(job, is_late)
            case Triage():
                with self._reporting(job.waiting.index, "triage") as report:
                    self._triage(report, job, is_late)
                yield report
            case Recheck():
                with self._reporting(-1, "recheck") as report:
                    self._recheck(report, job, is_late)
                yield report
            case Explore():
                yield from self._explore(job, is_late)

    def _explore(self, job: Explore, is_late: Callable[[], bool]) -> Iterator[Report]:
        cases: list[tuple[Case, Expectation]] = []
        with self._reporting(-1, "generate") as report:
            cases += (
                (replace(case, note=f"a neighbour of {job.id}"), expectation)
                for case, expectation in neighbours(job.case, self._settings.scope, SeededDraw(0))
                if not self._steering.held(case, job.triggers)
            )
        yield report
        for case, expectation in cases:
            if is_late():
                return
            with self._reporting(-1) as report:
                self._judge(report, case, self._run(report, case), expectation)
            yield report

    def _fuzz(self, job: Fuzz, is_late: Callable[[], bool]) -> Iterator[Report]:
        for start in range(0, len(job.indices), job.together):
            if is_late():
                return
            drawn: list[_Drawn] = []
            group = [self._examine(i, job, drawn) for i in job.indices[start:][: job.together]]
            steps = itertools.zip_longest(*group)
            reports = list(filter(None, next(steps)))
            # A slow compiler may use several cores, and gains nothing.
            with self._checker.sandbox.sharing_core() if group[1:] else contextlib.nullcontext():
                self._run_together(drawn)
                reports += [each for step in steps for each in step if each]
            yield from reports
            if job.stops_at_failure and any(r.verdict and r.verdict.failure for r in reports):
                return

    def _examine(self, index: int, job: Fuzz, group: list[_Drawn]) -> Iterator[Report | None]:
        """It joins its group, and pauses after each step for the others to catch up."""
        is_generated = not self._settings.starts
        with self._reporting(index) as report:
            with self._charging(report, "generate"):
                case, expectation, held = self._steered_case(report, job)
            group.append(drawn := _Drawn(report, case))
            yield None
            outcome = drawn.outcome or self._run(report, case, is_generated=is_generated)
            yield None
            report.operators, report.is_suspected = case.module.operators(), bool(held)
            verdict = self._judge(report, case, outcome, expectation)
            self._steering.record(held, failed=verdict.failure is not None)
        yield report

    def _run(self, report: Report, case: Case, *, is_generated: bool = False) -> Outcome:
        checker = self._checker
        before = checker.sandbox.cpu_seconds
        outcome = checker.run_generated(case) if is_generated else checker.run(case)
        report.cpu_seconds["target"] += checker.sandbox.cpu_seconds - before
        return outcome

    def _run_together(self, group: list[_Drawn]) -> None:
        before = self._checker.sandbox.cpu_seconds
        try:
            outcomes = self._checker.run_together([each.case for each in group])
        except HarnessError:
            raise
        except Exception:
            outcomes = {}  # Each now runs alone, and the error is charged to its own case.
        seconds = self._checker.sandbox.cpu_seconds - before
        for number, each in enumerate(group):
            each.outcome = outcomes.get(number)
            each.report.cpu_seconds["target"] = seconds / len(group)

    def _judge(
        self, report: Report, case: Case, outcome: Outcome, expectation: Expectation
    ) -> Verdict:
        checker = self._checker
        with self._charging(report, "judge"):
            verdict = checker.judge(case, outcome, expectation, naming_liberty=True)
            if verdict.status != Status.PASS and (objection := checker.objection(case)):
                outcome, verdict = objection, checker.judge(case, objection, expectation)
        report.verdict = verdict
        if isinstance(outcome, Returned) and not verdict.defect:
            report.calls, report.fired = _live_calls(case.module), outcome.fired
        if verdict.difference or verdict.failure:
            report.case = case
        return verdict

    def _steered_case(self, report: Report, job: Fuzz) -> tuple[Case, Expectation, list[Trigger]]:
        draw = SeededDraw(report.index)
        while True:
            case, expectation = self._settings.case(report.index, report.avoided)
            held = self._steering.held(case, job.triggers) if job.triggers else []
            if report.avoided == _MOST_REDRAWS or not (held and self._steering.avoids(held, draw)):
                return case, expectation, held
            report.avoided += 1

    def _triage(self, report: Report, job: Triage, is_late: Callable[[], bool]) -> None:
        case, checker = job.waiting.case, self._checker
        must_stop = self._within(job.cpu_seconds, is_late)
        verdict = job.waiting.verdict or checker.check(case)
        if not verdict.failure:
            return
        if not checker.target.is_external:
            report.triaged = triage(checker, self._faultless, case, verdict, job.known, must_stop)
        elif grouped := triage_grouped(checker, case, verdict, job.sightings, must_stop):
            report.sighting, report.triaged = grouped[0], grouped[1] or grouped[0].cause
        self._vet(report, is_late)

    def _recheck(self, report: Report, job: Recheck, is_late: Callable[[], bool]) -> None:
        checker = self._checker
        verdict = report.verdict = checker.check(job.case)
        if not verdict.failure:
            return
        if checker.target.is_external:
            report.sighting, report.triaged = as_reduced(checker, job.case, verdict, job.blame)
        else:
            must_stop = self._within(LONGEST_TRIAGE, is_late)
            report.triaged = triage(checker, self._faultless, job.case, verdict, {}, must_stop)
        self._vet(report, is_late)

    def _vet(self, report: Report, is_late: Callable[[], bool]) -> None:
        if isinstance(found := report.triaged, Finding) and not is_late():
            is_own = found.faults == self._checker.target.faults
            report.triaged = vetted(
                found, self._checker if is_own else self._faultless, self._torch
            )

    def _within(self, cpu_seconds: float, is_late: Callable[[], bool]) -> Callable[[], bool]:
        end = self._clock() + cpu_seconds
        return lambda: is_late() or self._clock() > end

    @contextlib.contextmanager
    def _reporting(self, index: int, account: str = "total") -> Iterator[Report]:
        report = Report(index, cpu_seconds={"target": 0.0})
        with self._charging(report, account):
            try:
                yield report
            except HarnessError:
                raise
            except Exception:
                report.error = traceback.format_exc()
        now = self._clock()
        report.cpu_seconds["total"], self._reported_seconds = now - self._reported_seconds, now

    @contextlib.contextmanager
    def _charging(self, report: Report, account: str) -> Iterator[None]:
        before = self._clock()
        yield
        report.cpu_seconds[account] = self._clock() - before

    def _clock(self) -> float:
        return time.process_time() + sum(sandbox.cpu_seconds for sandbox in self._sandboxes)


def _live_calls(module: ir.Module) -> list[tuple[str, str]]:
    """Dead code may never run, and does not count."""
    calls, reached = [], [ir.ENTRY]
    for function in filter(None, map(module.function.get, reached)):
        types = function.types()
        for value in (binding.value for binding in ir.live_bindings(function)):
            if isinstance(value, ir.OpCall):
                operands = [types[arg] for arg in value.args]
                calls.append((value.op, ir.OPERATORS[value.op].dtype_in(value, operands)))
            elif isinstance(value, ir.Call) and value.callee not in reached:
                reached.append(value.callee)
    return calls
