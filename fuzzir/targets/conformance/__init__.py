"""Checks that a target is wired up rightly, before a campaign blames its compiler.

It also learns the contract that the compiler seems to keep.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from time import monotonic
from typing import NamedTuple, TypeVar

from fuzzir.case import Case
from fuzzir.errors import UsageError
from fuzzir.generate.cases import draw_case
from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.single_calls import draw_single_call
from fuzzir.run.check import Checker
from fuzzir.run.contract_fit import as_keywords, explaining, relaxed
from fuzzir.targets import load_target
from fuzzir.targets.conformance.numerics import numeric_trials
from fuzzir.targets.probe import OnProgress
from fuzzir_compiler import ir
from fuzzir_oracles.judge import Status, Verdict
from fuzzir_oracles.outcome import Returned

_T = TypeVar("_T")
_Call = tuple[str, str]

_TRIES = 5
_CASES, _MOST_UNSUPPORTED = 100, 5
# An operator is tried at the first of these that the target takes, and then at the others.
_FIRST_DTYPES = "float32", "float16", "int32", "bfloat16", "float64", "int64", "bool"
# The share of the time by which each part ends, so that a slow target gets some of every part.
_OPERATORS_END, _NUMERICS_END, _OTHER_DTYPES_END = 0.5, 0.75, 0.9


class Problem(NamedTuple):
    words: str
    # Whether the contract that the target seems to keep would allow it.
    is_explained: bool = False


def check_target(name: str) -> list[str]:
    """What is wrong with the target on plain programs, one line for each problem."""
    with Checker(load_target(name)) as checker:
        return [problem.words for problem in Conformance(checker).problems()]


class Conformance:
    """It starts no program once its seconds are up."""

    def __init__(
        self,
        checker: Checker,
        seconds: float = math.inf,
        on_progress: OnProgress = lambda words, done: None,
    ) -> None:
        self._checker, self._seconds, self._on_progress = checker, seconds, on_progress
        self._capabilities, self._started = checker.target.capabilities, monotonic()
        self.program_count = 0
        # The target's own contract, with each relaxation that a result has needed, and by field
        # the first program that needed it.
        self.contract = checker.target.contract
        self.evidence: dict[str, str] = {}
        # Failures on hard values that no relaxation explains. They are no mistake of wiring.
        self.suspects: list[str] = []
        self.untried = set(self._capabilities.calls)
        self._taken: set[_Call] = set()
        self._failed: set[_Call] = set()
        self._refusals: Counter[str] = Counter()
        self._sound_case: Case | None = None

    def problems(self) -> Iterator[Problem]:
        calls = _by_turns(self._capabilities.calls)
        for call in self._until(_OPERATORS_END, "each operator", calls):
            if call[0] not in self._operators_taken():
                yield from self._try_call(call, range(1), until_taken=True)
        for label, case in _arrangements(self._sound_case) if self._sound_case else ():
            yield from self._check(label, case)[1]
        for label, case in self._until(_NUMERICS_END, "hard values", list(numeric_trials())):
            self._try_numerics(label, case)
        known = self._operators_taken()
        others = sorted((c for c in calls if c not in self._taken), key=lambda c: c[0] not in known)
        for call in self._until(_OTHER_DTYPES_END, "other dtypes", others):
            yield from self._try_call(call, range(_TRIES), until_taken=True)
        if self._refusals and not self._taken and not self.untried:
            ((reason, _),) = self._refusals.most_common(1)
            raise UsageError(f"the target declines every operator: {reason}")
        yield from self._declines_too_much()
        for call in self._until(1, "other shapes", _by_turns(self._taken - self._failed)):
            yield from self._try_call(call, range(1, _TRIES), until_taken=False)

    def _operators_taken(self) -> set[str]:
        return {operator for operator, _ in self._taken}

    def _until(self, end: float, what: str, items: list[_T]) -> Iterator[_T]:
        for number, item in enumerate(items):
            if (done := (monotonic() - self._started) / self._seconds) >= end:
                return
            self._on_progress(f"{what}, {number:,} of {len(items):,}", done)
            yield item

    def _try_call(self, call: _Call, seeds: range, *, until_taken: bool) -> Iterator[Problem]:
        """One refusal may be for the shapes or the attributes that happened to be drawn."""
        self.untried.discard(call)
        cases = (draw_single_call(SeededDraw(n), *call, self._capabilities) for n in seeds)
        for case in filter(None, cases):
            verdict, problems = self._check(" on ".join(call), case)
            yield from problems
            if verdict.status == Status.UNSUPPORTED:
                self._refusals[verdict.reason] += 1
                continue
            self._taken.add(call)
            if verdict.failure:
                self._failed.add(call)
            elif verdict.status == Status.PASS and case.module.main.params:
                self._sound_case = self._sound_case or case
            if until_taken or verdict.failure:
                return

    def _check(self, label: str, case: Case) -> tuple[Verdict, list[Problem]]:
        verdict, remedy = self._run(label, case)
        if not (failure := verdict.failure):
            return verdict, []
        words = f"its contract lacks {remedy}" if remedy else failure.message
        return verdict, [Problem(f"{label}: {failure.kind}: {words}", bool(remedy))]

    def _try_numerics(self, label: str, case: Case) -> None:
        verdict, remedy = self._run(label, case)
        if verdict.failure and not remedy:
            self.suspects.append(f"{label}: {verdict.failure.kind}: {verdict.failure.message}")

    def _run(self, label: str, case: Case) -> tuple[Verdict, str]:
        """By the target's own contract. If relaxations explain a failure, they come in words."""
        outcome = self._checker.run(case)
        verdict = self._checker.judge(case, outcome)
        self.program_count += verdict.status != Status.UNSUPPORTED
        if not verdict.failure or not isinstance(outcome, Returned):
            return verdict, ""
        if (needed := explaining(self._checker.target.contract, case, outcome)) is None:
            return verdict, ""
        further = explaining(self.contract, case, outcome) or []
        self.contract = relaxed(self.contract, further)
        self.evidence = {each.field: label for each in further} | self.evidence
        return verdict, as_keywords(needed)

    def _declines_too_much(self) -> Iterator[Problem]:
        """Of cases that hold only the operators and dtypes which it has been seen to take."""
        is_declared = not self._checker.target.is_probed
        taken = self._capabilities.calls if is_declared else frozenset(self._taken)
        capabilities = replace(self._capabilities, calls=taken)
        count, reasons = 0, Counter[str]()
        for seed in self._until(1, "generated programs", list(range(_CASES)) if taken else []):
            verdict = self._checker.check(*draw_case(SeededDraw(seed), capabilities=capabilities))
            count += 1
            if verdict.status == Status.UNSUPPORTED:
                reasons[verdict.reason] += 1
        self.program_count += count - reasons.total()
        if reasons.total() > _MOST_UNSUPPORTED:
            yield Problem(
                f"it declines {reasons.total()} of {count} generated cases, "
                f"most often with: {reasons.most_common(1)[0][0]}"
            )


def _by_turns(calls: Iterable[_Call]) -> list[_Call]:
    """Every operator at one dtype, then every operator at the next."""
    order = list(dict.fromkeys([*_FIRST_DTYPES, *ir.DTYPES]))
    operators = list(ir.OPERATORS)
    return sorted(calls, key=lambda call: (order.index(call[1]), operators.index(call[0])))


def _arrangements(case: Case) -> Iterator[tuple[str, Case]]:
    """A call that is right on its own, in the settings that adapters tend to forget."""
    main = case.module.main
    first, types = main.params[0], main.types()

    def returning(*names: str) -> Case:
        type_ = ir.TupleType(tuple(types[name] for name in names))
        body = (*main.body, ir.Binding("results", type_, ir.MakeTuple(names)))
        return replace(case, module=ir.Module((replace(main, body=body, result="results"),)))

    yield "a second call of the compiled function", replace(case, inputs=case.inputs * 2)
    yield "one tensor as two outputs", returning(main.result, main.result)
    yield "an input as an output", returning(first.name, main.result)
    constant = ir.Constant(ir.TensorData.of(case.inputs[0][0].array()))
    body = (ir.Binding(first.name, first.type, constant), *main.body)
    module = ir.Module((replace(main, params=main.params[1:], body=body),))
    yield "a constant operand", replace(case, module=module, inputs=(case.inputs[0][1:],))
