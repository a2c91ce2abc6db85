"""Asks the installed compiler which rules it has, and keeps the answer on disk."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any

from fuzzir.errors import HarnessError, UsageError
from fuzzir.files import write_whole
from fuzzir.run.sandbox import Limits, Sandbox
from fuzzir.targets import is_own
from fuzzir.targets.probe import cache_path
from fuzzir.targets.target import Adapter
from fuzzir_compiler.ir.text.source import unknown
from fuzzir_oracles.outcome import Failure

_SECONDS = 300.0


def rules_of(target: Adapter) -> dict[str, str]:
    """Each with the reason why it cannot fire here, or with ""."""
    rules = dict.fromkeys([*target.counted_rules, *target.own_passes], "")
    if not target.lists_rules:
        return rules
    path = cache_path(target, "rules")
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes())) | rules
    listed: dict[str, str] = dict(ask_in_worker(target, "list_rules"))
    # A home that cannot be written costs only the time to ask again.
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, json.dumps(listed))
    return listed | rules


def check_aim(target: Adapter, passes: Sequence[str], rules: dict[str, str]) -> None:
    """Raise `UsageError` unless each of them may fire."""
    for name in passes:
        if not rules:
            raise UsageError(
                f"{target.name} does not say what fires, so --pass has nothing to go by"
            )
        if name not in rules:
            raise UsageError(_unknown_pass(target, name, rules))
        if rules[name]:
            raise UsageError(f"{name} cannot fire here: {rules[name]}")
    check_own_passes(target)


def _unknown_pass(target: Adapter, name: str, rules: dict[str, str]) -> str:
    if is_own(name):
        return f"unknown pass of {target.name} {name!r}; that target takes no pass of your own"
    words = unknown(f"pass of {target.name}", name, rules)
    return f"{words} (the report of any campaign on {target.name} lists them all)"


def check_own_passes(target: Adapter) -> None:
    """A pass that cannot be imported is the user's mistake, and no finding."""
    for name in target.own_passes:
        if reason := ask_in_worker(target, "why_no_pass", name):
            raise UsageError(f"cannot load {name}: {reason}")


class _Asked:
    """Stands for a target in a worker that runs no case, and so need not load all of it."""

    cases_per_worker = 1

    def __init__(self, target: Adapter) -> None:
        self._target, self.name, self.interpreter = target, target.name, target.interpreter

    def load(self) -> None:
        pass

    def ask(self, question: tuple[str, Sequence[str]], progress: object) -> object:
        method, arguments = question
        return getattr(self._target, method)(*arguments)


def ask_in_worker(target: Adapter, method: str, *arguments: str) -> Any:
    sandbox = Sandbox(_Asked(target), Limits(_SECONDS))
    try:
        answer = sandbox.call("ask", (method, arguments))
    finally:
        sandbox.dispose()
    if isinstance(answer, Failure) and arguments:
        return answer.message
    if isinstance(answer, Failure):
        raise HarnessError(f"{target.name} did not list its passes: {answer.message}")
    return answer
