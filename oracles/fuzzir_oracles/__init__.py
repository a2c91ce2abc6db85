"""Reference semantics with error bounds, and the judge that holds a target's results to them.

The names below are the public API. docs/oracles.md shows them in use.
"""

from fuzzir_oracles.bounded import Bounded
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.errors import InvalidModuleError, NoResultError, UndefinedError
from fuzzir_oracles.judge import Status, Verdict
from fuzzir_oracles.outcome import Failure, Kind
from fuzzir_oracles.reference.graph import Reference

__all__ = [
    "Bounded",
    "Contract",
    "Failure",
    "InvalidModuleError",
    "Kind",
    "NoResultError",
    "Reference",
    "Status",
    "UndefinedError",
    "Verdict",
]
