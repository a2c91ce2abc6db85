"""What a campaign is asked to do."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from fuzzir import splitmix
from fuzzir.case import Case, OptionValue
from fuzzir.generate.cases import draw_case
from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.scope import EVERYTHING, Scope
from fuzzir.sandbox import Limits
from fuzzir_oracles.judge import Expectation


@dataclass(frozen=True)
class Settings:
    """It ends at whichever of `seconds`, `cases` and `max_findings` comes first."""

    out: Path
    seed: int
    jobs: int
    target: str = "mini"
    seconds: float | None = None
    cases: int | None = None
    max_findings: int | None = None
    ops: int | None = None
    faults: tuple[str, ...] = ()
    options: dict[str, OptionValue] = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)
    # Whether a contract difference fails the campaign.
    strict: bool = False
    scope: Scope = EVERYTHING

    def case(self, index: int, redraws: int = 0) -> tuple[Case, Expectation]:
        """Depends on no other case, and so not on which driver gets it."""
        seed = splitmix.mix(self.seed, index) >> 1
        seed = splitmix.mix(seed, redraws) >> 1 if redraws else seed
        flags = f" --target {self.target}" * (self.target != "mini")
        flags += f" --ops {self.ops}" * (self.ops is not None)
        flags += "".join(f" --option {key}={value}" for key, value in self.options.items())
        case, expectation = draw_case(SeededDraw(seed), ops=self.ops, scope=self.scope)
        case = replace(case, target=self.target, note=f"fuzzir gen --seed {seed}{flags}")
        return case.with_options(self.options), expectation
