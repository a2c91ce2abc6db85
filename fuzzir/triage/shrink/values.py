"""Shrinkers of the values of inputs and constants, towards few and short numbers."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from fuzzir.case import Case, Input
from fuzzir_compiler import ir
from fuzzir_compiler.ir.text.literals import format_elements

_FEW = 16
_SPELLED = 512
# One that stays in a reduced case is taken to be part of the cause.
_NON_FINITE = 8


def tensors_of(case: Case) -> list[Input]:
    values = (binding.value for function in case.module.functions for binding in function.body)
    constants = [value.data for value in values if isinstance(value, ir.Constant)]
    return [*(tensor for tensors in case.inputs for tensor in tensors), *constants]


def map_tensors(case: Case, change: Callable[[Input], Input]) -> Case:
    def visit(binding: ir.Binding) -> ir.Binding:
        if not isinstance(binding.value, ir.Constant):
            return binding
        return replace(
            binding, value=ir.Constant(ir.TensorData.of(change(binding.value.data).array()))
        )

    functions = tuple(replace(f, body=tuple(map(visit, f.body))) for f in case.module.functions)
    inputs = tuple(tuple(map(change, tensors)) for tensors in case.inputs)
    return replace(case, module=replace(case.module, functions=functions), inputs=inputs)


def complexity(tensor: Input) -> int:
    """The length of its text, a little more for each number but zero, and more for NaN and inf."""
    if not isinstance(tensor, ir.TensorData) or math.prod(tensor.shape) > _SPELLED:
        return 0
    values = tensor.array()
    extra = np.count_nonzero(values) + _NON_FINITE * np.count_nonzero(~np.isfinite(values))
    return 2 * sum(map(len, format_elements(tensor))) + int(extra)


def _with_values(case: Case, old: Input, values: ir.Array) -> Case:
    with np.errstate(all="ignore"):
        new = ir.TensorData.of(values.astype(old.dtype).reshape(old.shape))
    return map_tensors(case, lambda tensor: new if tensor is old else tensor)


def _rounder(values: ir.Array) -> list[ir.Array]:
    """To whole numbers, and to a few leading digits."""
    wide = values.astype(np.float64)
    with np.errstate(all="ignore"):
        digits = [np.array([float(f"{x:.{n}e}") for x in wide.flat]) for n in (0, 1, 3)]
    return [np.rint(wide), *digits]


def simplify_tensor(case: Case) -> Iterator[Case]:
    for tensor in tensors_of(case):
        if 0 < (count := math.prod(tensor.shape)) <= _SPELLED:
            plain = [np.zeros(count), np.ones(count), np.arange(count) % 10]
            for values in plain + _rounder(tensor.array()):
                yield _with_values(case, tensor, values)


def simplify_element(case: Case) -> Iterator[Case]:
    for tensor in tensors_of(case):
        flat = tensor.array().ravel() if math.prod(tensor.shape) <= _FEW else np.empty(0)
        for position in range(flat.size):
            for value in (0, 1, *(each.item() for each in _rounder(flat[position : position + 1]))):
                changed = flat.copy()
                with np.errstate(all="ignore"):
                    changed[position] = np.array(value).astype(flat.dtype)
                yield _with_values(case, tensor, changed)


def exaggerations(case: Case) -> Iterator[Case]:
    """Not smaller: one float tensor moved or scaled by a power of ten, the mildest first."""
    floats = [
        t for t in tensors_of(case) if ir.is_float(t.dtype) and math.prod(t.shape) <= _SPELLED
    ]
    for power in (1, 2, 3, 4, 5, 6, 8, 10, 12):
        for tensor in floats:
            values, factor = tensor.array().astype(np.float64), 10.0**power
            with np.errstate(all="ignore"):
                changed = values + factor, values * factor, values / factor
            yield from (_with_values(case, tensor, each) for each in changed)
