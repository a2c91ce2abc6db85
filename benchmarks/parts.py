"""Tells which parts of the generator a case came from.

A case draws its parts independently, so the cases that lack one are a campaign without it.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from fuzzir.case import Case
from fuzzir.generate import cases, drills, modules
from fuzzir.generate.draw import Draw
from fuzzir_oracles.judge import Expectation

_FEATURES = "motifs", "affine_kernels", "wide_axes", "long_axes", "only_size"
# A drill draws all the features, and heeds only these.
_SHAPES = "wide_axes", "only_size"
_KINDS = {
    "stack": (modules, "add_stack"),
    "near_miss": (cases, "draw_near_miss"),
    "margin": (cases, "draw_margin"),
    "drill": (drills, "grown"),
}
PARTS = (*_FEATURES, *_KINDS)
MODULES = "plain", "long_axes", "stack"


@contextlib.contextmanager
def only_modules(kind: str) -> Iterator[None]:
    """Every case is a random module of one of `MODULES`, two of which are too rare to measure."""
    shares = {"_LONG_SHARE": float(kind == "long_axes"), "_DEEP_SHARE": float(kind == "stack")}
    with mock.patch.object(cases, "_KINDS", {"module": 1}), mock.patch.multiple(modules, **shares):
        yield


def draw_with_parts(draw: Draw) -> tuple[Case, Expectation, list[str]]:
    calls: dict[str, tuple[Any, ...]] = {}

    def watched(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            calls[name] = args
            return function(*args)

        return call

    with contextlib.ExitStack() as patches:
        for name, (owner, key) in {**_KINDS, "module": (modules, "grown")}.items():
            patches.enter_context(mock.patch.object(owner, key, watched(name, getattr(owner, key))))
        case, expectation = cases.draw_case(draw)
    parts = [kind for kind in _KINDS if kind in calls]
    kind, heeded = ("module", _FEATURES) if "module" in calls else ("drill", _SHAPES)
    if kind in calls:
        parts += [name for name in heeded if getattr(calls[kind][0].features, name)]
    return case, expectation, parts
