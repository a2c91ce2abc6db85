"""Runs the `fuzzir` command on a mutant, and leaves in the current folder what the mutant did.

Files hold the evidence, since it arises in several processes, any of which may crash.
"""

import builtins
import hashlib
import importlib
import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

EVALUATED, DIFFERED, OUTPUTS = "evaluated", "differed", "outputs"
IMPORT_FAILED = 4


class Probe:
    """Each method gives the mutant's value, and notes whether the original's is another."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._noted: set[str] = set()

    def instead(self, original: object, mutant: object) -> object:
        self._note(EVALUATED)
        if DIFFERED not in self._noted and not _are_equal(original, mutant):
            self._note(DIFFERED)
        return mutant

    def forced(self, condition: object, value: bool) -> object:
        return self.instead(bool(condition), value)

    def swapped(self, a: object, b: object) -> object:
        return self.instead((a, b), (b, a))

    def apply(self, original: Callable[..., Any], mutant: Callable[..., Any], *args: Any) -> object:
        if DIFFERED in self._noted:
            return mutant(*args)
        try:
            return self.instead(original(*args), mutant(*args))
        except Exception:
            self._note(EVALUATED)
            self._note(DIFFERED)
        return mutant(*args)

    def _note(self, name: str) -> None:
        if name not in self._noted:
            self._noted.add(name)
            (self._folder / name).touch()


def _are_equal(a: object, b: object) -> bool:
    """In doubt, as with arrays, they are not."""
    try:
        return type(a) is type(b) and bool(a == b)
    except Exception:
        return False


def _digest(value: object) -> str:
    return hashlib.sha1(repr(value).encode()).hexdigest()[:16]


def record_outputs(path: Path) -> None:
    """A line for each run: digests of the case, of the code made for it, and of its outcome."""
    from fuzzir.targets.mini.adapter import MiniTarget
    from fuzzir_compiler.backend.runtime import Executable
    from fuzzir_oracles.outcome import Returned, arrays_in

    log = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    code: list[object] = []
    make, run = Executable.__init__, MiniTarget.run

    def make_and_keep(self: Executable, *args: Any, **keywords: Any) -> None:
        make(self, *args, **keywords)
        # Calls, views and the plan of memory are not in the LLVM IR.
        code.extend((self.llvm_ir, self.module.functions))

    def run_and_record(self: MiniTarget, case: Any, *args: Any) -> Any:
        code.clear()
        shown = outcome = run(self, case, *args)
        if isinstance(outcome, Returned):
            arrays = (x for each in outcome.runs for x in arrays_in(each.result))
            shown = [hashlib.sha1(x.tobytes()).digest() for x in arrays]
        os.write(log, f"{_digest(case)} {_digest(code)} {_digest(shown)}\n".encode())
        return outcome

    Executable.__init__, MiniTarget.run = make_and_keep, run_and_record


def main() -> None:
    folder = Path.cwd()
    builtins._probe = Probe(folder)
    try:
        importlib.import_module("fuzzir_compiler.faults")
        importlib.import_module("fuzzir_compiler.pipeline")
    except Exception:
        traceback.print_exc()
        sys.exit(IMPORT_FAILED)
    from fuzzir import cli
    from fuzzir.run import pool

    pool.end_with_parent(os.getppid(), signal.SIGKILL)
    record_outputs(folder / OUTPUTS)
    cli.main()


if __name__ == "__main__":
    main()
