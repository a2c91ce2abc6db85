"""Reads the user's own cases, from which a campaign with `--from` makes its own."""

from collections.abc import Sequence
from pathlib import Path

from fuzzir.case.excerpts import is_call
from fuzzir.case.paths import case_paths
from fuzzir.case.reader import load_case
from fuzzir.errors import CaseError, UsageError
from fuzzir.generate.mutate import Start
from fuzzir_compiler import ir
from fuzzir_oracles.errors import NoResultError


def read_starts(paths: Sequence[Path]) -> tuple[Start, ...]:
    """Case files, or folders of them. Those that are invalid on purpose are passed over."""
    starts = []
    for path in case_paths(paths):
        if (case := load_case(path)).expect != "refuse" and any(
            map(is_call, case.module.main.body)
        ):
            try:
                ir.verify(case.module)
                starts.append(Start(case))
            except (ir.DiagnosticError, NoResultError) as error:
                raise CaseError(f"{path}: no case can start from it: {error}") from None
    if paths and not starts:
        raise UsageError(f"{paths[0]}: holds no valid module with an operator in it")
    return tuple(starts)
