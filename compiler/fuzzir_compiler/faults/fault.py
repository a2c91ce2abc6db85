"""What a seeded fault is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Fault:
    """A historic bug: `replacement` takes the place of the pipeline's entry named `rule`."""

    name: str
    rule: str
    replacement: Callable[..., Any]
    # The stage that a correct blame names.
    blame: str
    description: str
    source: str


def tvm_commit(commit: str) -> str:
    return f"https://github.com/apache/tvm/commit/{commit}"
