"""What the harness needs from a compiler. Users write the smaller `fuzzir.Target` instead."""

from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Protocol, runtime_checkable

from fuzzir.case import Case
from fuzzir.generate.capabilities import Capabilities
from fuzzir_compiler import ir
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.judge import Expectation, Verdict
from fuzzir_oracles.outcome import Failure, Outcome


class Progress(Protocol):
    """Leaves word of where the target is, in a place that outlives a crash."""

    @property
    def stage(self) -> str:
        """Empty once compiled code runs."""

    def compiling(self, stage: str) -> None: ...

    def running(self, kernel: str) -> None: ...


class Bench(Protocol):
    """Runs a target's methods in a worker process, for blame."""

    def check(self, case: Case) -> Verdict: ...

    def lower(self, case: Case) -> ir.Module | None: ...


@runtime_checkable
class Stepwise(Protocol):
    """An adapter whose run can pause, so that many cases take each stage in a row."""

    def run_in_steps(self, case: Case, progress: Progress) -> Generator[None, None, Outcome]: ...

    def between_steps(self) -> None:
        """Do at once what the paused cases would each do next. They must manage without it."""


class Adapter(Protocol):
    """`run` and `lower` are called in a worker, and may crash, hang or raise."""

    name: str
    contract: Contract
    faults: tuple[str, ...]
    # A compiler whose runs are expensive, and whose bugs stay all night.
    is_external: bool
    is_probed: bool
    # Compiled code and caches grow by the case, so workers are replaced.
    cases_per_worker: int
    # A campaign takes each step for this many cases in a row, to keep the processor's caches warm.
    cases_together: int
    # About how long a worker's first case may take, which is not yet a sign of a hang.
    first_run_seconds: float
    # Every name that `Returned.fired` may hold.
    counted_rules: tuple[str, ...]

    @property
    def version(self) -> str: ...

    @property
    def capabilities(self) -> Capabilities: ...

    def load(self) -> None:
        """Do the slow imports, so that no case's time limit pays for them."""

    def is_per_operator(self, stage: str) -> bool:
        """Whether it has separate code for each operator, so that two operators mean two bugs."""

    def check_settings(self, case: Case) -> None:
        """Raise `UsageError` for passes or options that the target does not have."""

    def passes(self, case: Case) -> tuple[str, ...]: ...

    def run(self, case: Case, progress: Progress) -> Outcome: ...

    def lower(self, case: Case, progress: Progress) -> "ir.Module | Outcome":
        """The module after the case's passes."""

    def blame(
        self, case: Case, failure: Failure, bench: Bench, is_same: Callable[[Verdict], bool]
    ) -> str:
        """The first stage after which the module is wrong."""

    def simpler_settings(self, case: Case) -> Iterator[Case]: ...

    def with_all_checks(self, case: Case) -> Case:
        """The case with any of the target's own checks that it left out for speed."""

    def settings_cost(self, case: Case) -> int:
        """Lower for simpler settings."""

    def reproducer(self, case: Case, expectation: Expectation) -> Mapping[str, str | bytes]:
        """`repro.py`, and any files that it reads, by name."""
