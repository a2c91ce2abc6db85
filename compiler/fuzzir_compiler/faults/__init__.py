"""Historic bugs that can be switched on. Nothing else in the compiler knows of them."""

from collections.abc import Iterable, Mapping

from fuzzir_compiler.context import Rules
from fuzzir_compiler.errors import SettingsError
from fuzzir_compiler.faults import legalize, rewrite_reshape, verifier
from fuzzir_compiler.faults.fault import Fault
from fuzzir_compiler.ir.text.source import unknown
from fuzzir_compiler.pipeline import RULES

__all__ = ["FAULTS", "rules_with"]

FAULTS: Mapping[str, Fault] = {
    fault.name: fault for stage in (legalize, rewrite_reshape, verifier) for fault in stage.FAULTS
}


def rules_with(names: Iterable[str]) -> Rules:
    """The pipeline's table with those faults in it, for `compile_module(rules=...)`."""
    chosen: dict[str, Fault] = {}
    for name in names:
        if name not in FAULTS:
            raise SettingsError(unknown("fault", name, FAULTS))
        other = chosen.setdefault(FAULTS[name].rule, FAULTS[name])
        if other.name != name:
            raise SettingsError(f"faults {other.name} and {name} both replace {other.rule}")
    return {**RULES, **{rule: fault.replacement for rule, fault in chosen.items()}}
