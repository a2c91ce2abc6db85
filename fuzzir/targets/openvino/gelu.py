"""The GELU fusions take constants that are only near to GELU's, on purpose.

A maintainer adds a "threshold for M_SQRT2 const comparison to enable gelu fusion for fp16 IRs" in
https://github.com/openvinotoolkit/openvino/pull/17042, and gelu_fusion.cpp has the thresholds.
"""

import math
from dataclasses import replace

import numpy as np

from fuzzir.case import Case
from fuzzir.case.original import is_float, tensor_of
from fuzzir_compiler import ir

# By the function at the heart of the formula, each constant with its threshold.
_THRESHOLDS = {
    "tanh": {0.044715: 0.001, math.sqrt(2 / math.pi): 0.01},
    "erf": {math.sqrt(2): 0.001, math.sqrt(0.5): 0.001},
}


def with_exact_constants(case: Case) -> Case | None:
    """As the fusions read it. None if it has no constant that they would take for another."""
    names = {name.lower() for name in case.operators()} & _THRESHOLDS.keys()
    thresholds = {exact: most for name in names for exact, most in _THRESHOLDS[name].items()}
    if not thresholds or (case.original and case.original.format != "onnx"):
        return None
    snapper = _Snapper(thresholds)
    if case.original:
        from fuzzir.case.original.onnx_edits import with_constants

        case = case.with_original(with_constants(case.original, snapper.data))
    else:
        case = replace(case, module=snapper.module(case.module))
    return case if snapper.has_changed else None


class _Snapper:
    """Puts each exact constant in the place of the single numbers that are near to it."""

    def __init__(self, thresholds: dict[float, float]) -> None:
        self._thresholds, self.has_changed = thresholds, False

    def module(self, module: ir.Module) -> ir.Module:
        def snapped(binding: ir.Binding) -> ir.Binding:
            if not isinstance(binding.value, ir.Constant):
                return binding
            return replace(binding, value=ir.Constant(self.data(binding.value.data)))

        functions = (replace(x, body=tuple(map(snapped, x.body))) for x in module.functions)
        return replace(module, functions=tuple(functions))

    def data(self, data: ir.TensorData) -> ir.TensorData:
        if not is_float(data.dtype) or math.prod(data.shape) != 1:
            return data
        array = data.array()
        for exact, most in self._thresholds.items():
            if abs(float(array.item()) - exact) <= most:
                snapped = tensor_of(np.full_like(array, exact))
                self.has_changed |= snapped != data
                return snapped
        return data
