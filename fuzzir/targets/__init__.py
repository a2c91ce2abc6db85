"""The compilers under test. Each is imported only when it is asked for."""

from collections.abc import Sequence

from fuzzir.errors import UsageError
from fuzzir.targets.protocol import Target
from fuzzir_compiler.ir.text.source import unknown

TARGETS = {"mini": "the mini compiler that comes with fuzzir"}


def load_target(name: str, faults: Sequence[str] = ()) -> Target:
    if name not in TARGETS:
        raise UsageError(unknown("target", name, TARGETS))
    from fuzzir.targets.mini import MiniTarget

    return MiniTarget(faults)
