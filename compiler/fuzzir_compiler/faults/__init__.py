"""Historic bugs that can be switched on. Nothing else in the compiler knows of them."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fuzzir_compiler import ir
from fuzzir_compiler.context import Rules
from fuzzir_compiler.errors import SettingsError
from fuzzir_compiler.faults.fault import Fault
from fuzzir_compiler.ir.text.source import unknown
from fuzzir_compiler.pipeline import RULES

__all__ = ["FAULTS", "rules_with"]

# Each module here holds the faults of one stage.
FAULTS: Mapping[str, Fault] = {
    fault.name: fault
    for stage in pkgutil.iter_modules(__path__)
    for fault in getattr(importlib.import_module(f"{__name__}.{stage.name}"), "FAULTS", ())
}


def rules_with(names: Iterable[str]) -> Rules:
    """The pipeline's table with those faults in it, for `compile_module(rules=...)`."""
    chosen = set(names)
    if misspelt := chosen - FAULTS.keys():
        raise SettingsError(unknown("fault", min(misspelt), FAULTS))
    by_rule: dict[str, list[Fault]] = {}
    for fault in (each for each in FAULTS.values() if each.name in chosen):
        by_rule.setdefault(fault.rule, []).append(fault)
    return {**RULES, **{rule: _taking_turns(faults) for rule, faults in by_rule.items()}}


def _taking_turns(faults: Sequence[Fault]) -> Callable[..., Any]:
    """Of two faults in one rule, the first would hide the second. So they share out the dtypes."""
    if len(faults) == 1:
        return faults[0].replacement

    def rule(*operands: Any, **attributes: Any) -> Any:
        dtype = next((each.dtype for each in operands if hasattr(each, "dtype")), ir.DTYPES[0])
        return faults[ir.DTYPES.index(dtype) % len(faults)].replacement(*operands, **attributes)

    return rule
