"""What an attribute means when it is left out, kept apart from the IR's table so as to check it."""

from collections.abc import Mapping

from fuzzir_compiler import ir

_SHARED: Mapping[str, ir.AttrValue] = {
    "algorithm": "direct",
    "alpha": 0.01,
    "count_padding": False,
    "diagonal": 0,
    "epsilon": 1e-5,
    "groups": 1,
    "keepdims": False,
    "method": "nearest",
    "mode": "constant",
    "scale": None,
    "start": 0,
    "step": 1,
    "value": 0,
}


def _defaults(operator: ir.Operator) -> Mapping[str, ir.AttrValue]:
    rank = 2 if operator.name.endswith("2d") else 1
    known = {
        **_SHARED,
        "axis": 0 if operator.family == "shape" else -1,
        "axes": (-1,) if operator.family == "network" else None,
        "strides": (1,) * rank,
        "dilation": (1,) * rank,
        "padding": (0,) * rank,
    }
    optional = (key for key, attr in operator.attrs.items() if not attr.required)
    return {key: known[key] for key in optional if key in known}


# By operator. An attribute that is not here must be given.
DEFAULTS = {name: _defaults(operator) for name, operator in ir.OPERATORS.items()}
