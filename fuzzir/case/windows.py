"""Cuts a deep module into windows of a few operators, each fed with the reference's values.

Bounds widen with each operator, and after some dozens they rule nothing out. A window starts from
exact inputs again, and ends before its bounds go slack.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from fuzzir.case import Case
from fuzzir.case.excerpts import Trace, excerpt, is_call
from fuzzir_compiler import ir
from fuzzir_oracles.bounded import Bounded, Tree, leaves
from fuzzir_oracles.errors import NoResultError
from fuzzir_oracles.reference.graph import Reference
from fuzzir_oracles.reference.sizes import bind_call

WIDEST = 6
# Of the elements that an operator bounds tightly when it is alone, a window must keep this share.
_KEPT_TIGHT = 0.9


def is_deep(case: Case) -> bool:
    return sum(map(is_call, case.module.main.body)) > WIDEST


def windows(case: Case) -> Iterator[Case]:
    """Neighbours share an operator where they can, so that each pair has its chance to fuse.

    An input set's windows end at an operator that is undefined for it, or too large to bound.
    """
    for tensors in case.inputs:
        walk = _Walk(replace(case, inputs=(tensors,)))
        for names in walk.groups():
            if window := excerpt(walk.case, [walk.trace], case.module.main, names):
                ends = f"from {names[0]} to {names[-1]}" if len(names) > 1 else f"at {names[0]}"
                yield replace(window, note=f"the window {ends}")


def point_trace(case: Case) -> Trace:
    """One right value for each name of `main`, on the first input set, however deep it lies."""
    walk = _Walk(case)
    for binding in case.module.main.body:
        walk.step(binding)
    return walk.trace


class _Walk:
    def __init__(self, case: Case) -> None:
        self.case, main = case, case.module.main
        args = [Bounded.exactly(tensor.array()) for tensor in case.inputs[0]]
        self._sizes = bind_call(main, args, ())
        self._plumbing = {each.name: each for each in main.body if not is_call(each)}
        self.trace: dict[tuple[str, str], Tree] = {
            (ir.ENTRY, param.name): arg for param, arg in zip(main.params, args, strict=True)
        }

    def step(self, binding: ir.Binding) -> Tree:
        """Its bounds on exact operands. The trace goes on from their middle."""
        alone = self._evaluate(binding, {})
        self.trace[ir.ENTRY, binding.name] = _middle(alone) if is_call(binding) else alone
        return alone

    def groups(self) -> Iterator[list[str]]:
        window: dict[str, Tree] = {}
        last: dict[str, Tree] = {}
        for binding in self.case.module.main.body:
            try:
                alone = self.step(binding)
            except NoResultError:
                break
            if not is_call(binding):
                continue
            grown = self._joined(window, binding, alone) if len(window) < WIDEST else None
            if grown is None:
                yield list(window)
                grown = self._joined(last, binding, alone)
            last = {binding.name: alone}
            window = grown or last
        if window:
            yield list(window)

    def _joined(
        self, window: Mapping[str, Tree], binding: ir.Binding, alone: Tree
    ) -> dict[str, Tree] | None:
        """None if the binding's bounds would go slack in it."""
        try:
            together = self._evaluate(binding, window) if window else alone
        except NoResultError:
            return None
        is_tight = _tight_count(together) >= _KEPT_TIGHT * _tight_count(alone)
        return {**window, binding.name: together} if is_tight else None

    def _evaluate(self, binding: ir.Binding, window: Mapping[str, Tree]) -> Tree:
        def operand(name: str) -> Tree:
            if window and name in self._plumbing:
                return self._evaluate(self._plumbing[name], window)
            return window[name] if name in window else self.trace[ir.ENTRY, name]

        operands = [operand(name) for name in binding.value.args]
        return Reference(self.case.module).binding(binding, operands, self._sizes)


def _middle(tree: Tree) -> Tree:
    if isinstance(tree, tuple):
        return tuple(map(_middle, tree))
    return tree if tree.is_exact else Bounded.exactly(tree.sample())


def _tight_count(tree: Tree) -> int:
    return sum(tensor.tight_count for tensor in leaves(tree))
