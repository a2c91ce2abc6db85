"""What the harness needs from a compiler. The mini compiler, TVM and a user's class all give it."""

import abc
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple, Protocol

from fuzzir.case import Case, OptionValue
from fuzzir.case.original.excerpts import Tracer
from fuzzir.errors import UsageError
from fuzzir.export.program import Step
from fuzzir.generate.capabilities import ALL_CALLS, Capabilities
from fuzzir.generate.draw import Draw
from fuzzir.generate.originals import Dialect
from fuzzir.run.interpreter import OWN, OtherInterpreter
from fuzzir.targets import own_passes_of
from fuzzir_compiler import ir
from fuzzir_compiler.ir.text.source import unknown
from fuzzir_oracles.contract import STRICT
from fuzzir_oracles.judge import Expectation, Verdict
from fuzzir_oracles.outcome import Failure, Outcome, Unsupported

# For each option, its values and how often each is drawn. The first value is the default.
Options = Mapping[str, Mapping[OptionValue, int]]

# Ends the location of a mistake that the compiler makes in many operators. They are one finding.
COMMON_TO_OPERATORS = "(common to many operators)"


def unknown_option(what: str, name: str, known: Collection[str]) -> str:
    """With the nearest option, or else with all of them, since no command lists them."""
    words = unknown(what, name, known)
    has_no_hint = known and words == unknown(what, name, ())
    return f"{words}; there are {', '.join(known)}" if has_no_hint else words


class Progress(Protocol):
    """Leaves word of where the target is, in a place that outlives a crash."""

    @property
    def stage(self) -> str:
        """Empty once compiled code runs."""

    def compiling(self, stage: str) -> None: ...

    def running(self, kernel: str) -> None: ...


class Bench(Protocol):
    """Runs a target's methods in a worker process, for blame."""

    def run(self, case: Case) -> Outcome: ...

    def check(self, case: Case) -> Verdict: ...

    def lower(self, case: Case) -> ir.Module | None: ...

    def expectation(self, case: Case) -> Expectation: ...

    def run_script(self, files: Mapping[str, str | bytes]) -> tuple[int | None, str]:
        """The exit status and the output of `repro.py` among those files."""


class Switch(NamedTuple):
    """A stage of the compiler that can be blamed."""

    name: str
    # The case with this stage switched on, and the later ones off.
    case: Case
    # The stages within it, if it has any.
    parts: Sequence["Switch"] = ()


class Adapter(abc.ABC):
    """Only `name`, `version`, `run` and `reproducer` have no default.

    `load`, `run`, `dry_run`, `lower`, `list_rules` and `why_no_pass` are called in a worker, and
    may crash, hang or raise. The other members must import no compiler.
    """

    name: str
    contract = STRICT
    # Seeded faults that are switched on.
    faults: tuple[str, ...] = ()
    # A rule is whatever `Returned.fired` names: a pass, or one rewrite within a pass. These are
    # known beforehand, and `lists_rules` says whether `list_rules` gives more.
    counted_rules: tuple[str, ...] = ()
    lists_rules = False
    # Whether a campaign mutates the cases that fire rare rules, unless it is told not to.
    gains_from_feedback = True
    # The user's own passes, as module:name, which the command line has allowed a case to run.
    takes_own_passes = False
    own_passes: tuple[str, ...] = ()

    # Where the compiler runs, and what tells its build from another of the same version.
    interpreter = OWN
    build_id = ""

    # What it takes. `Capabilities` explains these.
    features = frozenset({"symbolic", "empty_axes"})
    rewrite_patterns: tuple[tuple[str, ...], ...] = ()
    more_input_sets = 0
    options: Options = MappingProxyType({})
    # The kinds of original that it reads. It gets a translation of any other.
    original_formats: frozenset[str] = frozenset()
    # What is generated for it in those formats.
    dialects: tuple[Dialect, ...] = ()
    # The one of those whose framework it belongs to, if any.
    own_format = ""
    # Whether to learn which operators and dtypes it takes by trying those that `supports` allows.
    is_probed = False

    # What it costs. Compiled code and caches grow by the case, so workers are replaced.
    cases_per_worker = 1000
    # About how long a worker's first case may take, which is not yet a sign of a hang.
    first_run_seconds = 2.0
    # Whether blame costs so little that triage can find it anew at every step of a reduction.
    # A campaign then merges failures by blame, and has no need to keep away from known bugs.
    has_cheap_blame = False
    # Whether a whole run costs several dry ones.
    has_costly_backend = False
    # The share of a campaign's cases that are compiled in batches, and how many go in one. Those
    # are modules of fixed sizes, with no kernels and no control flow.
    batched_share, batch_size = 0.0, 1

    @property
    @abc.abstractmethod
    def version(self) -> str: ...

    @abc.abstractmethod
    def run(self, case: Case, progress: Progress) -> Outcome: ...

    @abc.abstractmethod
    def reproducer(self, case: Case, expectation: Expectation) -> Mapping[str, str | bytes]:
        """`repro.py`, and any files that it reads, by name."""

    def load(self) -> None:  # noqa: B027
        """Import the compiler, so that no case's time limit pays for that. Start no thread."""

    def start_threads(self) -> None:  # noqa: B027
        """Called in a worker before its memory is limited, so that no case pays for stacks."""

    def move_to(self, interpreter: OtherInterpreter) -> None:
        """Use the compiler that is installed there, or raise `UsageError`."""
        raise UsageError(f"{self.name} is a part of fuzzir, and cannot run in another interpreter")

    def lower(self, case: Case, progress: Progress) -> "ir.Module | Outcome":
        """The module after the case's passes."""
        return Unsupported(f"the IR of {self.name} cannot be read back")

    # What fires, how to aim at it, and how to get there cheaply.

    def list_rules(self) -> Mapping[str, str]:
        """Those of the installed compiler, each with the reason why it cannot fire here, or ""."""
        return {}

    def why_no_pass(self, name: str) -> str:
        """Why that one of the user's passes cannot be imported, or is no pass. Otherwise ""."""
        return ""

    def dry_run(self, case: Case, progress: Progress) -> Outcome:
        """Goes only as far as it takes to learn what fires. No result is looked at."""
        return self.run(case, progress)

    def aimed(self, draw: Draw, case: Case, rules: Sequence[str]) -> Case:
        """The case with settings under which those rules get their chance."""
        return case

    def on_cheap_route(self, case: Case) -> Case:
        """A batch, or one of its cases, with settings that leave out what costs much."""
        return case

    def may_have_failed_in(self, failure: Failure, rules: Collection[str]) -> bool:
        """False if a dry run failed where those rules had no part in it."""
        return True

    # What it takes.

    @cached_property
    def capabilities(self) -> Capabilities:
        """As declared. `fuzzir.targets.probe` narrows them."""
        calls = frozenset(call for call in ALL_CALLS if self.supports(*call))
        hints = self.rewrite_patterns, self.more_input_sets
        taken = calls, self.features, self.why_unsupported, self.with_settings
        return Capabilities(*taken, *hints, dialects=self.dialects)

    def supports(self, operator: str, dtype: str) -> bool:
        return True

    def why_unsupported(self, step: Step) -> str:
        """Why the compiler does not take these shapes or attributes, or "".

        It is asked about each call with its symbolic sizes, and with those of each input set.
        """
        return ""

    def without_inexact_rewrites(self, case: Case, failure: Failure) -> Case | None:
        """The case with the rewrites off that may have changed these numbers by design, if any.

        If that passes, the verdict is inconclusive.
        """
        return None

    def why_excused(self, case: Case, failure: Failure, tracer: Tracer) -> str:
        """Why the compiler promises nothing of this case's numbers, or "".

        It is asked once they have proved wrong, and makes the verdict inconclusive.
        """
        return ""

    # Its settings: options, and a list of passes.

    def settings(self, case: Case) -> dict[str, OptionValue]:
        """Every option's value."""
        defaults = {name: next(iter(values)) for name, values in self.options.items()}
        return defaults | dict(case.options)

    def passes(self, case: Case) -> tuple[str, ...]:
        return case.passes or ()

    def with_settings(self, draw: Draw, case: Case) -> Case:
        """The case with settings drawn at random."""
        drawn = {name: draw.weighted(weights) for name, weights in self.options.items()}
        defaults = self.settings(replace(case, options=()))
        return case.with_options({k: v for k, v in drawn.items() if v != defaults[k]})

    def check_settings(self, case: Case) -> None:
        """Raise `UsageError` for passes or options that the target does not have."""
        for name, value in case.options:
            if name not in self.options:
                raise UsageError(unknown_option(f"option of {self.name}", name, self.options))
            if not any(value == each and type(value) is type(each) for each in self.options[name]):
                allowed = ", ".join(map(str, self.options[name]))
                raise UsageError(f"{name} must be one of {allowed}, not {value!r}")
        if case.schedule:
            raise UsageError(f"{self.name} takes no schedule")
        for name in self.unnamed_passes(case):
            raise UsageError(f"a case cannot load code: if you trust it, pass --pass {name}")
        self.check_passes([name for name in case.passes or () if name not in self.own_passes])

    def unnamed_passes(self, case: Case) -> list[str]:
        """Those of the user's passes that the case runs, and that it has not been allowed to."""
        names = own_passes_of(case) if self.takes_own_passes else []
        return [name for name in names if name not in self.own_passes]

    def check_passes(self, passes: Sequence[str]) -> None:
        if passes:
            raise UsageError(f"{self.name} takes no list of passes")

    def simpler_settings(self, case: Case) -> Iterator[Case]:
        """Towards the defaults, since a bug that shows under those matters most."""
        yield replace(case, options=())
        for option in case.options:
            yield replace(case, options=tuple(each for each in case.options if each != option))

    def settings_cost(self, case: Case) -> int:
        """Lower for simpler settings."""
        return len(case.options)

    def front_stages(self, case: Case) -> Case | None:
        """The case on the first stages alone, if those cost far less than a whole compilation."""
        return None

    def with_all_checks(self, case: Case) -> Case:
        """The case with any of the target's own checks that it left out for speed."""
        return case

    # Blame.

    def switches(self, case: Case, failure: Failure) -> Sequence[Switch]:
        """The stages that may be at fault, in order. With the last one on, the case fails."""
        return [Switch(failure.stage or "compile", case)]

    def refine_blame(self, switch: Switch, failure: Failure, bench: Bench) -> str:
        """The name to give, once the bisector has found the first stage that fails."""
        return switch.name

    def is_per_operator(self, stage: str) -> bool:
        """Whether it has separate code for each operator, so that two operators mean two bugs."""
        return True

    # Reports.

    def locate(self, case: Case, failure: Failure, blame: str, bench: Bench) -> str:
        """The place within the blamed stage, or "". It is asked once, of a finding's reduced case.

        First comes the compiler's own name for the place, and then in brackets what that is:
        "tirx.StmtSimplify (TIR pass)". No finding's id depends on it.
        """
        return ""

    def operator_names(self, case: Case) -> list[str]:
        """The case's operators, as the compiler calls them."""
        return case.operators()

    def program_text(self, case: Case) -> str:
        """The program as the compiler gets it, or "" if it gets the case's own module."""
        return ""
