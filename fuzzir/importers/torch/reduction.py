"""Reductions. torch converts the operand to the result's dtype first."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from fuzzir.importers.composites.elementwise import apply
from fuzzir.importers.composites.reduction import log_sum_exp
from fuzzir.importers.composites.shape import fixed
from fuzzir.importers.torch.call import Call, Rule
from fuzzir.importers.torch.elementwise import power
from fuzzir_compiler import ir

_Dims: TypeAlias = int | Sequence[int] | None


def _axes(c: Call, x: str, dim: _Dims) -> tuple[int, ...]:
    """An empty list means every axis, and a scalar may be reduced along an axis that it lacks."""
    named = [dim] if isinstance(dim, int) else dim or range(c.rank(x))
    return tuple(named) if c.rank(x) else ()


def _reduced(c: Call, op: str, x: str, dim: _Dims, keepdim: bool) -> str:
    return c.op(op, x, axes=_axes(c, x, dim), keepdims=keepdim)


def _fold(op: str) -> Rule:
    def rule(c: Call, x: str, dim: _Dims = None, keepdim: bool = False) -> str:
        # A mean of 16 bits is not rounded until the end.
        operand = x if op == "mean" and c.dtype_of(x) == c.wide else c.as_(x)
        operand = c.as_(operand, "int32") if c.dtype == "bool" else operand
        return c.as_(_reduced(c, op, operand, dim, keepdim))

    return rule


def _quantifier(op: str) -> Rule:
    """Here an empty list means no axis."""
    return lambda c, x, dim=None, keepdim=False: c.as_(
        c.as_(x, "bool") if dim == [] else _reduced(c, op, c.as_(x, "bool"), dim, keepdim)
    )


def _position(c: Call, op: str, x: str, dim: int | None, keepdim: bool) -> str:
    x = c.as_(x, "int32") if c.dtype_of(x) == "bool" else x
    if dim is not None and c.rank(x):
        return c.op(op, x, axis=dim, keepdims=keepdim)
    return c.builder.reshape(c.op(op, c.op("flatten", x)), [1] * c.rank(x) * keepdim)


def _extreme(op: str) -> Rule:
    def rule(c: Call, x: str, dim: int, keepdim: bool) -> list[str]:
        values = _reduced(c, op, c.as_(x, c.working_dtype()), dim, keepdim)
        return [c.as_(values), _position(c, f"arg{op}", x, dim, keepdim)]

    return rule


def _spread(*, is_root: bool, with_mean: bool) -> Rule:
    def rule(
        c: Call,
        x: str,
        dim: _Dims = None,
        correction: float | None = None,
        unbiased: bool = True,
        keepdim: bool = False,
    ) -> list[str]:
        lost = int(unbiased) if correction is None else correction
        result = _reduced(c, "variance", c.as_(x, c.wide), dim, keepdim)
        if lost:
            count = c.as_(ir.product(c.shape(x)[axis] for axis in _axes(c, x, dim)), c.wide)
            freedom = apply(c.builder, "maximum", apply(c.builder, "subtract", count, lost), 0)
            result = c.op("multiply", result, c.op("divide", count, freedom))
        mean = [_reduced(c, "mean", x, dim, keepdim)] if with_mean else []
        return [c.as_(c.op("sqrt", result) if is_root else result), *mean]

    return rule


def _vector_norm(c: Call, x: str, ord: float, dim: _Dims, keepdim: bool) -> str:
    wide, x = replace(c, dtype=c.wide), c.as_(x, c.wide)
    if ord == 0:
        present = wide.as_(apply(c.builder, "not_equal", x, 0))
        return c.as_(_reduced(c, "sum", present, dim, keepdim))
    sizes = x if ord == 2 else c.op("abs", x)
    if op := {1: "sum", math.inf: "max", -math.inf: "min"}.get(ord):
        return c.as_(_reduced(c, op, sizes, dim, keepdim))
    return c.as_(power(wide, _reduced(c, "sum", power(wide, sizes, ord), dim, keepdim), 1 / ord))


def _topk(c: Call, x: str, k: ir.Index, dim: int, largest: bool) -> list[str]:
    return c.builder.fields(c.op("topk", x, k=fixed(k), axis=dim, largest=largest))


RULES: Mapping[str, Rule] = {
    **{name: _fold(name) for name in ("sum", "mean", "prod")},
    **dict.fromkeys(("amax", "max.default"), _fold("max")),
    **dict.fromkeys(("amin", "min.default"), _fold("min")),
    "max.dim": _extreme("max"),
    "min.dim": _extreme("min"),
    "argmax": lambda c, x, dim, keepdim: _position(c, "argmax", x, dim, keepdim),
    "argmin": lambda c, x, dim, keepdim: _position(c, "argmin", x, dim, keepdim),
    "topk": _topk,
    "any": _quantifier("any"),
    "all": _quantifier("all"),
    "var": _spread(is_root=False, with_mean=False),
    "std": _spread(is_root=True, with_mean=False),
    "var_mean": _spread(is_root=False, with_mean=True),
    "cumsum": lambda c, x, dim: c.op("cumsum", c.as_(x), axis=dim) if c.rank(x) else c.as_(x),
    "logsumexp": lambda c, x, dim, keepdim: log_sum_exp(
        c.builder, c.as_(x), _axes(c, x, dim), keepdim
    ),
    "linalg_vector_norm": _vector_norm,
}
