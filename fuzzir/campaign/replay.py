"""Replays case files: does each behave as it says that it does?"""

import contextlib
import enum
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fuzzir.case import Case, OptionValue
from fuzzir.case.original.graph import graph_of
from fuzzir.case.reader import load_case
from fuzzir.errors import CaseError, HarnessError, UsageError
from fuzzir.report.relaxations import in_words
from fuzzir.run.check import Checker
from fuzzir.run.interpreter import FreshInterpreter, OtherInterpreter
from fuzzir.run.pool import End, LocalPool
from fuzzir.run.sandbox import Limits
from fuzzir.targets import TARGETS, check_named_by_case, install_command, load_target, why_needs
from fuzzir.targets.rules import check_own_passes
from fuzzir.triage.record import fails_as_recorded, record_of
from fuzzir_compiler import ir
from fuzzir_oracles.judge import Status, Verdict
from fuzzir_oracles.outcome import Kind, Refused, Unsupported

# An open bug that passes is fixed only if it passes this many times more.
_RUNS_AFRESH = 4


class Word(enum.StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCONCLUSIVE = "inconclusive"
    UNSUPPORTED = "unsupported"
    # An open bug that fails as recorded, one that passes, and one that needs a missing package.
    OPEN = "open"
    FIXED = "fixed"
    SKIPPED = "skipped"
    BAD = "bad"

    @property
    def is_unexpected(self) -> bool:
        return self in (Word.FAIL, Word.INCONCLUSIVE, Word.FIXED)


@dataclass(frozen=True)
class Replayed:
    path: Path
    word: Word
    reason: str = ""
    details: str = ""
    seconds: float = 0.0


@dataclass(frozen=True)
class Overrides:
    """What the command line puts in the place of the cases' own settings."""

    target: str | None = None
    faults: Sequence[str] = ()
    options: Mapping[str, OptionValue] = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)
    strict: bool = False
    python: str | None = None
    # The user's own passes that a case may run.
    passes: Sequence[str] = ()

    def check(self) -> None:
        """A wrong flag is one error, and not one for each file."""
        if self.python:
            OtherInterpreter(self.python).ask(os.getpid)
        if self.target or self.faults:
            blank = Case(ir.Module(), ()).with_options(self.options)
            load_target(self.target or "mini", self.faults, self.python).check_settings(blank)

    def why_missing(self, target: str) -> str:
        """Empty if that built-in target can run."""
        if not self.python:
            return install_command(target)
        try:
            load_target(target, python=self.python)
        except UsageError as error:
            return str(error)
        return ""


class Replayer(contextlib.ExitStack):
    """Keeps a worker for each target that its cases name."""

    def __init__(self, overrides: Overrides) -> None:
        super().__init__()
        self.overrides = overrides
        self._checkers: dict[str, Checker] = {}

    def __call__(self, path: Path) -> Iterator[Replayed]:
        yield self.replay(path)

    def replay(self, path: Path) -> Replayed:
        started = time.monotonic()
        try:
            replayed = self._replay(path, load_case(path))
        except CaseError as error:
            replayed = Replayed(path, Word.BAD, str(error))
        return replace(replayed, seconds=time.monotonic() - started)

    def _replay(self, path: Path, case: Case) -> Replayed:
        is_optional = case.open_bug and not self.overrides.target and case.target in TARGETS
        if is_optional and (reason := self.overrides.why_missing(case.target)):
            return Replayed(path, Word.SKIPPED, f"an open bug of a missing target: {reason}")
        original = case.original if is_optional else None
        if original and (reason := why_needs(original.format, "this open bug")):
            return Replayed(path, Word.SKIPPED, reason)
        case, checker = self.prepared(path, case)
        _, verdict = self.judge(path, case, checker)
        if case.open_bug and verdict.status == Status.PASS:
            verdict = self._failure_afresh(path, case) or verdict
        if failure := verdict.failure:
            reason = f"{failure.kind}: {failure.message}"
            reason += f"; {verdict.reason}" if verdict.reason else ""
            if case.open_bug and fails_as_recorded(case, Kind(case.open_bug), failure):
                if not record_of(case):
                    reason += "; only its kind is compared, until it is promoted again"
                return Replayed(path, Word.OPEN, reason, failure.details)
            if case.open_bug:
                reason += f"; this is not its open bug, which is {record_of(case) or case.open_bug}"
            return Replayed(path, Word.FAIL, reason, failure.details)
        word = Word.PASS if verdict.is_clean else Word(verdict.status)
        if case.open_bug and word == Word.PASS:
            return Replayed(path, Word.FIXED, "it passes now, so remove its open_bug line")
        if difference := verdict.difference:
            freedom = f"{difference.signature} ({in_words(difference.signature)})"
            reason = f"contract: {freedom}: {difference.message}"
            return Replayed(path, Word.FAIL if self.overrides.strict else word, reason)
        return Replayed(
            path, word, "refused, as expected: " * bool(verdict.defect) + verdict.reason
        )

    def _failure_afresh(self, path: Path, case: Case) -> Verdict | None:
        """A bug that reads stray memory may pass in every fork of one process, and not the next."""
        given = self.overrides
        target = load_target(case.target, given.faults, given.python, given.passes)
        if not given.python:
            with contextlib.suppress(UsageError):  # It runs only in forks.
                target.move_to(FreshInterpreter())
        with Checker(target, given.limits) as checker:
            for _ in range(_RUNS_AFRESH):
                if (verdict := self.judge(path, case, checker.isolated())[1]).failure:
                    return replace(verdict, reason="it does not fail on every run")
        return None

    def prepared(self, path: Path, case: Case) -> tuple[Case, Checker]:
        given = self.overrides
        case = case.for_target(given.target or case.target).with_options(given.options)
        try:
            if not given.target:
                check_named_by_case(case.target)
            if case.target not in self._checkers:
                target = load_target(case.target, given.faults, given.python, given.passes)
                check_own_passes(target)
                self._checkers[case.target] = self.enter_context(Checker(target, given.limits))
            for each in (*case.before, case):
                self._checkers[case.target].target.check_settings(each)
            checker = self._checkers[case.target]
            if reason := checker.why_no_baseline(case := checker.form(case)):
                raise UsageError(reason)
            if case.original and case.original.format in checker.target.original_formats:
                graph_of(case.original)
        except UsageError as error:
            raise CaseError(f"{path}: {error}") from None
        return case, checker

    @staticmethod
    def judge(path: Path, case: Case, checker: Checker) -> tuple[Case, Verdict]:
        """The case that comes back is the window that fails, if only that does."""
        outcome = checker.run(case)
        if isinstance(outcome, Unsupported) and case.original:
            return checker.judge_in_depth(case, outcome)
        expectation = checker.expectation(case, quickly=True)
        # The reference sees only these inputs, so it cannot vouch for a module that is refused.
        if isinstance(outcome, Refused) and (
            case.expect == "pass" or (case.expect == "accept" and expectation.defect)
        ):
            what = "program" if case.original else "module"
            raise CaseError(f"{path}: the {what} is invalid: {outcome.diagnostic}")
        case, verdict = checker.judge_in_depth(case, outcome, expectation)
        if verdict.is_clean and verdict.status != Status.PASS:
            return case, replace(verdict, status=Status.PASS, reason="")
        return case, verdict


def why_unchecked(results: Sequence[Replayed]) -> str:
    """Empty unless every case was skipped or declined."""
    if not all(each.word in (Word.SKIPPED, Word.UNSUPPORTED) for each in results):
        return ""
    return f"no case got a verdict; the first is {results[0].word}: {results[0].reason}"


def replay_all(paths: Sequence[Path], overrides: Overrides, jobs: int) -> Iterator[Replayed]:
    """In the order of the paths, whichever ends first."""

    def handler(is_interrupted: Callable[[], bool]) -> Replayer:
        return Replayer(overrides)

    unsent, done = list(dict.fromkeys(paths))[::-1], {}
    with LocalPool(jobs, handler) as pool:
        for path in paths:
            while path not in done:
                while unsent and pool.has_room:
                    pool.submit(unsent.pop())
                for job, answer in pool.poll(1.0):
                    if answer is End.LOST:
                        raise HarnessError(f"{job}: fuzzir's own process died while judging it")
                    if answer is not End.DONE:
                        done[job] = answer
            yield done[path]
