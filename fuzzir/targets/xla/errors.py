"""What the exceptions of JAX and XLA mean."""

import re

from fuzzir.targets.xla.script import TRACE
from fuzzir_oracles.outcome import Unsupported

_LINE_KEPT = 300
# XLA's status for what it does not do, and the answer of a release that lacks an option.
_DECLINED = re.compile(r"UNIMPLEMENTED: |No such compile option")
# JAX says this from the shapes alone, so also of code that never runs.
_EMPTY_AXIS = re.compile(
    r"from an empty axis|of an empty sequence|out of bounds for axis \d+ with size 0"
)


def why_declined(error: Exception, stage: str) -> Unsupported | None:
    line = str(error).strip().partition("\n")[0][:_LINE_KEPT]
    is_untraceable = isinstance(error, NotImplementedError) or _EMPTY_AXIS.search(line)
    if _DECLINED.search(line) or (stage == TRACE and is_untraceable):
        return Unsupported(f"xla: {line}")
    return None
