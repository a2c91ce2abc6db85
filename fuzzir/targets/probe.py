"""Learns which operators and dtypes a target takes, and keeps the answer on disk."""

import contextlib
import hashlib
import inspect
import json
import os
from dataclasses import replace
from pathlib import Path

from fuzzir.checker import Checker
from fuzzir.files import write_whole
from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.scope import Scope
from fuzzir.generate.single_calls import draw_single_call
from fuzzir.targets.protocol import Adapter
from fuzzir_oracles.outcome import Unsupported

_FORMAT = 1
# One refusal may be for the shapes or the attributes that happened to be drawn.
_TRIES = 4


def scope_of(target: Adapter) -> Scope:
    if not target.is_probed:
        return target.scope
    path = _cache_path(target)
    try:
        declined = {(name, dtype) for name, dtype in json.loads(path.read_bytes())["declined"]}
    except (OSError, ValueError, LookupError, TypeError):
        declined = _declined(target)
        # A home that cannot be written costs only the time to probe again.
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, json.dumps({"declined": sorted(declined)}))
    return replace(target.scope, calls=target.scope.calls - declined)


def _declined(target: Adapter) -> set[tuple[str, str]]:
    """Only a refusal counts. What crashes or answers wrongly stays in, for a campaign to find."""
    with Checker(target) as checker:

        def is_taken(name: str, dtype: str, seed: int) -> bool:
            case = draw_single_call(SeededDraw(seed), name, dtype, target.scope)
            return case is not None and not isinstance(checker.run(case), Unsupported)

        return {
            call
            for call in sorted(target.scope.calls)
            if not any(is_taken(*call, seed) for seed in range(_TRIES))
        }


def _cache_path(target: Adapter) -> Path:
    """A new version of the compiler, or of the code that drives it, is probed anew."""
    digest = hashlib.sha256(repr((_FORMAT, target.name, target.version)).encode())
    digest.update(repr(sorted(target.scope.calls)).encode())
    for source in sorted(Path(inspect.getfile(type(target))).parent.glob("*.py")):
        digest.update(source.read_bytes())
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "fuzzir", f"probe-{digest.hexdigest()[:24]}.json")
