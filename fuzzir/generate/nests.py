"""Small loop nests with every point listed, so that what holds in them needs no proof."""

from dataclasses import dataclass

import numpy as np

from fuzzir.generate.draw import Draw
from fuzzir.generate.terms import Term, draw_condition, draw_term, value_of
from fuzzir_compiler import ir

_LARGEST_SIZE = 5


@dataclass(frozen=True)
class Nest:
    sizes: tuple[str, ...]
    loops: tuple[tuple[str, Term], ...]
    guards: tuple[Term, ...]
    # The access is on that side of the condition.
    condition: tuple[Term, bool] | None
    # Each variable's value at each point that the access runs at.
    points: dict[str, ir.Array]

    @property
    def names(self) -> list[str]:
        """The loops' twice, since they matter most."""
        return [*self.points, *(name for name, _ in self.loops)]

    @property
    def divisors(self) -> list[Term]:
        """Terms that are positive at every point."""
        return [*(extent for _, extent in self.loops), *(("+", name, 1) for name in self.points)]


def draw_nest(draw: Draw) -> Nest:
    sizes = ("n", "m")[: draw.weighted({0: 4, 1: 5, 2: 2})]
    points: dict[str, ir.Array] = {}
    for name in sizes:
        points = _across(points, name, _LARGEST_SIZE + 1)
    loops = []
    for name in ("i", "j", "k")[: draw.weighted({1: 4, 2: 5, 3: 1})]:
        loops.append((name, extent := _draw_extent(draw, sizes, list(points))))
        points = _across(points, name, extent)
    names = [*points, *(name for name, _ in loops)]
    guards = (draw_term(draw, names, (), draw.integer(1, 2)),) if draw.chance(0.3) else ()
    condition = (draw_condition(draw, names), draw.chance(0.5)) if draw.chance(0.45) else None
    runs = np.ones(len(points[names[0]]), bool)
    for guard in guards:
        runs &= value_of(guard, points) >= 0
    if condition:
        runs &= value_of(condition[0], points) == condition[1]
    return Nest(sizes, tuple(loops), guards, condition, {k: v[runs] for k, v in points.items()})


def _draw_extent(draw: Draw, sizes: tuple[str, ...], outer: list[str]) -> Term:
    if sizes and draw.chance(0.5):
        return draw.choice(sizes)
    if outer and draw.chance(0.4):
        return draw_term(draw, outer, (), 1)
    return draw.integer(1, 7)


def _across(points: dict[str, ir.Array], name: str, extent: Term) -> dict[str, ir.Array]:
    """Each point once for each step of one more loop."""
    count = len(next(iter(points.values()), [0]))
    steps = np.maximum(np.zeros(count, int) + value_of(extent, points), 0)
    counter = np.arange(steps.sum()) - np.repeat(steps.cumsum() - steps, steps)
    return {**{key: np.repeat(values, steps) for key, values in points.items()}, name: counter}
