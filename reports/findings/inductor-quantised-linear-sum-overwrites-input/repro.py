"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import torch._inductor.config
import torch
import torch.ao.quantization.fx._decomposed

aten = torch.ops.aten
ops = torch.ops


class Model(torch.nn.Module):
    def __init__(self, tensors):
        super().__init__()
        self.register_buffer("b29", tensors["b29"])
        self.register_buffer("b30", tensors["b30"])
        self.register_buffer("b31", tensors["b31"])
        self.register_parameter("w33", tensors["w33"])

    def forward(self, x35, v27):
        v28 = ops.quantized_decomposed.dequantize_per_tensor.default(v27, 0.3, 0, 0, 255, torch.uint8)
        v32 = ops.quantized_decomposed.dequantize_per_channel.default(self.b30, self.b31, self.b29, 0, -128, 127, torch.int8)
        v34 = aten.linear.default(v28, v32, self.w33)
        v36 = aten.add.Tensor(v34, x35)
        return (v36,)


def make_tensors(arrays):
    tensors = {}
    tensors["b29"] = torch.tensor(arrays["b29"])
    tensors["b30"] = torch.tensor(arrays["b30"])
    tensors["b31"] = torch.tensor(arrays["b31"])
    tensors["w33"] = torch.nn.Parameter(torch.tensor(arrays["w33"]), requires_grad=False)
    tensors["x35"] = torch.tensor(arrays["x35"])
    tensors["v27"] = torch.tensor(arrays["v27"])
    return tensors


def plain(x):
    """The name of a tensor's dtype, and its numbers."""
    x = torch.as_tensor(x).detach().to_dense()
    wide = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
    wide = wide.float() if wide.is_floating_point() and wide.itemsize < 4 else wide
    return str(x.dtype).removeprefix("torch."), wide.numpy(force=True).copy()


@torch.no_grad()
def observe(function, tensors, stage):
    outputs = function(tensors["x35"], tensors["v27"])
    results = {f"output {number}": plain(y) for number, y in enumerate(outputs)}
    results |= {f"{name} after the call": plain(tensors[name]) for name in ['b29', 'b30', 'b31', 'w33', 'x35', 'v27']}
    return results


@torch._inductor.config.patch(freezing=True)
def run(arrays, stage=print):
    torch.set_num_threads(1)
    tensors = make_tensors(arrays)
    model = Model(tensors)
    stage("run")
    return observe(torch.compile(model), tensors, stage)


arrays = {
    'b29':
        np.array([0, 0], "int64"),
    'b30':
        np.array([[1, 1], [1, 1]], "int8"),
    'b31':
        np.array([1.0, 1.0], "float32"),
    'w33':
        np.array([-0.303], "float32"),
    'x35':
        np.array([[[1.0, 1.0]], [[1.0, 1.0]]], "float32"),
    'v27':
        np.array([[[1, 1]], [[1, 1]]], "uint8"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.array([[[1.296996, 1.2969956]], [[1.2969968, 1.2969971]]], "float32"),
        np.array([[[1.2970041, 1.2970037]], [[1.2970036, 1.297004]]], "float32")),
    'x35 after the call':
        ('float32', np.array([[[1.0, 1.0]], [[1.0, 1.0]]], "float32"),
        np.array([[[1.0, 1.0]], [[1.0, 1.0]]], "float32")),
}

results, failed = run(arrays), False
for label, (dtype, low, high) in expected.items():
    if label not in results and not (label.startswith("output ") and label[7:].isdigit()):
        continue  # This compiler gives only the outputs.
    found, actual = results.get(label, ("missing", low))
    right = (found, actual.shape) == (dtype, low.shape)
    if right:
        actual = actual.astype(low.dtype)
        inside = (low <= actual) & (actual <= high)
        inside |= (np.isnan(actual) & np.isnan(low)) | ((low == -inf) & (high == inf))
        right = inside.all()
    failed |= not right
    print(label, "is", "right" if right else "WRONG")
    print(f"actual, {found}{list(actual.shape)}:", actual)
    print(f"expected, {dtype}{list(low.shape)}:", low)
    if low.tobytes() != high.tobytes():
        print("   up to:", high)
sys.exit(int(failed))
