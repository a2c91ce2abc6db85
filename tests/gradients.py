"""Turns a module into one that gives its gradients, and asks torch for the same."""

from dataclasses import replace

import numpy as np
import torch

import torch_eager
from fuzzir.case import splitmix
from fuzzir_compiler import ir
from fuzzir_compiler.legalize import LOWERED
from single_calls import single_call

_TESTS = {*ir.COMPARISONS, "isnan", "isinf", "isfinite", "argmax", "argmin"}
DIFFERENTIABLE = [
    name
    for name, each in ir.OPERATORS.items()
    if "float64" in each.dtypes and each.operands and name in LOWERED - _TESTS
]


def gradient_case(name, dtype, seed):
    """The forward function, a module for its gradients, and that module's inputs."""
    module, inputs = single_call(name, dtype, seed, empty_axes=False)
    forward = replace(module.main, name="forward", private=True)
    result = forward.types()[forward.result]
    if isinstance(result, ir.TupleType):
        last = ir.Binding(
            "last", result.fields[-1], ir.GetItem((forward.result,), len(result.fields) - 1)
        )
        forward, result = replace(forward, body=(*forward.body, last), result="last"), last.type
    if result.dtype not in ("float32", "float64"):
        return gradient_case(name, dtype, seed + 1000)
    builder = ir.FunctionBuilder(callees=ir.Module((forward,)))
    args = [builder.param("p", type_) for type_ in (*forward.param_types, result)]
    main = builder.finish(builder.emit(ir.Call("forward", tuple(args), gradient=True)))
    weights = splitmix.fractions(seed, ir.product(result.shape)) * 4 - 1
    return (
        forward,
        ir.Module((forward, main)),
        [*inputs, np.asarray(weights.astype(result.dtype).reshape(result.shape))],
    )


def autograd(forward, *arrays):
    *inputs, seed = map(torch_eager.to_torch, arrays)
    floats = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    result = torch_eager.evaluate(forward, *inputs)
    found = torch.autograd.grad(result, floats, seed, materialize_grads=True)
    return torch_eager.to_numpy(found)
