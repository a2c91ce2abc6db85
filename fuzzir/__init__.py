"""A fuzzer for tensor compilers. The names below are its public API: see docs/python-api.md."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fuzzir.case import Case
    from fuzzir.case.reader import load_case, parse_case
    from fuzzir.case.writer import format_case, save_case
    from fuzzir.errors import CaseError, UnsupportedError, UsageError
    from fuzzir.export.program import Program, Step, Tensor
    from fuzzir.importers.torch.load import from_torch
    from fuzzir.run.check import check_case
    from fuzzir.targets.conformance import check_target
    from fuzzir.targets.custom import Target
    from fuzzir.targets.mini.generation import generate_case

__all__ = [
    "Case",
    "CaseError",
    "Program",
    "Step",
    "Target",
    "Tensor",
    "UnsupportedError",
    "UsageError",
    "check_case",
    "check_target",
    "format_case",
    "from_torch",
    "generate_case",
    "load_case",
    "parse_case",
    "save_case",
]

# Imported on first use, so that the command line starts without NumPy and LLVM.
_HOMES = (
    "errors",
    "export.program",
    "case",
    "case.reader",
    "case.writer",
    "targets.mini.generation",
    "run.check",
    "targets.custom",
    "targets.conformance",
    "importers.torch.load",
)


def __getattr__(name: str) -> object:
    if name in __all__:
        for home in _HOMES:
            if hasattr(module := importlib.import_module(f"{__name__}.{home}"), name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
