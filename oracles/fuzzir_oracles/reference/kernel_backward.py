"""Walks a run of a kernel backwards, write by write, for the gradients of its inputs.

It follows what happened to each element, so it needs no particular form of kernel. The compiler
differentiates the loops themselves, and shares nothing with it.
"""

from collections.abc import Sequence

import numpy as np

from fuzzir_compiler import ir
from fuzzir_compiler.ir import Array
from fuzzir_oracles.arrays import anywhere, spread
from fuzzir_oracles.bounded import Bounded, leaves
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.numerics import arithmetic, folds
from fuzzir_oracles.numerics.rounding import forget
from fuzzir_oracles.reference.derivatives import SLOPES, Number
from fuzzir_oracles.reference.grid import Grid
from fuzzir_oracles.reference.kernel_trace import Evaluated, KernelTrace, Write
from fuzzir_oracles.reference.moderation import are_moderate, guarded
from fuzzir_oracles.reference.pullbacks import PULLBACKS
from fuzzir_oracles.reference.shape import concatenate, places_in

_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}


def pull_back_kernel(
    trace: KernelTrace, input_count: int, seeds: Sequence[Bounded | None], contract: Contract
) -> list[Bounded]:
    """The gradient of each float input, from that of each float output."""
    walk, names = _Walk(trace, contract), list(trace.buffers)
    for name, seed in zip(names[input_count:], seeds, strict=False):
        if seed is not None:
            walk.ledgers[name].add(places_in(seed.shape), seed)
    for write in reversed(trace.writes):
        if write.value.is_float:
            walk.undo(write)
    return [
        walk.ledgers[name].total(places_in(trace.buffers[name].shape))
        for name in names[:input_count]
        if name in walk.ledgers
    ]


class _Ledger:
    """The parts of a buffer's gradient. They are kept apart, as they may be added in any order."""

    def __init__(self, dtype: str) -> None:
        self._places: Array = np.zeros(0, np.int64)
        self._parts = Bounded.exactly(np.zeros(0), dtype)

    def add(self, places: Array, parts: Bounded) -> None:
        self._places = np.append(self._places, spread(places, parts.shape))
        self._parts = concatenate([self._parts, parts.moved(np.ravel)], 0)

    def total(self, places: Array) -> Bounded:
        distinct, chosen = np.unique(places), np.isin(self._places, places)
        bins = np.searchsorted(distinct, self._places[chosen])
        sums = folds.scattered_total(self._parts.moved(lambda x: x[chosen]), bins, distinct.shape)
        return sums.moved(lambda ends: ends[np.searchsorted(distinct, places)])

    def clear(self, places: Array) -> None:
        kept = ~np.isin(self._places, places)
        self._places, self._parts = self._places[kept], self._parts.moved(lambda ends: ends[kept])


class _Walk:
    def __init__(self, trace: KernelTrace, contract: Contract) -> None:
        self._buffers, self._contract = trace.buffers, contract
        self.ledgers = {name: _Ledger(x.dtype) for name, x in trace.buffers.items() if x.is_float}

    def undo(self, write: Write) -> None:
        first, ledger = write.sources[0], self.ledgers[write.buffer]
        g = ledger.total(spread(write.places, first.grid.shape))
        if write.fold == "scatter":
            self._send(write.sources[1], g)
            return
        # What was there before is overwritten, and gets only what its readers send it.
        ledger.clear(write.places)
        if write.fold:
            self._unfold(write, g)
        else:
            self._send(first, g)

    def _unfold(self, write: Write, g: Bounded) -> None:
        start, terms = write.sources
        parts = [each.grid.spread(each.value) for each in write.sources]
        rows = concatenate([x.moved(lambda ends: ends.reshape(*g.shape, -1)) for x in parts], -1)
        found = PULLBACKS[_REDUCTIONS[write.fold]](
            Number(g, self._contract), write.value, rows, axes=[len(g.shape)], keepdims=False
        )
        shares = guarded(leaves(found["x"])[0], are_moderate(g, write.value, rows))
        self._send(start, shares.moved(lambda ends: ends[..., 0]))
        self._send(terms, shares.moved(lambda ends: ends[..., 1:].reshape(terms.grid.shape)))

    def _send(self, node: Evaluated, g: Bounded) -> None:
        """`g` has an element for every point of the node's grid, so only a ledger adds up."""
        values = [operand.value for operand in node.operands]
        match node.expr:
            case ir.Load(buffer=name) as load:
                places = self._places_read(load, node.grid, values)
                self.ledgers[name].add(places, guarded(g, are_moderate(g, node.value)))
            case ir.Cast() if values[0].is_float:
                is_safe = are_moderate(g, node.value, *values)
                self._send(node.operands[0], guarded(arithmetic.cast(g, values[0].dtype), is_safe))
            case ir.Prim(op=op):
                seed, is_safe = Number(g, self._contract), are_moderate(g, node.value, *values)
                slopes = SLOPES[op](seed.like(node.value), *map(seed.like, values))
                for operand, slope in zip(node.operands, slopes, strict=True):
                    self._send(operand, guarded((seed * slope).bounds, is_safe))
            case ir.Select():
                self._choose(node, g)

    def _places_read(self, load: ir.Load, grid: Grid, lookups: Sequence[Bounded]) -> Array:
        """If a lookup is uncertain, the gradient of the whole buffer becomes unknown."""
        buffer = self._buffers[load.buffer]
        if not lookups:
            return grid.places(load, buffer.shape)
        places, is_uncertain = grid.looked_up(load, buffer.shape, lookups)
        if anywhere(is_uncertain):
            unknown = forget(buffer, np.ones(buffer.shape, bool))
            self.ledgers[load.buffer].add(places_in(buffer.shape), unknown)
        return places

    def _choose(self, node: Evaluated, g: Bounded) -> None:
        (test, *sides), zero = node.operands, Bounded.exactly(0, g.dtype)
        condition = node.grid.spread(test.value)
        choices = [
            (chosen, arithmetic.select(condition, *pair))
            for chosen, pair in ((condition.hi != 0, (g, zero)), (condition.lo == 0, (zero, g)))
            if anywhere(chosen)
        ]
        for side, (chosen, share) in zip(sides, choices, strict=True):
            whole = node.grid.spread(share)
            lo, hi = (ends[chosen].reshape(side.grid.shape) for ends in (whole.lo, whole.hi))
            self._send(side, Bounded(lo, hi, g.dtype))
