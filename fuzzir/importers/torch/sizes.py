"""torch's symbolic sizes, which are SymPy expressions, as the IR's."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from fuzzir.errors import UnsupportedError
from fuzzir.importers.builder import ModelBuilder
from fuzzir.importers.model import ModelInput
from fuzzir_compiler import ir
from fuzzir_compiler.ir.ranges import same_size, size_max, size_min

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
OTHER_SIZES = "it was not exported for these sizes"
_FOLDS: Mapping[str, Callable[[ir.Index, ir.Index], ir.Index]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    "Min": size_min,
    "Max": size_max,
}
# torch traces as if no size were 0 or 1, and yet lets a program run on them.
_UNCHECKED_MINIMUM = 2


def is_open(size: Any) -> bool:
    return isinstance(size, SYMBOLIC) and bool(size.node.expr.free_symbols)


def size_names(tensors: Iterable[Any], original: Iterable[Any]) -> dict[Any, str]:
    """A name for each expression in the inputs' shapes, and for each symbol within those.

    Only the `original` tensors, of a program that was never saved, know the user's `Dim`s.
    """
    expressions, names = [], {}
    for tensor, traced in zip(tensors, original, strict=True):
        for size, first in zip(tensor.shape, traced.shape, strict=True):
            if is_open(size):
                expressions.append(size.node.expr)
                if size.node.expr.is_Symbol and (name := _dim_name(first)):
                    names[size.node.expr] = name
    spare = (name for n in itertools.count() if (name := f"s{n}") not in names.values())
    for expression in expressions:
        for symbol in sorted(expression.free_symbols - names.keys(), key=str):
            names[symbol] = next(spare)
    return names | {each: _spelled(each, names) for each in expressions}


def _spelled(expression: Any, names: Mapping[Any, str]) -> str:
    return str(expression.xreplace({s: type(s)(names[s]) for s in expression.free_symbols}))


def _dim_name(size: Any) -> str:
    shapes = size.node.shape_env
    sources = shapes.var_to_sources.get(size.node.expr, ())
    names = (shapes.source_name_to_debug_name.get(source.name, "") for source in sources)
    return next((name for name in names if name.isidentifier()), "")


class Sizes:
    """For one translation. `values` are the sizes at which the case will run."""

    def __init__(
        self, builder: ModelBuilder, names: Mapping[Any, str], values: Mapping[str, int]
    ) -> None:
        self._values = _symbol_values(names, values)
        self._known: dict[Any, ir.Index] = {}
        self._variables: dict[str, int] = {}
        for expression, name in names.items():
            if name not in builder.sizes:
                self._known[expression] = self._values[expression]
                continue
            self._known[expression] = size = builder.sizes[name]
            if (variable := ir.as_variable(size)) and not expression.is_Symbol:
                raise UnsupportedError(f"the size {name} is derived from another")
            if variable:
                self._variables[variable] = values[name]

    def number(self, number: Any) -> Any:
        """The value of a `SymInt`, a `SymFloat` or a `SymBool`."""
        expression = number.node.expr
        if isinstance(number, torch.SymInt):
            with contextlib.suppress(UnsupportedError):
                return self._index(expression)
        if self._variables and expression.free_symbols:
            raise UnsupportedError("arithmetic on sizes that is not on whole numbers")
        return number.node.pytype(expression.xreplace(self._values))

    def _index(self, expression: Any) -> ir.Index:
        if expression.is_Integer:
            return int(expression)
        if expression in self._known:
            return self._known[expression]
        if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
            return ir.product([self._index(expression.base)] * int(expression.exp))
        if fold := _FOLDS.get(type(expression).__name__):
            return functools.reduce(fold, map(self._index, expression.args))
        raise UnsupportedError(f"the size {expression}")

    def agree(self, ours: ir.Index, theirs: Any) -> bool:
        """torch knows more of a size's range, so it may have n - 2 where we have max(n - 2, 0).

        If the two agree at the case's sizes, ours stands for theirs from here on.
        """
        if not is_open(theirs):
            return same_size(ours, int(theirs)) or self.value(ours) == int(theirs)
        self._known.setdefault(theirs.node.expr, ours)
        return bool(theirs.node.expr.xreplace(self._values) == self.value(ours))

    def value(self, size: ir.Index) -> ir.Index:
        """At the sizes at which the case will run."""
        return ir.substitute(size, self._variables)

    def check_ranges(self, ranges: Mapping[Any, Any], names: Mapping[Any, str]) -> None:
        for expression in (each for each in names if each in ranges):
            value, allowed = int(expression.xreplace(self._values)), ranges[expression]
            start = f"the size {names[expression]} is {value}, and was exported as"
            if value > allowed.upper:
                raise UnsupportedError(f"{start} at most {allowed.upper}")
            if allowed.lower > max(value, _UNCHECKED_MINIMUM):
                raise UnsupportedError(f"{start} at least {allowed.lower}")

    def check_conditions(self, conditions: Iterable[Any], names: Mapping[Any, str]) -> None:
        """Those on values are passed over, as are those that only keep a size from 0 and 1."""
        for each in conditions:
            is_settled = each.free_symbols <= self._values.keys()
            if is_settled and not _only_excludes_0_or_1(each) and not each.xreplace(self._values):
                raise UnsupportedError(f"{OTHER_SIZES}: it needs {_spelled(each, names)}")


def _only_excludes_0_or_1(condition: Any) -> bool:
    if not condition.is_Relational:
        return False
    relation = condition.canonical
    return (relation.rel_op, relation.rhs) in [("!=", 0), ("!=", 1)] or (
        relation.lhs.is_Symbol and (relation.rel_op, relation.rhs) in [(">=", 2), (">", 1)]
    )


def sizes_given(inputs: Iterable[ModelInput], given: Mapping[str, ir.Array]) -> dict[str, int]:
    return {
        size: actual
        for each in inputs
        if each.name in given
        for size, actual in zip(each.shape, given[each.name].shape, strict=True)
        if isinstance(size, str)
    }


def _symbol_values(names: Mapping[Any, str], values: Mapping[str, int]) -> dict[Any, int]:
    found = {each: values[name] for each, name in names.items() if name in values}
    symbols = {each: value for each, value in found.items() if each.is_Symbol}
    for expression, value in found.items():
        if len(unknown := expression.free_symbols - symbols.keys()) == 1:
            # A derived Dim is linear in its root.
            (root,) = unknown
            start, next_ = (int(expression.xreplace(symbols | {root: n})) for n in (0, 1))
            symbols[root] = (value - start) // max(next_ - start, 1)
        if (wanted := expression.xreplace(symbols)) != value:
            raise UnsupportedError(f"the size {names[expression]} is {value}, and must be {wanted}")
    return symbols
