"""The rule for each ATen operator. An entry for one overload goes before that for them all."""

from collections.abc import Mapping
from typing import Any

import torch

from fuzzir.importers.torch import (
    elementwise,
    image,
    indexing,
    network,
    reduction,
    shape,
    transformer,
)
from fuzzir.importers.torch.call import Rule, understood

RULES: Mapping[str, Rule] = {
    **elementwise.RULES,
    **shape.RULES,
    **indexing.RULES,
    **reduction.RULES,
    **network.RULES,
    **transformer.RULES,
    **image.RULES,
}


def has_schema(node: Any) -> bool:
    return isinstance(node.target, torch._ops.OpOverload)


def entry_for(node: Any) -> str | None:
    """The key in `RULES`, if that rule understands all of the node's arguments."""
    if not has_schema(node) or node.target.namespace != "aten":
        return None
    overload = node.target.__name__
    key = overload if overload in RULES else overload.partition(".")[0]
    return key if key in RULES and understood(RULES[key], node) is not None else None
