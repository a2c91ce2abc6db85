"""Learns which operators and dtypes a target takes, and keeps the answer on disk."""

import contextlib
import hashlib
import inspect
import json
import os
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from fuzzir import export
from fuzzir.case import Case
from fuzzir.errors import UsageError, template
from fuzzir.files import cache_folder, write_whole
from fuzzir.generate.capabilities import Capabilities
from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.single_calls import draw_single_call
from fuzzir.run.check import Checker
from fuzzir.targets.target import Adapter
from fuzzir_oracles.outcome import Returned, Unsupported

_Call = tuple[str, str]
# Hears what is being done, and what share of it is done.
OnProgress = Callable[[str, float], object]

_FORMAT = 2
# One refusal may be for the shapes or the attributes that happened to be drawn.
_TRIES = 4


def capabilities_of(
    target: Adapter, on_progress: OnProgress = lambda words, done: None
) -> Capabilities:
    """Raises `UsageError`, and keeps nothing, if the target turns out to be out of service."""
    if not target.is_probed:
        return target.capabilities
    path = cache_path(target, "probe")
    try:
        declined = {(name, dtype) for name, dtype in json.loads(path.read_bytes())["declined"]}
    except (OSError, ValueError, LookupError, TypeError):
        with Checker(target) as checker:
            probe = _Probe(checker, on_progress)
            declined = probe.declined()
        # A target that ran nothing has not shown that it was in service.
        if probe.control is not None:
            # A home that cannot be written costs only the time to probe again.
            with contextlib.suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                write_whole(path, json.dumps({"declined": sorted(declined)}))
    return replace(target.capabilities, calls=target.capabilities.calls - declined)


class _Probe:
    """Tells a refusal of one call from an outage, by a control: a case that the target has run."""

    def __init__(self, checker: Checker, on_progress: OnProgress) -> None:
        self._checker, self._on_progress = checker, on_progress
        self.control: Case | None = None
        self._confirmed_reasons: set[str] = set()
        # The calls that were refused before there was a control.
        self._unconfirmed: list[_Call] = []

    def declined(self) -> set[_Call]:
        """Only a refusal counts. What crashes or is wrong stays in, for a campaign to find."""
        calls = self._checker.target.capabilities.calls
        refusals = self._refusals(calls)
        if refusals.keys() == calls:
            ((reason, _),) = Counter(refusals.values()).most_common(1)
            raise UsageError(f"the target declines every operator: {reason}")
        # It may have been out of service at first.
        early = set(self._unconfirmed)
        return (refusals.keys() - early) | self._refusals(early).keys()

    def _refusals(self, calls: Collection[_Call]) -> dict[_Call, str]:
        reasons = {}
        for number, call in enumerate(sorted(calls)):
            words = f"learning what the target takes, this once: {number:,} of {len(calls):,} calls"
            self._on_progress(words, number / len(calls))
            reasons[call] = self._why_refused(call)
        return {call: reason for call, reason in reasons.items() if reason is not None}

    def _why_refused(self, call: _Call) -> str | None:
        reason = "it takes none of the shapes that were drawn"
        for seed in range(_TRIES):
            if case := draw_single_call(SeededDraw(seed), *call, self._checker.target.capabilities):
                outcome = self._checker.run(case)
                if isinstance(outcome, Returned):
                    self.control = case
                if not isinstance(outcome, Unsupported):
                    return None
                reason = outcome.reason
        if self.control is None:
            self._unconfirmed.append(call)
        elif template(reason) not in self._confirmed_reasons:
            if isinstance(outcome := self._checker.run(self.control), Unsupported):
                raise UsageError(f"the target declines what it has just run: {outcome.reason}")
            self._confirmed_reasons.add(template(reason))
        return reason


def cache_path(target: Adapter, what: str) -> Path:
    """A new version of the compiler, or of the code that drives it, is probed anew."""
    digest = hashlib.sha256(repr((_FORMAT, target.name, target.version)).encode())
    digest.update(os.fsencode(target.build_id))
    digest.update(repr(sorted(target.capabilities.calls)).encode())
    folder = Path(inspect.getfile(type(target))).parent
    sources = sorted([*folder.glob("*.py"), *Path(export.__file__).parent.rglob("*.py")])
    for source in sources:
        digest.update(source.read_bytes())
    return cache_folder() / f"{what}-{digest.hexdigest()[:24]}.json"
