"""What the exceptions of JAX and XLA mean."""

import re

from fuzzir.targets.xla.script import TRACE
from fuzzir_oracles.outcome import Unsupported

_LINE_KEPT = 300
# XLA's status for what it does not do, and the answer of a release that lacks an option.
_DECLINED = re.compile(r"UNIMPLEMENTED: |No such compile option")


def why_declined(error: Exception, stage: str) -> Unsupported | None:
    line = str(error).strip().partition("\n")[0][:_LINE_KEPT]
    if _DECLINED.search(line) or (stage == TRACE and isinstance(error, NotImplementedError)):
        return Unsupported(f"xla: {line}")
    return None
