"""A fuzzer for tensor compilers. The names below are its public API: see docs/python-api.md."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fuzzir.case import Case
    from fuzzir.case_reader import load_case, parse_case
    from fuzzir.case_writer import format_case, save_case
    from fuzzir.checker import check_case
    from fuzzir.errors import CaseError, UsageError
    from fuzzir.generate.cases import generate_case

__all__ = [
    "Case",
    "CaseError",
    "UsageError",
    "check_case",
    "format_case",
    "generate_case",
    "load_case",
    "parse_case",
    "save_case",
]

# Imported on first use, so that the command line starts without NumPy and LLVM.
_HOMES = "errors", "case", "case_reader", "case_writer", "generate.cases", "checker"


def __getattr__(name: str) -> object:
    if name in __all__:
        for home in _HOMES:
            if hasattr(module := importlib.import_module(f"{__name__}.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
