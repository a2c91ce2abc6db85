"""The primitives that change loops. Each raises `ScheduleError` where it is not legal."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fuzzir_compiler import ir
from fuzzir_compiler.ir import LoopKind
from fuzzir_compiler.ir.symbolic import divide_exactly, terms_of
from fuzzir_compiler.schedule.state import Schedule, map_blocks, require

_LONGEST_UNROLLED = 16
_MOST_PADDED_STEPS = 2**22


def _reindexed(
    body: Sequence[ir.Stmt],
    axes: Mapping[str, Sequence[str]],
    values: Mapping[str, ir.Index],
    guards: ir.Shape = (),
) -> tuple[ir.Stmt, ...]:
    """`axes` gives the loops that take the place of each old one, and `values` its value."""

    def change(block: ir.Block) -> ir.Block:
        spatial, reduce = (
            tuple(new for old in names for new in axes.get(old, [old]))
            for names in (block.spatial, block.reduce)
        )
        return replace(block, spatial=spatial, reduce=reduce, guards=block.guards + guards)

    return ir.substitute_body(map_blocks(body, change), values)


def residue_class(dividend: ir.Index, divisor: int) -> tuple[int, int]:
    """`(base, step)`: the dividend is `base` plus a multiple of `step`, which divides `divisor`."""
    terms = dict(terms_of(dividend))
    return terms.pop((), 0), math.gcd(divisor, *terms.values())


def least_remainder(dividend: ir.Index, divisor: int) -> int:
    """A lower bound of `dividend % divisor`."""
    base, step = residue_class(dividend, divisor)
    return base % step


def _least_extent(extent: ir.Index) -> int:
    """With each variable at 1."""
    value = ir.substitute(extent, dict.fromkeys(ir.variables(extent), 1))
    return max(value, 1) if isinstance(value, int) else 1


def _check_padding(schedule: Schedule, variable: str, extent: ir.Index, factor: int) -> None:
    """A guard is tested at every point, so padding upon padding multiplies the idle steps."""
    if (growth := factor // _least_extent(extent)) < 2:
        return
    for loops, block in ir.blocks_in(schedule.kernel.body):
        if block.guards and variable in dict(loops):
            steps = growth * math.prod(_least_extent(each) for _, each in loops)
            require(steps <= _MOST_PADDED_STEPS, "would leave too many idle steps")


def split(schedule: Schedule, block: str, variable: str, factor: int) -> tuple[str, str]:
    """Into an outer loop, and an inner one of extent `factor`. A guard skips the tail's excess."""
    loop = schedule.loop(block, variable)
    require(
        loop.kind == LoopKind.SERIAL and factor >= 1, "needs a serial loop and a positive factor"
    )
    _check_padding(schedule, variable, loop.extent, factor)
    outer, inner = (schedule.variables.fresh(f"{variable}_{part}") for part in "oi")
    index, count = ir.var(outer) * factor + ir.var(inner), divide_exactly(loop.extent, factor)
    # The last round is full exactly when this leaves the largest remainder.
    padded = loop.extent + factor - 1
    guards = () if padded % factor == factor - 1 else (loop.extent - 1 - index,)
    body = _reindexed(loop.body, {variable: (outer, inner)}, {variable: index}, guards)
    loops = ((outer, padded // factor if count is None else count), (inner, factor))
    schedule.commit([(loop, ir.loop_nest(loops, *body))])
    if guards and schedule.rules["split.least_remainder"](padded, factor) == factor - 1:
        schedule.drop_guard(*guards)
    return outer, inner


def fuse(schedule: Schedule, block: str, variable: str) -> str:
    """That loop and the one inside it."""
    outer = schedule.loop(block, variable)
    require(
        len(outer.body) == 1 and isinstance(inner := outer.body[0], ir.For), "needs a perfect nest"
    )
    assert isinstance(inner, ir.For)
    require(outer.kind == inner.kind == LoopKind.SERIAL, "needs serial loops")
    require(
        variable not in ir.variables(inner.extent), "the inner extent depends on the outer loop"
    )
    require(
        inner.extent != 0 and all(map(ir.Ranges().proves, (outer.extent, inner.extent))),
        "an extent may be negative",
    )
    for _, each in ir.blocks_in(inner.body):
        require(
            (variable in each.reduce) == (inner.variable in each.reduce), "the axes differ in kind"
        )
        # The inner variable would vanish, and a guard on it would start to bind the init.
        require(inner.extent != 1 or not (each.init and each.guards), "a guard would change")
    fused = ir.var(name := schedule.variables.fresh("fused"))
    values = {variable: fused // inner.extent, inner.variable: fused % inner.extent}
    body = _reindexed(inner.body, {variable: [name], inner.variable: []}, values)
    schedule.commit([(outer, [ir.For(name, outer.extent * inner.extent, body)])])
    return name


def reorder(schedule: Schedule, block: str, variables: Sequence[str]) -> None:
    """Put those loops in that order, in the places that they hold now."""
    own, (_, inside) = schedule.own_loops(block), schedule.find(block)
    by_name, wanted = {loop.variable: loop for loop in own}, iter(variables)
    require(
        len(set(variables) & by_name.keys()) == len(variables) > 0,
        "needs distinct loops of one block",
    )
    require(
        ir.variables(*(loop.extent for loop in own)).isdisjoint(by_name),
        "an extent depends on a loop",
    )
    order = [next(wanted) if name in variables else name for name in by_name]
    freedom = schedule.freedom[block]
    require(freedom.independent, "the block's points depend on each other")
    before, after = (
        [name for name in names if name in inside.reduce] for names in (by_name, order)
    )
    require(before == after or freedom.commutative, "the reduction depends on its order")
    body: Sequence[ir.Stmt] = [inside]
    for name in reversed(order):
        body = [by_name[name].around(body)]
    schedule.commit([(own[0], body)])


def vectorize(schedule: Schedule, block: str, variable: str) -> None:
    """The innermost loop, which must be spatial and of constant extent, becomes vector lanes."""
    require(schedule.freedom[block].independent, "the block's points depend on each other")
    _annotate(schedule, schedule.loop(block, variable), LoopKind.VECTORIZED)


def unroll(schedule: Schedule, block: str, variable: str) -> None:
    loop = schedule.loop(block, variable)
    require(
        isinstance(loop.extent, int) and loop.extent <= _LONGEST_UNROLLED, "the loop is too long"
    )
    _annotate(schedule, loop, LoopKind.UNROLLED)


def _annotate(schedule: Schedule, loop: ir.For, kind: LoopKind) -> None:
    require(
        loop.kind == LoopKind.SERIAL and loop.extent != 1, "needs a serial loop of several steps"
    )
    schedule.commit([(loop, [replace(loop, kind=kind)])])
