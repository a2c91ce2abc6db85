"""Deep programs shaped like models, with weights at the scales that training starts from."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from fuzzir.case import Case
from fuzzir_compiler import ir

ACTIVATIONS = "relu", "gelu", "tanh", "silu", "sigmoid", "leaky_relu", "softplus"


class _Stack(ir.FunctionBuilder):
    def __init__(self, seed: int, dtype: str, width: int) -> None:
        super().__init__()
        self.random, self.dtype, self.width = np.random.default_rng(seed), dtype, width
        self.activation = str(self.random.choice(ACTIVATIONS))
        self.inputs: list[ir.TensorData] = []

    def tensor(self, *shape: int, scale: float = 1.0, mean: float = 0.0) -> str:
        values = self.random.normal(mean, scale, shape).astype(self.dtype)
        self.inputs.append(ir.TensorData.of(values))
        return self.param("x", ir.TensorType(shape, self.dtype))

    def number(self, value: float) -> str:
        return self.emit(ir.Constant(ir.TensorData.of(np.array(value, self.dtype))))

    def dense(self, x: str, gain: float = 1.0) -> str:
        weight = self.tensor(self.width, self.width, scale=gain / math.sqrt(self.width))
        return self.op("matmul", x, weight)


def _mlp(stack: _Stack, x: str) -> str:
    bias = stack.tensor(stack.width, scale=0.1)
    return stack.op(stack.activation, stack.op("add", stack.dense(x, 1.3), bias))


def _residual(stack: _Stack, x: str) -> str:
    norm = str(stack.random.choice(["layer_norm", "rms_norm"]))
    return stack.op("add", x, stack.op(stack.activation, stack.dense(stack.op(norm, x))))


def _convolution(stack: _Stack, x: str) -> str:
    channels = stack.width // 4
    weight = stack.tensor(channels, channels, 3, 3, scale=1.3 / math.sqrt(9 * channels))
    x = stack.op("conv2d", x, weight, padding=(1, 1))
    if stack.random.random() < 0.5:
        statistics = stack.tensor(channels, scale=0.1), stack.tensor(channels, scale=0.1, mean=1)
        x = stack.op("batch_norm", x, *statistics)
    return stack.op(stack.activation, x)


def _transformer(stack: _Stack, x: str) -> str:
    normed = stack.op("layer_norm", x)
    mixed = stack.op("attention", *(stack.dense(normed) for _ in range(3)))
    x = stack.op("add", x, mixed)
    return stack.op("add", x, stack.dense(stack.op(stack.activation, stack.dense(x)), 0.5))


def _softmax(stack: _Stack, x: str) -> str:
    scores = stack.op("matmul", stack.dense(x, 0.3), stack.op("permute_dims", x, axes=(1, 0)))
    mixed = stack.op("matmul", stack.op("softmax", scores), stack.dense(x, 0.3))
    return stack.op("layer_norm", stack.op("add", x, mixed))


def _gated(stack: _Stack, x: str) -> str:
    gate = stack.op("sigmoid", stack.dense(x))
    step = stack.op("subtract", stack.op("tanh", stack.dense(x, 2)), x)
    return stack.op("add", x, stack.op("multiply", gate, step))


def _quantised(stack: _Stack, x: str) -> str:
    steps = stack.op("round", stack.op("multiply", stack.dense(x), stack.number(16)))
    return stack.op("multiply", steps, stack.number(1 / 16))


def _chaotic(stack: _Stack, x: str) -> str:
    return stack.op("sin", stack.dense(x, 6))


LAYERS: Mapping[str, Callable[[_Stack, str], str]] = {
    "mlp": _mlp,
    "residual": _residual,
    "convolution": _convolution,
    "transformer": _transformer,
    "softmax": _softmax,
    "gated": _gated,
    "quantised": _quantised,
    "chaotic": _chaotic,
}


def layer_stack(
    kind: str, layers: int, dtype: str = "float32", *, width: int = 16, seed: int = 0
) -> Case:
    """`width` is the number of features, or four times the number of channels."""
    stack = _Stack(seed, dtype, width)
    shapes = {"convolution": (1, width // 4, 5, 5), "transformer": (1, 4, 2, width)}
    x = stack.tensor(*shapes.get(kind, (4, width)))
    for _ in range(layers):
        x = LAYERS[kind](stack, x)
    return Case(ir.Module((stack.finish(x),)), (tuple(stack.inputs),))
