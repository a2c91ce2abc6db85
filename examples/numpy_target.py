"""A compiler of your own as a target. Here NumPy plays the compiler.

fuzzir conform examples.numpy_target:NumPyTarget
fuzzir run --target examples.numpy_target:NumPyTarget
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuzzir import Program, UnsupportedError

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "exp", "matmul")},
    "relu": lambda x: np.maximum(x, x.dtype.type(0)),
    "sum": lambda x, axes, keepdims: x.sum(axes, x.dtype, keepdims=keepdims),
    "reshape": lambda x, shape: x.reshape(shape),
    "permute_dims": lambda x, axes: x.transpose(axes),
}


class NumPyTarget:
    version = np.__version__

    def compile(self, program: Program) -> Callable[..., Sequence[np.ndarray]]:
        # fuzzir learns from these refusals what to generate.
        for step in program.steps:
            if step.operator not in OPERATORS or step.dtype not in ("float32", "int32"):
                raise UnsupportedError(f"no {step.operator} on {step.dtype}")

        def run(*inputs: np.ndarray) -> Sequence[np.ndarray]:
            values = {**program.constants, **dict(zip(program.inputs, inputs, strict=True))}
            for step in program.steps:
                operands = [values[tensor] for tensor in step.operands]
                values[step.result] = OPERATORS[step.operator](*operands, **step.attributes)
            return [values[tensor] for tensor in program.outputs]

        return run
