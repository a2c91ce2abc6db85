"""Checks cases: the target in its sandbox, against the reference."""

import copy
from collections import deque
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace
from typing import Self

from fuzzir.case import Case
from fuzzir.case.original import FORMAT_NAMES
from fuzzir.case.size import check_size
from fuzzir.case.windows import is_deep, windows
from fuzzir.run import check_original
from fuzzir.run.baselines import BaselineRunner
from fuzzir.run.relaxation import relaxation_taken
from fuzzir.run.sandbox import Limits, Sandbox
from fuzzir.targets import check_named_by_case, load_target, why_needs
from fuzzir.targets.target import Adapter
from fuzzir_compiler import ir
from fuzzir_oracles.baseline import narrowed
from fuzzir_oracles.contract import STRICT
from fuzzir_oracles.errors import TooLargeError
from fuzzir_oracles.judge import (
    BY_BASELINE,
    Expectation,
    Status,
    Verdict,
    as_difference,
    expect,
    judge,
    share_decided,
)
from fuzzir_oracles.outcome import Failure, Kind, Outcome, Returned, Unsupported

# A larger module gets more time, in proportion, or a model's size alone would read as a hang.
_BINDINGS_IN_TIME = 100
_CRASHES_KEPT = 16
# A target may hold this many copies of a model beside the memory that it is allowed.
_COPIES = 8
# Of constants. A round trip prints and parses them after every pass.
_ELEMENTS_IN_TIME, _PRINTED_ELEMENTS_IN_TIME = 2_000_000, 20_000


class Checker:
    """Holds a worker process, so use it in a `with` block. `on_run` is called after each run."""

    def __init__(
        self,
        target: Adapter,
        limits: Limits | None = None,
        on_run: Callable[[], object] = lambda: None,
    ) -> None:
        self.target, self._on_run = target, on_run
        self.seconds = (limits or Limits()).seconds
        self.sandbox = Sandbox(target, limits or Limits())
        self.baselines = BaselineRunner(target.contract, limits or Limits())
        # Hears of each step of a check, in words.
        self.on_step: Callable[[str], object] = lambda words: None
        self._is_isolated, self._contract = False, target.contract
        # The latest, for a caller whose trials look for another failure and would pass them over.
        self.crashes: deque[Case] = deque(maxlen=_CRASHES_KEPT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.sandbox.dispose()
        self.baselines.dispose()

    @property
    def cpu_seconds(self) -> float:
        return self.sandbox.cpu_seconds + self.baselines.cpu_seconds

    def hurried(self, share: float) -> Self:
        """With the same worker, and that share of the time for each case."""
        other = copy.copy(self)
        other.seconds *= share
        return other

    def isolated(self) -> Self:
        """One that gives each case a fresh worker, so that no earlier case bears on it."""
        other = copy.copy(self)
        other._is_isolated = True
        return other

    def with_half_partials(self, operators: Set[str]) -> Self:
        """One that lets these operators keep their partial results in 16 bits. It is for triage."""
        other = copy.copy(self)
        partials = self._contract.half_partials | operators
        other._contract = replace(self._contract, half_partials=frozenset(partials))
        return other

    def form(self, case: Case) -> Case:
        """Its translation, if it has an original that the target cannot read."""
        return case if self._reads(case) else case.translation() or case

    def _reads(self, case: Case) -> bool:
        return not case.original or case.original.format in self.target.original_formats

    def why_no_baseline(self, case: Case) -> str:
        """Empty unless the target gets its original, and the framework to judge that is missing."""
        if not case.original or not self._reads(case):
            return ""
        return why_needs(case.original.format, "its original")

    def expectation(self, case: Case, *, quickly: bool = False) -> Expectation:
        """All that the target may give, or `quickly` the part that a result is first held to.

        For a module that is the strict contract's bounds, and for an original the first baselines.
        """
        if (case := self.form(case)).original:
            return self.baselines.estimate(case.original, is_thorough=not quickly)
        inputs = case.arrays()
        bounds = expect(case.module, inputs, STRICT if quickly else self._contract)
        return narrowed(case.module, inputs, bounds)

    def run(self, case: Case) -> Outcome:
        """A case that names earlier cases has a worker to itself, which runs those first."""
        if not self._reads(case := self.form(case)):
            assert case.original
            kind, cause = FORMAT_NAMES[case.original.format], case.untranslated or "none was made"
            return Unsupported(f"{self.target.name} needs a translation of this {kind}: {cause}")
        if not case.before and not self._is_isolated:
            return self._call("run", case)
        self.sandbox.close()
        for earlier in case.before:
            self._call("run", earlier)
        outcome = self._call("run", replace(case, before=()))
        self.sandbox.close()
        return outcome

    def dry_run(self, case: Case) -> Outcome:
        """What fires in a generated case. Neither the backend nor a baseline need run for that."""
        self.target.check_settings(case)
        seconds = check_original.LEAST_SHARE * self._seconds_for(case)
        outcome: Outcome = self.sandbox.call("dry_run", case, seconds=seconds)
        return outcome

    def _call(self, method: str, case: Case) -> Outcome:
        self.target.check_settings(case)
        if case.original:
            self.on_step("running the baselines")
            baselines = self.baselines.estimate(case.original)
            self.sandbox.make_room(_COPIES * case.original.byte_count)
            seconds = self.seconds * check_original.time_share(case.original, baselines)
            case = case.with_original(case.original)  # The worker has no use for the translation.
        else:
            seconds = self._seconds_for(case)
        self.on_step("compiling and running it")
        outcome: Outcome = self.sandbox.call(method, case, seconds=seconds)
        self.on_step("judging the results")
        if case.original:
            outcome = check_original.as_refusal(outcome, baselines)
        if isinstance(outcome, Failure) and outcome.kind == Kind.CRASH:
            self.crashes.append(case)
        self._on_run()
        return outcome

    def check(self, case: Case, strict: Expectation | None = None) -> Verdict:
        return self.judge(case, self.run(case), strict)

    def check_in_depth(self, case: Case) -> tuple[Case, Verdict]:
        if reason := self.why_no_baseline(case):
            return case, Verdict(Status.UNSUPPORTED, reason=reason)
        return self.judge_in_depth(case, self.run(case))

    def judge(
        self,
        case: Case,
        outcome: Outcome,
        strict: Expectation | None = None,
        *,
        naming_relaxation: bool = False,
    ) -> Verdict:
        """A result fails if both the strict contract and the target's own rule it out."""
        verdict = self._judge(case := self.form(case), outcome, strict, naming_relaxation)
        failure = verdict.failure
        if not failure or failure.kind not in (Kind.WRONG_VALUE, Kind.NON_FINITE):
            return verdict
        if excuse := self._excuse(case, failure):
            reason = f"the results differ, but {excuse}"
            return Verdict(Status.INCONCLUSIVE, reason=reason, elements=verdict.elements)
        return verdict

    def _excuse(self, case: Case, failure: Failure) -> str:
        plain = self.target.without_inexact_rewrites(case, failure)
        if plain and not self._judge(plain, self.run(plain), None, naming_relaxation=False).failure:
            return "only as the compiler's rewrites round or overflow by design"
        return self.target.why_excused(case, failure, self.baselines.trace)

    def _judge(
        self, case: Case, outcome: Outcome, strict: Expectation | None, naming_relaxation: bool
    ) -> Verdict:
        if case.original:
            if isinstance(outcome, Unsupported):
                return Verdict(Status.UNSUPPORTED, reason=outcome.reason)
            return check_original.judge_original(self.baselines, self.target, case, outcome)

        def under(expectation: Expectation) -> Verdict:
            return judge(expectation, outcome, must_refuse=case.expect == "refuse")

        if strict is None:
            strict = self.expectation(case, quickly=True)
        elif strict.bounds is None and case.expect != "refuse":
            strict = narrowed(
                case.module, case.arrays() if strict.skipped else strict.inputs, strict
            )
        verdict = under(strict)
        failure = verdict.failure
        if failure is None or failure.stage or verdict.defect or self._contract == STRICT:
            return verdict
        allowed = under(self.expectation(case))
        if allowed.failure or isinstance(outcome, Failure):
            return allowed
        relaxation = ""
        if naming_relaxation and isinstance(outcome, Returned):
            relaxation = relaxation_taken(self._contract, case.module, strict, outcome)
        return replace(allowed, difference=as_difference(failure, relaxation))

    def judge_in_depth(
        self, case: Case, outcome: Outcome, strict: Expectation | None = None
    ) -> tuple[Case, Verdict]:
        """As `replay` judges. The case that comes back is the part or the form of it that fails."""
        if (case := self.form(case)).original:
            verdict = self.judge(case, outcome)
            if verdict.status == Status.UNSUPPORTED and (translation := case.translation()):
                part, other = self.check_in_depth(translation)
                if other.status != Status.UNSUPPORTED:
                    return part, _with_remark(other, f"the original is declined: {verdict.reason}")
            if verdict.status in (Status.FAIL, Status.UNSUPPORTED) or verdict.defect:
                return case, verdict
            return check_original.in_depth(self.baselines, self.check, case, outcome, verdict)
        part, verdict = self._judge_in_windows(case, outcome, strict)
        if case.translated_from:
            verdict = _with_remark(verdict, translation_remark(case))
        return part, verdict

    def _judge_in_windows(
        self, case: Case, outcome: Outcome, strict: Expectation | None
    ) -> tuple[Case, Verdict]:
        """Judges a deep case whole and in windows. Gives the first window that fails, if any does.

        Windows that pass do not make up for a whole whose outputs are undecided.
        """
        strict = strict or self.expectation(case, quickly=True)
        whole = self.judge(case, outcome, strict, naming_relaxation=True)
        is_by_baseline = whole.failure is not None and BY_BASELINE in whole.failure.message
        is_settled = whole.defect or (whole.failure and not is_by_baseline)
        needs_windows = is_deep(case) or isinstance(strict.problem, TooLargeError)
        if is_settled or not isinstance(outcome, Returned) or not needs_windows:
            return case, whole
        failed: list[tuple[Case, Verdict]] = []
        passed, difference = 0, whole.difference
        for window in windows(case):
            verdict = self.judge(window, self.run(window), naming_relaxation=True)
            if verdict.failure:
                failed.append((window, verdict))
            passed += verdict.status == Status.PASS
            difference = difference or verdict.difference
        if failed:
            window, verdict = failed[0]
            assert verdict.failure
            message = f"in {window.note}, {verdict.failure.message}"
            if len(failed) > 1:
                message += f"; {len(failed)} windows fail"
            return window, replace(verdict, failure=replace(verdict.failure, message=message))
        if whole.failure or not passed:
            return case, whole
        if whole.status == Status.PASS or whole.is_clean:
            decided = share_decided(whole.decided, whole.elements)
            reason = f"whole and in {passed} windows; {decided}"
            return case, replace(whole, status=Status.PASS, reason=reason, difference=difference)
        reason = f"{whole.reason}, though {passed} windows pass"
        return case, replace(whole, reason=reason, difference=difference)

    def lower(self, case: Case) -> ir.Module | None:
        lowered = self.sandbox.call("lower", case, seconds=self._seconds_for(case))
        return lowered if isinstance(lowered, ir.Module) else None

    def run_script(self, files: Mapping[str, str | bytes]) -> tuple[int | None, str]:
        return self.sandbox.run_script(files)

    def _seconds_for(self, case: Case) -> float:
        values = [binding.value for function in case.module.functions for binding in function.body]
        size = len(values) / _BINDINGS_IN_TIME
        elements = sum(v.data.array().size for v in values if isinstance(v, ir.Constant))
        is_printed = dict(case.options).get("round_trip")
        size += elements / (_PRINTED_ELEMENTS_IN_TIME if is_printed else _ELEMENTS_IN_TIME)
        return self.seconds * max(1, size)


def translation_remark(case: Case) -> str:
    return f"it ran a translation of the {case.translated_from}"


def _with_remark(verdict: Verdict, remark: str) -> Verdict:
    if verdict.is_clean and verdict.status != Status.PASS:
        verdict = replace(verdict, status=Status.PASS, reason="")
    return replace(verdict, reason="; ".join(filter(None, [verdict.reason, remark])))


def check_case(case: Case, *, target: str | None = None, faults: Sequence[str] = ()) -> Verdict:
    """Run one case in a worker process, and judge it. `target=None` is the case's own."""
    check_size(case)
    if target is None:
        check_named_by_case(case.target)
    with Checker(load_target(target or case.target, faults)) as checker:
        return checker.check_in_depth(case.for_target(target or case.target))[1]
