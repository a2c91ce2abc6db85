"""What a campaign is asked to do."""

import dataclasses
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from fuzzir.campaign.starts import read_starts
from fuzzir.case import Case, OptionValue, splitmix
from fuzzir.errors import UsageError
from fuzzir.generate.capabilities import Capabilities, Selection
from fuzzir.generate.cases import draw_case, draw_original
from fuzzir.generate.draw import TURN, SeededDraw
from fuzzir.generate.mutate import Start, draw_variation
from fuzzir.generate.mutate_original import OriginalStart
from fuzzir.generate.originals import BATCHED, MODULE, Writer
from fuzzir.generate.recipe import Recipe, RecipeDraw, Stream
from fuzzir.importers.extras import require_extra
from fuzzir.run.baselines import BaselineRunner
from fuzzir.run.sandbox import Limits
from fuzzir.targets import load_target
from fuzzir.targets.target import Adapter
from fuzzir_compiler import ir
from fuzzir_oracles.contract import STRICT
from fuzzir_oracles.judge import Expectation

_NOT_PICKLED = "capabilities", "_adapter"


class Generated(NamedTuple):
    case: Case
    expectation: Expectation
    # With nothing left out.
    recipe: Recipe


@dataclass(frozen=True)
class Settings:
    """It ends at whichever of `seconds`, `cases` and `max_findings` comes first."""

    out: Path
    seed: int
    jobs: int = 1
    target: str = "mini"
    seconds: float | None = None
    # Over all shards.
    cases: int | None = None
    max_findings: int | None = None
    ops: int | None = None
    faults: tuple[str, ...] = ()
    options: dict[str, OptionValue] = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)
    # Whether a contract difference fails the campaign.
    strict: bool = False
    selection: Selection = field(default_factory=Selection)
    # It takes the cases whose number leaves the first as the remainder of the second.
    shard: tuple[int, int] = (0, 1)
    known: tuple[Path, ...] = ()
    # The absolute paths of the cases that all others are variations of, if any.
    starts: tuple[str, ...] = ()
    # The rules that it is aimed at.
    passes: tuple[str, ...] = ()
    # Whether some cases are mutants of those that fired rare rules. None leaves it to `mutates`.
    feedback: bool | None = None
    scheduler: str | None = None
    # The interpreter that has the compiler, if not fuzzir's own.
    python: str | None = None
    # Another one. A bug that its compiler has too does not fail the campaign.
    baseline: str | None = None
    # Learnt from the target: its version, what `rules_of` gives, and the calls that it declines.
    version: str = ""
    rules: dict[str, str] = field(default_factory=dict)
    declined: frozenset[tuple[str, str]] = frozenset()

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in _NOT_PICKLED}

    def load_target(self, *, has_faults: bool = True) -> Adapter:
        faults = self.faults if has_faults else ()
        return load_target(self.target, faults, self.python, self.passes)

    def load_baseline(self) -> Adapter:
        return load_target(self.target, (), self.baseline, self.passes)

    @cached_property
    def _adapter(self) -> Adapter:
        return self.load_target(has_faults=False)

    @property
    def mutates(self) -> bool:
        """A seed and a count must give the same cases again."""
        if self.feedback is not None:
            return self.feedback
        return bool(self.passes) or (self.cases is None and self._adapter.gains_from_feedback)

    @cached_property
    def capabilities(self) -> Capabilities:
        capabilities = self._adapter.capabilities
        if self.passes:  # Nothing tells which language will fire them.
            share = 1 / (1 + len(capabilities.dialects))
            dialects = tuple(replace(each, share=share) for each in capabilities.dialects)
            capabilities = replace(capabilities, dialects=dialects)
        return self.selection.narrow(capabilities, self.declined)

    @cached_property
    def _starts(self) -> tuple[Start | OriginalStart, ...]:
        """Pickled with the rest, since a cluster's workers may not see the files."""
        return read_starts([Path(each) for each in self.starts], self._adapter)

    def recipe(self, index: int, redraws: int = 0) -> Recipe:
        """Depends on no other case, and so not on which driver gets it."""
        # Its low part counts the cases, so that they take the kinds of case in turns.
        turn = (splitmix.mix(self.seed, 0) + index) % TURN
        seed = (splitmix.mix(self.seed, index) >> 1) // TURN * TURN + turn
        return Recipe(Stream(splitmix.mix(seed, redraws) >> 1 if redraws else seed))

    def is_batched(self, index: int) -> bool:
        return splitmix.mix(~self.seed, index) / 2**64 < self._batched_share

    @cached_property
    def _batched_share(self) -> float:
        """Nothing is batched if the cheap route would undo an `--option`."""
        pinned = Case(ir.Module(), ()).with_options(self.options)
        keeps_options = set(pinned.options) <= set(self._adapter.on_cheap_route(pinned).options)
        is_plain = self._has_modules and not self.starts and not self.passes
        share = self._adapter.batched_share if is_plain and keeps_options else 0.0
        if self._has_originals:
            return share
        # Then as many modules are alone, for each that is batched, as beside originals.
        modules = 1 - sum(each.share for each in self._adapter.dialects)
        return share / (share + (1 - share) * modules)

    @property
    def _has_modules(self) -> bool:
        return MODULE in (self.selection.languages or [MODULE])

    def is_chosen(self, language: str) -> bool:
        """Whether it may run a program of that recipe's language."""
        if language in (MODULE, BATCHED):
            return self._has_modules
        return self._has_originals and any(x.format == language for x in self.capabilities.dialects)

    def case_of(self, recipe: Recipe, write: Writer | None = None) -> Generated:
        """With a note that says where it came from."""
        case, expectation, followed = self.unnoted_case_of(recipe, write)
        note = "a mutant of a case in the campaign's corpus"
        if recipe == Recipe(Stream(recipe.style.seed), BATCHED):
            note = "one of a batch of cases"
        elif recipe.is_seed:
            note = f"fuzzir gen --seed {recipe.style.seed} {self._flags}".rstrip()
        return Generated(replace(case, note=note), expectation, followed)

    def unnoted_case_of(self, recipe: Recipe, write: Writer | None = None) -> Generated:
        """Without `write`, a worker is started for the one case, if it is no module."""
        if write is None:
            with BaselineRunner(STRICT, self.limits) as runner:
                return self.unnoted_case_of(recipe, runner.write)
        case, expectation, followed = self._program_of(recipe, write)
        case = case if case.target == self.target else replace(case, target=self.target)
        if self.passes:
            draw = SeededDraw(sum((followed.settings or followed.style)[:2]))
            case = self._adapter.aimed(draw, case, self.passes)
        return Generated(case.with_options(self.options), expectation, followed)

    @cached_property
    def _flags(self) -> str:
        target = ["--target", self.target] * (self.target != "mini")
        return shlex.join(target + self.module_flags() + self.option_flags())

    def _program_of(self, recipe: Recipe, write: Writer) -> Generated:
        if self._has_originals and (written := draw_original(recipe, self.capabilities, write)):
            # Only its baselines can tell what to expect.
            return Generated(written[0], Expectation((), (), STRICT), written[1])
        draw, language, capabilities = RecipeDraw(recipe), MODULE, self.capabilities
        if recipe.language == BATCHED:
            language, capabilities = BATCHED, capabilities.in_batch
        if not self.starts:
            case, expectation = draw_case(draw, ops=self.ops, capabilities=capabilities)
        elif self.ops is None:
            starts, are_examples = self._starts, bool(self.passes)
            case, expectation = draw_variation(
                draw, starts, capabilities, are_examples=are_examples
            )
        else:
            raise UsageError("--ops cannot go with --from, whose cases have their own sizes")
        return Generated(case, expectation, draw.followed(language))

    @cached_property
    def _has_originals(self) -> bool:
        others = [each for each in self.selection.languages if each != MODULE]
        if self.starts or self.ops is not None:
            if others:
                raise UsageError(f"--languages {others[0]} cannot go with --ops or --from")
            return False
        for each in others:
            require_extra(each, f"--languages {each}")
        return bool(self.capabilities.dialects)

    def module_flags(self) -> list[str]:
        starts = [word for path in self.starts for word in ("--from", path)]
        return ["--ops", str(self.ops)] * (self.ops is not None) + starts + self.selection.flags()

    def option_flags(self) -> list[str]:
        options = [word for k, v in self.options.items() for word in ("--option", f"{k}={v}")]
        return options + self.pass_flags()

    def pass_flags(self) -> list[str]:
        return [word for name in self.passes for word in ("--pass", name)]

    def saved(self) -> dict[str, Any]:
        """As JSON, without what belongs to one machine or one start."""
        passing = "out", "jobs", "known", "scheduler", "python", "baseline", "rules", "declined"
        fields = dataclasses.asdict(replace(self, declined=frozenset()))  # It copies deeply.
        return {k: v for k, v in fields.items() if k not in passing}

    def with_saved(self, saved: Mapping[str, Any]) -> "Settings":
        nested = {
            "faults": tuple(saved["faults"]),
            "limits": Limits(**saved["limits"]),
            "selection": Selection(**{k: tuple(v) for k, v in saved["selection"].items()}),
            "shard": tuple(saved["shard"]),
            "starts": tuple(saved["starts"]),
            "passes": tuple(saved["passes"]),
        }
        return replace(self, **{**saved, **nested})
