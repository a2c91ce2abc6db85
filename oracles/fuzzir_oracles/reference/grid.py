"""The values that a kernel's loop variables take, for the iterations that run all at once."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuzzir_compiler import ir
from fuzzir_compiler.ir import Array
from fuzzir_oracles.arrays import anywhere, everywhere, spread
from fuzzir_oracles.bounded import Bounded
from fuzzir_oracles.errors import InvalidModuleError
from fuzzir_oracles.reference.sizes import Variables, index_value


class Grid:
    """The points that run together. It is never empty, and its arrays broadcast to `shape`."""

    def __init__(self, variables: Variables, shape: tuple[int, ...]) -> None:
        self.variables, self.shape = variables, shape
        self._places: dict[tuple[ir.Shape, tuple[int, ...]], Array] = {}

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def places(self, access: ir.Load | ir.Store, shape: tuple[int, ...]) -> Array:
        """The row-major places that it reaches in a buffer of that shape."""
        if (key := (access.indices, shape)) not in self._places:
            point = [index_value(index, self.variables) for index in access.indices]
            try:
                self._places[key] = np.asarray(np.ravel_multi_index(point, shape) if shape else 0)
            except (ValueError, TypeError):
                _check_inside(access.buffer, point, shape)
                raise
        return self._places[key]

    def looked_up(
        self, load: ir.Load, shape: tuple[int, ...], lookups: Sequence[Bounded]
    ) -> tuple[Array, Array]:
        """As `places`, given the values of the load's lookups; and where a place is uncertain."""
        if len(lookups) != load.indices.count(ir.FROM_DATA):
            raise InvalidModuleError("arity", f"a load of {load.buffer} has the wrong lookups")
        point, is_uncertain, values = [], np.zeros((), bool), iter(lookups)
        for index, size in zip(load.indices, shape, strict=True):
            if index is ir.FROM_DATA:
                value = next(values)
                lo, hi = (np.clip(end, 0, max(size - 1, 0)) for end in (value.lo, value.hi))
                point.append(lo)
                is_uncertain = is_uncertain | (lo != hi)
            else:
                point.append(index_value(index, self.variables))
        _check_inside(load.buffer, point, shape)
        return np.asarray(np.ravel_multi_index(point, shape)), is_uncertain

    def at(self, variable: str, value: int) -> "Grid":
        return Grid({**self.variables, variable: value}, self.shape)

    def across(self, variable: str, extent: int) -> "Grid":
        outer = {
            name: value[..., None] if isinstance(value, np.ndarray) else value
            for name, value in self.variables.items()
        }
        return Grid({**outer, variable: np.arange(extent)}, (*self.shape, extent))

    def where(self, mask: Array) -> "Grid":
        variables = {
            name: spread(value, self.shape)[mask] if isinstance(value, np.ndarray) else value
            for name, value in self.variables.items()
        }
        return Grid(variables, (int(np.count_nonzero(mask)),))

    def guarded(self, guards: ir.Shape) -> "Grid | None":
        """The points at which every guard holds, if there are any."""
        if not guards:
            return self
        mask = np.ones(self.shape, bool)
        for guard in guards:
            mask &= index_value(guard, self.variables) >= 0
        return self if everywhere(mask) else self.where(mask) if anywhere(mask) else None

    def spread(self, x: Bounded) -> Bounded:
        return x.moved(lambda ends: spread(ends, self.shape))

    def extent(self, extent: ir.Index) -> int:
        return max(int(index_value(extent, self.variables)), 0)

    def trips(self, loops: ir.Loops) -> int:
        """About how often the innermost loop runs. An extent that is not known yet counts as 1."""
        known = (extent for _, extent in loops if ir.variables(extent) <= self.variables.keys())
        return math.prod(map(self.extent, known))


def _check_inside(name: str, point: Sequence[Any], shape: tuple[int, ...]) -> None:
    for axis, (index, size) in enumerate(zip(map(np.asarray, point), shape, strict=True)):
        if index.min() < 0 or index.max() >= size:
            raise InvalidModuleError(
                "out of bounds",
                f"axis {axis} of buffer {name} has size {size}, "
                f"and its index reaches [{index.min()}, {index.max()}]",
            )
