"""A driver: generates cases, has its sandbox run them, and triages those that it is handed."""

import contextlib
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from fuzzir.campaign.jobs import Explore, Fuzz, Job, Recheck, Report, Triage
from fuzzir.campaign.search import Candidate, Search
from fuzzir.campaign.settings import Settings
from fuzzir.campaign.suppression import Suppression
from fuzzir.case import Case
from fuzzir.errors import HarnessError
from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.mutate import variants
from fuzzir.generate.recipe import Recipe
from fuzzir.report.title import titled
from fuzzir.run.check import Checker
from fuzzir.run.check_batch import check_batch
from fuzzir.targets.rules import check_own_passes
from fuzzir.triage.confirm import confirmed, restated, second_opinion
from fuzzir.triage.finding import Finding
from fuzzir.triage.investigation import Investigator
from fuzzir.triage.record import describe, fails_as_recorded, record_of, with_record
from fuzzir.triage.triage import as_reduced
from fuzzir_compiler import ir
from fuzzir_oracles.judge import Expectation, Status, Verdict
from fuzzir_oracles.outcome import Failure, Kind, Outcome, Returned

# In CPU seconds.
_LONGEST_TRIAGE = 120.0
# A case that has failed before must pass this often to count as fixed.
_TRIES = 5
# In seconds, and as a multiple of the longest run that ended.
_LEAST_PATIENCE, _PATIENCE_FACTOR = 4.0, 3


class Driver(contextlib.ExitStack):
    def __init__(self, settings: Settings, is_interrupted: Callable[[], bool]) -> None:
        super().__init__()
        self._settings, self._is_interrupted = settings, is_interrupted
        # Generated cases have a worker to themselves, so that its past can be run again.
        self._fuzzer, self._checker, self._faultless = (
            Checker(settings.load_target(has_faults=has_faults), settings.limits)
            for has_faults in (True, True, False)
        )
        baseline = Checker(settings.load_baseline(), settings.limits) if settings.baseline else None
        self._investigator = Investigator(
            self._checker, self._faultless, baseline, keeps_spelling=bool(settings.starts)
        )
        self._history: list[Recipe] = []
        self._history_worker = 0
        self._longest_run = self._checker.target.first_run_seconds
        if (version := self._checker.target.version) != settings.version:
            raise HarnessError(f"a worker has {version}, and the campaign {settings.version}")
        self._checker.target.load()
        if settings.scheduler:  # Only the coordinator's machine is known to have them.
            check_own_passes(self._checker.target)
        self._torch = second_opinion()
        checkers = self._fuzzer, self._checker, self._faultless, baseline, self._torch
        self._checkers = [self.enter_context(checker) for checker in checkers if checker]
        self._suppression = Suppression(self._fuzzer.baselines.trace)
        self._search = Search(settings, self._checker, self._fuzzer.baselines, self._suppression)
        self._reported_seconds = 0.0

    def __call__(self, job: Job) -> Iterator[Report]:
        deadline = time.monotonic() + job.seconds

        def is_late() -> bool:
            return self._is_interrupted() or time.monotonic() >= deadline

        match job:
            case Fuzz():
                with self._giving_up(self._fuzzer, is_late):
                    yield from (self._fuzz_batch if job.is_batch else self._fuzz)(job, is_late)
            case Triage():
                with self._reporting(job.waiting.index, "triage") as report:
                    self._triage(report, job, is_late)
                yield report
            case Recheck():
                with self._reporting(-1, "recheck") as report:
                    self._recheck(report, job, is_late)
                yield report
            case Explore():
                with self._giving_up(self._checker, is_late):
                    yield from self._explore(job, is_late)

    @contextlib.contextmanager
    def _giving_up(self, checker: Checker, is_late: Callable[[], bool]) -> Iterator[None]:
        """Once time is up, a case that has taken far longer than any other is cut short."""

        def gives_up(seconds: float) -> bool:
            patience = max(_LEAST_PATIENCE, _PATIENCE_FACTOR * self._longest_run)
            return is_late() and seconds > patience

        usual, checker.sandbox.gives_up = checker.sandbox.gives_up, gives_up
        try:
            yield
        finally:
            checker.sandbox.gives_up = usual

    def _explore(self, job: Explore, is_late: Callable[[], bool]) -> Iterator[Report]:
        cases: list[tuple[Case, Expectation]] = []
        with self._reporting(-1, "generate") as report:
            cases += (
                (replace(case, note=f"a variant of {job.id}"), expectation)
                for case, expectation in variants(
                    job.case, self._settings.capabilities, SeededDraw(0)
                )
                if not self._suppression.held(case, job.patterns)
            )
        yield report
        for case, expectation in cases:
            if is_late():
                return
            with self._reporting(-1) as report:
                self._check(report, self._checker, case, expectation)
            yield report

    def _fuzz(self, job: Fuzz, is_late: Callable[[], bool]) -> Iterator[Report]:
        """The campaign's loop: generate a case, run it, and judge it."""
        for index in job.indices:
            if is_late():
                return
            with self._reporting(index) as report:
                with self._charging(report, "generate"):
                    candidate = self._search.candidate(report, job, is_late)
                if candidate:
                    self._check(report, self._fuzzer, candidate.case, candidate.expectation)
                    self._account_for(report, candidate)
            yield report
            if job.stops_at_failure and report.verdict and report.verdict.failure:
                return

    def _fuzz_batch(self, job: Fuzz, is_late: Callable[[], bool]) -> Iterator[Report]:
        """The first case is charged with the time of the check."""
        reports, members = [], list[tuple[Report, Candidate]]()
        for index in job.indices:
            with self._reporting(index, "generate") as report:
                if candidate := self._search.candidate(report, job, is_late):
                    members.append((report, candidate))
            reports.append(report)
        with self._reporting(-1, "target") as shared:
            cases = [(each.case, each.expectation) for _, each in members]
            results = check_batch(self._fuzzer, cases, is_strict=self._settings.strict)
            for (report, candidate), checked in zip(members, results, strict=True):
                _fill_in(report, *checked)
                self._account_for(report, candidate)
        for account, seconds in shared.cpu_seconds.items():
            reports[0].cpu_seconds[account] += seconds
        reports[0].error += shared.error
        yield from reports

    def _check(
        self, report: Report, checker: Checker, case: Case, expectation: Expectation
    ) -> None:
        started, before = time.monotonic(), checker.sandbox.cpu_seconds
        baselines_before = checker.baselines.cpu_seconds
        outcome = checker.run(case)
        report.cpu_seconds["target"] = checker.sandbox.cpu_seconds - before
        baseline_seconds = checker.baselines.cpu_seconds - baselines_before
        if not isinstance(outcome, Failure):
            self._longest_run = max(self._longest_run, time.monotonic() - started)
        with self._charging(report, "judge"):
            verdict = checker.judge(case, outcome, expectation, naming_relaxation=True)
        report.cpu_seconds["judge"] += baseline_seconds
        _fill_in(report, case, outcome, verdict)

    def _account_for(self, report: Report, candidate: Candidate) -> None:
        """A failure's report gets the cases that its worker had run before it."""
        has_failed = bool(report.verdict and report.verdict.failure)
        report.operators, report.is_suspected = candidate.case.operators(), bool(candidate.held)
        self._suppression.record(candidate.held, failed=has_failed)
        if self._history_worker != self._fuzzer.sandbox.workers_started:
            self._history, self._history_worker = [], self._fuzzer.sandbox.workers_started
        if has_failed:
            report.history = tuple(self._history)
        self._history.append(candidate.recipe)

    def _case(self, recipe: Recipe) -> Case:
        return self._settings.case_of(recipe, self._fuzzer.baselines.write).case

    def _triage(self, report: Report, job: Triage, is_late: Callable[[], bool]) -> None:
        waiting, checker = job.waiting, self._checker
        case, past = replace(waiting.case, before=()), waiting.case.before
        verdict = waiting.verdict or self._first_failure([case] * _TRIES + [waiting.case])[1]
        investigate = self._investigator.investigate
        if not verdict.failure and waiting.seen:
            verdict, investigate = Verdict(Status.FAIL, waiting.seen), self._investigator.flaky
        report.verdict = verdict
        if not verdict.failure:
            return

        def earlier(count: int) -> Sequence[Case]:
            return past[-count:] or list(map(self._case, waiting.history[-count:]))

        checker.crashes.clear()
        must_stop = self._within(_LONGEST_TRIAGE, is_late)
        conclusion = investigate(case, verdict, job.knowledge, earlier, must_stop)
        report.triaged, report.known_id, report.example = conclusion
        if verdict.failure.kind not in (Kind.CRASH, Kind.OUT_OF_BOUNDS) and not verdict.defect:
            report.strays = tuple(self._crashes_of_trials(case))
        self._confirm(report, is_late)

    def _crashes_of_trials(self, case: Case) -> Iterator[tuple[Case, Failure]]:
        """Those that happen alone. Any other may come of memory that the failing case damaged."""
        checker = self._checker
        for trial in list(checker.crashes):
            # Blame tries settings of its own, and a trial may be an undefined program.
            if set(trial.options) <= set(case.options) and trial.passes in (None, case.passes):
                failure = checker.isolated().check(trial).failure
                if failure and failure.kind == Kind.CRASH:
                    yield trial, failure

    def _first_failure(self, cases: Sequence[Case]) -> tuple[Case, Verdict]:
        """As `replay` judges each, until one fails. All but the first get a fresh worker."""
        checker = self._checker
        for each in cases:
            case, verdict = checker.check_in_depth(each)
            if verdict.failure:
                break
            checker = checker.isolated()
        return case, verdict

    def _recheck(self, report: Report, job: Recheck, is_late: Callable[[], bool]) -> None:
        checker = self._checker
        case, verdict = self._first_failure([job.case] * (_TRIES if job.kind else 1))
        report.case, report.verdict = case, verdict
        if not verdict.failure:
            return
        if job.kind and not fails_as_recorded(job.case, Kind(job.kind), verdict.failure):
            return
        report.known_id = job.id
        found = as_reduced(checker, self._faultless, case, verdict, job.blame, flaky=job.flaky)
        if job.is_reported:
            report.triaged = found
        elif job.kind and record_of(case):
            report.triaged = restated(found, self._checker_of(found))
        else:
            report.triaged = replace(found, is_present=self._investigator.is_present(case))
            self._confirm(report, is_late)

    def _confirm(self, report: Report, is_late: Callable[[], bool]) -> None:
        if not isinstance(found := report.triaged, Finding):
            return
        if is_late():
            found = replace(found, case=with_record(found.case, describe(found.failure)))
            report.triaged = titled(found, self._checker.target)
        else:
            report.triaged = confirmed(found, self._checker_of(found), self._torch)

    def _checker_of(self, finding: Finding) -> Checker:
        return self._checker if finding.faults == self._checker.target.faults else self._faultless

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
        return time.process_time() + sum(checker.cpu_seconds for checker in self._checkers)


def _fill_in(report: Report, case: Case, outcome: Outcome, verdict: Verdict) -> None:
    report.verdict = verdict
    if isinstance(outcome, Returned) and not verdict.defect:
        report.calls = _live_calls(case.module)
        report.set_fired(outcome.fired)
    elif not verdict.failure:
        report.fired = ()  # Whatever its dry run fired was not put to the test.
    if verdict.difference or verdict.failure:
        report.case = case


def _live_calls(module: ir.Module) -> list[tuple[str, str]]:
    """Dead code may never run, and does not count."""
    calls, reached = [], [ir.ENTRY]
    for function in filter(None, map(module.function.get, reached)):
        types = function.types()
        for value in (binding.value for binding in ir.live_bindings(function)):
            if isinstance(value, ir.OpCall):
                operands = [types[arg] for arg in value.args]
                calls.append((value.op, ir.OPERATORS[value.op].dtype_in(value, operands)))
            for call in ir.calls_of(value):
                if call.callee not in reached:
                    reached.append(call.callee)
    return calls
