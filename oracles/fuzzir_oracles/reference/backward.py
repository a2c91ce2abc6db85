"""Walks a function's values backwards, for the expected result of `R.grad`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fuzzir_compiler import ir
from fuzzir_oracles.bounded import Bounded, Tree, leaves
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.errors import NoResultError
from fuzzir_oracles.numerics import folds
from fuzzir_oracles.numerics.flushing import may_flush
from fuzzir_oracles.numerics.rounding import forget
from fuzzir_oracles.reference.derivatives import Number
from fuzzir_oracles.reference.kernel_backward import pull_back_kernel
from fuzzir_oracles.reference.kernel_trace import KernelTrace
from fuzzir_oracles.reference.moderation import are_moderate, guarded
from fuzzir_oracles.reference.pullbacks import PULLBACKS
from fuzzir_oracles.reference.shape import concatenate

_GradientOf: TypeAlias = Callable[[Bounded], Bounded]
# Each operand with what it receives.
_Shares: TypeAlias = Iterator[tuple[Bounded, Bounded]]


class OperatorEntry(NamedTuple):
    op: str
    operands: Sequence[Tree]
    named: Mapping[str, Any]
    made: Tree

    def shares(self, gradient: _GradientOf, contract: Contract) -> _Shares:
        operator, outputs = ir.OPERATORS[self.op], leaves(self.made)
        given = {**dict(zip(operator.operands, self.operands, strict=True)), **self.named}
        sources = {
            role: leaves(x)
            for role, x in given.items()
            if role in (*operator.operands, *operator.optional) and x is not None
        }
        floats = {role: xs for role, xs in sources.items() if xs[0].is_float}
        if not floats:
            return
        if self.op not in PULLBACKS:
            raise NoResultError(f"the reference has no gradient of {self.op}")
        seeds = [gradient(y) for y in outputs]
        whole = (
            concatenate([each.moved(np.ravel) for each in seeds], 0)
            if isinstance(self.made, tuple)
            else seeds[0]
        )
        operands = [x for xs in floats.values() for x in xs]
        # A flushed operand may tie with another, or fall on the other side of a kink.
        is_flushed = any(may_flush(contract, x) for x in operands)
        if is_flushed or not are_moderate(whole, *outputs, *operands):
            yield from ((x, forget(x, np.ones(x.shape, bool))) for x in operands)
            return
        found = PULLBACKS[self.op](Number(whole, contract), self.made, *self.operands, **self.named)
        for role, tensors in floats.items():
            for x, part in zip(tensors, leaves(found[role]), strict=True):
                yield x, guarded(part, is_safe=True)


class KernelEntry(NamedTuple):
    trace: KernelTrace
    operands: Sequence[Bounded]
    made: tuple[Bounded, ...]

    def shares(self, gradient: _GradientOf, contract: Contract) -> _Shares:
        seeds = [gradient(y) if y.is_float else None for y in self.made]
        found = pull_back_kernel(self.trace, len(self.operands), seeds, contract)
        return zip((x for x in self.operands if x.is_float), found, strict=True)


class TupleEntry(NamedTuple):
    """A read of one field. The others may get zeros, which an infinite slope turns to NaN."""

    others: tuple[Tree, ...]
    made: Tree

    def shares(self, gradient: _GradientOf, contract: Contract) -> _Shares:
        floats = (x for x in leaves(self.others) if x.is_float)
        return ((x, Bounded.exactly(np.zeros(x.shape), x.dtype)) for x in floats)


Entry: TypeAlias = OperatorEntry | KernelEntry | TupleEntry


def pull_back(
    tape: Sequence[Entry],
    inputs: Sequence[Bounded],
    result: Bounded,
    seed: Bounded,
    contract: Contract,
) -> tuple[Bounded, ...]:
    """Tensors are told apart by identity, so that aliases and calls need no rules."""
    parts: dict[int, list[Bounded]] = {id(result): [seed]}

    def gradient(x: Bounded) -> Bounded:
        """Its parts may be added in any order."""
        found = parts.get(id(x)) or [Bounded.exactly(np.zeros(x.shape), x.dtype)]
        return folds.total(
            concatenate([part.moved(lambda ends: ends[..., None]) for part in found], -1)
        )

    for entry in reversed(tape):
        # Only floats ever have parts.
        if any(id(y) in parts for y in leaves(entry.made)):
            for x, part in entry.shares(gradient, contract):
                parts.setdefault(id(x), []).append(part)
    return tuple(gradient(x) for x in inputs if x.is_float)
