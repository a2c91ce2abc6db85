"""The shapes that torch's operators give at sizes other than those of the export.

The shapes in a program assume that no size is 0 or 1. At a size of 1, `squeeze` drops an axis that
they keep, and `x[:2]` is shorter than they say.
"""

import contextlib
from collections.abc import Mapping
from typing import Any

import torch
from torch._subclasses import FakeTensorMode

from fuzzir.importers.torch.decompose import needed


def shapes_at(program: Any, inputs: Mapping[Any, tuple[int, ...]]) -> dict[Any, tuple[int, ...]]:
    """By node, for those that give one tensor. `inputs` has the shapes of the user's tensors."""
    values = {}
    # It may stop early: a `view` can need the example's strides, which mean nothing to the case.
    with FakeTensorMode(), contextlib.suppress(RuntimeError, ValueError, IndexError):
        for node in program.graph.find_nodes(op="placeholder"):
            values[node] = traced = node.meta.get("val")
            if isinstance(traced, torch.Tensor):
                shape = inputs.get(node, traced.shape)
                values[node] = torch.empty(shape, dtype=traced.dtype, device=traced.device)
        for node in needed(program):
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = node.target(*args, **kwargs)
    return {node: tuple(x.shape) for node, x in values.items() if isinstance(x, torch.Tensor)}
