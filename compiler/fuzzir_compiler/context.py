"""What every pass is given beside the module: the options, and the table of named rules."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self, TypeAlias

from fuzzir_compiler.errors import SettingsError
from fuzzir_compiler.ir.text.source import unknown

# Functions by name. A pass calls `rules["name"]` where it could call the function itself, so that
# a seeded fault can take its place. A file's `RULES` are its rewrites or lowerings, and its `STEPS`
# are the other parts of it that can be replaced. `pipeline.RULES` gathers them all.
Rules: TypeAlias = Mapping[str, Callable[..., Any]]

_CHOICES: Mapping[str, tuple[object, ...]] = {
    "llvm_opt": (0, 1, 2, 3),
    "llvm_cpu": ("host", "generic"),
}
_ONE_OF = {name: "one of " + ", ".join(map(str, each)) for name, each in _CHOICES.items()}


@dataclass(frozen=True, kw_only=True)
class Options:
    """See docs/compiler.md for what each does."""

    llvm_opt: int = 2
    llvm_cpu: str = "host"
    verify_each: bool = False
    round_trip: bool = False
    max_group_size: int = 32
    pass_all_tuple_fields: bool = False

    def __post_init__(self) -> None:
        for name, kind in _KINDS.items():
            value = getattr(self, name)
            if name in _CHOICES:
                valid, expected = value in _CHOICES[name], _ONE_OF[name]
            elif kind is bool:
                valid, expected = True, "true or false"
            else:
                valid, expected = isinstance(value, int) and value > 0, "a positive integer"
            if not valid or type(value) is not kind:
                raise SettingsError(f"option {name} must be {expected}, got {value!r}")

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        names = list(_KINDS)
        for name in values:
            if name not in names:
                raise SettingsError(unknown("option", name, names))
        return cls(**values)


_KINDS = {field.name: type(field.default) for field in fields(Options)}


class ScheduleStep(NamedTuple):
    """One step of a schedule: a primitive, and where to start looking for a legal place for it.

    `block` counts through all kernels, and `loop` through that block's loops. Both wrap around, so
    a schedule means something for every module, and still does as the module is reduced.
    """

    primitive: str
    block: int = 0
    loop: int = 0
    factor: int = 1


@dataclass(frozen=True)
class Context:
    options: Options
    rules: Rules
    schedule: Sequence[ScheduleStep] = ()
    # Hears the name of each rewrite rule and schedule primitive as it takes effect.
    fire: Callable[[str], None] = lambda name: None
