"""The elementwise operators. A kernel's scalar operations are those of the same names."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from fuzzir_oracles.bounded import Bounded
from fuzzir_oracles.numerics import arithmetic, functions

_Rule = Callable[..., Bounded]

# No contract bears on these.
_EXACT: Mapping[str, _Rule] = {
    "negative": arithmetic.negative,
    "abs": arithmetic.absolute,
    "square": arithmetic.square,
    "relu": lambda x: arithmetic.maximum(x, Bounded.exactly(0, x.dtype)),
    "floor": partial(arithmetic.by_corners, np.floor),
    "ceil": partial(arithmetic.by_corners, np.ceil),
    "round": partial(arithmetic.by_corners, np.rint),
    "isnan": partial(arithmetic.classify, np.isnan),
    "add": arithmetic.add,
    "subtract": arithmetic.subtract,
    "multiply": arithmetic.multiply,
    "divide": arithmetic.divide,
    "maximum": arithmetic.maximum,
    "minimum": arithmetic.minimum,
    "floor_divide": arithmetic.floor_divide,
    "floor_mod": arithmetic.floor_mod,
    "equal": arithmetic.equal,
    "not_equal": arithmetic.not_equal,
    "less": arithmetic.less,
    "less_equal": arithmetic.less_equal,
    "greater": lambda x, y: arithmetic.less(y, x),
    "greater_equal": lambda x, y: arithmetic.less_equal(y, x),
    "logical_not": arithmetic.logical_not,
    "logical_and": arithmetic.minimum,
    "logical_or": arithmetic.maximum,
    "logical_xor": arithmetic.not_equal,
    "where": arithmetic.select,
    "cast": arithmetic.cast,
}


def _without_contract(rule: _Rule) -> _Rule:
    return lambda contract, *operands, **attributes: rule(*operands, **attributes)


RULES: Mapping[str, _Rule] = {
    **{name: _without_contract(rule) for name, rule in _EXACT.items()},
    "exp": functions.exp,
    "log": partial(functions.monotone, np.log),
    "sqrt": functions.sqrt,
    "rsqrt": functions.rsqrt,
    "tanh": partial(functions.monotone, np.tanh),
    "sigmoid": functions.sigmoid,
    "sin": partial(functions.wave, np.sin),
    "cos": partial(functions.wave, np.cos),
}
