"""Checks cases: the target in its sandbox, against the reference."""

from collections.abc import Callable, Sequence
from typing import Self

from fuzzir.case import Case
from fuzzir.sandbox import Limits, Sandbox
from fuzzir.targets import load_target
from fuzzir.targets.protocol import Adapter
from fuzzir_compiler import ir
from fuzzir_oracles.judge import Expectation, Verdict, expect, judge
from fuzzir_oracles.outcome import Outcome


class Checker:
    """Holds a worker process, so use it in a `with` block. `on_run` is called after each run."""

    def __init__(
        self,
        target: Adapter,
        limits: Limits | None = None,
        on_run: Callable[[], object] = lambda: None,
    ) -> None:
        self.target, self._on_run = target, on_run
        self.sandbox = Sandbox(target, limits or Limits())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.sandbox.close()

    def expectation(self, case: Case) -> Expectation:
        return expect(case.module, case.arrays(), self.target.contract)

    def run(self, case: Case) -> Outcome:
        self.target.check_settings(case)
        outcome: Outcome = self.sandbox.call("run", case)
        self._on_run()
        return outcome

    def check(self, case: Case, expectation: Expectation | None = None) -> Verdict:
        outcome = self.run(case)
        expectation = expectation or self.expectation(case)
        return judge(expectation, outcome, must_refuse=case.expect == "refuse")

    def lower(self, case: Case) -> ir.Module | None:
        lowered = self.sandbox.call("lower", case)
        return lowered if isinstance(lowered, ir.Module) else None


def check_case(case: Case, *, target: str | None = None, faults: Sequence[str] = ()) -> Verdict:
    """Run one case in a worker process, and judge it. `target=None` is the case's own."""
    with Checker(load_target(target or case.target, faults)) as checker:
        return checker.check(case)
