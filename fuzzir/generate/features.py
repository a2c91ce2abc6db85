"""Swarm testing: each case uses its own subset of what the generator can do.

With few features on, those few meet each other often, as they seldom would among all of them.
"""

import functools
from dataclasses import dataclass, replace

from fuzzir.generate.capabilities import EVERYTHING, Capabilities
from fuzzir.generate.draw import Draw
from fuzzir.generate.values import VALUE_CLASSES
from fuzzir_compiler import ir

_DTYPE_CHANCES = {"float32": 0.6, "float64": 0.2, "bool": 0.2}
_OTHER_DTYPE_CHANCE = 0.16
_REWRITE_PATTERN_CHANCE = 0.5
# Most of any real program, and so what optimisers look at. They are also a family of their own.
_COMMON = (
    "add",
    "subtract",
    "multiply",
    "divide",
    "negative",
    "abs",
    "cast",
    "permute_dims",
    "reshape",
    "matmul",
)


_Families = dict[str, list[ir.Operator]]


@dataclass(frozen=True)
class Features:
    # Operators by family, so that a large family does not crowd out a small one.
    families: _Families
    dtypes: tuple[str, ...]
    value_classes: tuple[str, ...]
    max_rank: int
    max_elements: int
    symbolic: bool
    empty_axes: bool
    constants: bool
    kernels: bool
    helpers: bool
    tuples: bool
    diamonds: bool
    repeated_operands: bool
    dead_code: bool
    echoes: bool
    gradients: bool
    motifs: bool
    # The size of every fixed axis, or 0. A wrong axis then has the right shape, and is let pass.
    only_size: int
    affine_kernels: bool
    # Whether one axis of a shape is often around a multiple of a vector's width, or very long.
    wide_axes: bool
    long_axes: bool
    # Whether elementwise operators may get fresh inputs of any class.
    edges: bool = True
    irregular_kernels: bool = False
    # Whether kernels keep to the form that has a gradient, but for a quirk that is asked for.
    tensor_expressions: bool = False


@functools.lru_cache(maxsize=256)
def _families(calls: frozenset[tuple[str, str]], dtypes: tuple[str, ...]) -> _Families:
    families: _Families = {}
    for operator in ir.OPERATORS.values():
        if any((operator.name, dtype) in calls for dtype in dtypes):
            families.setdefault(operator.family, []).append(operator)
            if operator.name in _COMMON:
                families.setdefault("common", []).append(operator)
    return families


def draw_features(
    draw: Draw, capabilities: Capabilities = EVERYTHING, *, long_axes: bool = False
) -> Features:
    dtypes = [d for d in ir.DTYPES if draw.chance(_DTYPE_CHANCES.get(d, _OTHER_DTYPE_CHANCE))]
    usual = "float32" if "float32" in capabilities.dtypes else min(capabilities.dtypes)
    dtypes = [dtype for dtype in dtypes if dtype in capabilities.dtypes] or [usual]
    # The reference takes some loops of kernels and gradients one step at a time.
    has_kernels = "kernels" in capabilities.features and not long_axes
    differentiable = [dtype for dtype in ("float32", "float64") if dtype in capabilities.dtypes]
    gradients = draw.chance(0.1) and "gradients" in capabilities.features and not long_axes
    if gradients and differentiable:
        dtypes = [draw.choice(differentiable)]
    families = _families(capabilities.calls, tuple(dtypes))
    wide_axes = not long_axes and draw.chance(0.08)
    most = draw.weighted({512: 1, 2048: 1} if wide_axes else {32: 5, 128: 4, 512: 1})
    features = Features(
        families={
            name: draw.some(families[name], draw.choice((0.15, 0.4, 1.0)))
            for name in draw.some(list(families), 0.65)
        },
        dtypes=tuple(dtypes),
        value_classes=tuple(draw.some(list(VALUE_CLASSES), draw.choice((0.1, 0.3, 0.6)))),
        max_rank=draw.weighted({1: 1, 2: 3, 3: 3, 4: 2, 5: 1}),
        max_elements=draw.weighted({9_000: 3, 70_000: 1}) if long_axes else most,
        symbolic=draw.chance(0.3) and "symbolic" in capabilities.features,
        empty_axes=draw.chance(0.08) and "empty_axes" in capabilities.features,
        constants=draw.chance(0.5),
        kernels=draw.chance(0.3) and has_kernels,
        helpers=draw.chance(0.3),
        tuples=draw.chance(0.35),
        diamonds=draw.chance(0.4),
        repeated_operands=draw.chance(0.3),
        dead_code=draw.chance(0.2),
        echoes=draw.chance(0.3),
        gradients=gradients and bool(differentiable),
        motifs=draw.chance(0.45),
        only_size=draw.choice((2, 3)) * draw.chance(0.12),
        affine_kernels=draw.chance(0.2) and has_kernels,
        wide_axes=wide_axes,
        long_axes=long_axes,
    )
    if capabilities.rewrite_patterns and draw.chance(_REWRITE_PATTERN_CHANCE):
        # Among all the operators, the few that one rewrite matches would seldom meet.
        usable = {operator.name for members in families.values() for operator in members}
        if names := [name for name in draw.choice(capabilities.rewrite_patterns) if name in usable]:
            members = [ir.OPERATORS[name] for name in names]
            return replace(features, families={"common": members}, constants=True)
    return features
