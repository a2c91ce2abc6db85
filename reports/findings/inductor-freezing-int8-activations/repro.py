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
        self.register_buffer("b15", tensors["b15"])
        self.register_buffer("b16", tensors["b16"])
        self.register_buffer("b17", tensors["b17"])
        self.register_parameter("w19", tensors["w19"])

    def forward(self, v13):
        v14 = ops.quantized_decomposed.dequantize_per_tensor.default(v13, 0.011, 0, -128, 127, torch.int8)
        v18 = ops.quantized_decomposed.dequantize_per_channel.default(self.b16, self.b17, self.b15, 0, -128, 127, torch.int8)
        v20 = aten.conv2d.default(v14, v18, self.w19, [1, 1], [0, 0], [1, 1], 1)
        return (v20,)


def make_tensors(arrays):
    tensors = {}
    tensors["b15"] = torch.tensor(arrays["b15"])
    tensors["b16"] = torch.tensor(arrays["b16"])
    tensors["b17"] = torch.tensor(arrays["b17"])
    tensors["w19"] = torch.nn.Parameter(torch.tensor(arrays["w19"]), requires_grad=False)
    tensors["v13"] = torch.tensor(arrays["v13"])
    return tensors


def plain(x):
    """The name of a tensor's dtype, and its numbers."""
    x = torch.as_tensor(x).detach().to_dense()
    wide = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
    wide = wide.float() if wide.is_floating_point() and wide.itemsize < 4 else wide
    return str(x.dtype).removeprefix("torch."), wide.numpy(force=True).copy()


@torch.no_grad()
def observe(function, tensors, stage):
    outputs = function(tensors["v13"])
    results = {f"output {number}": plain(y) for number, y in enumerate(outputs)}
    results |= {f"{name} after the call": plain(tensors[name]) for name in ['b15', 'b16', 'b17', 'w19', 'v13']}
    return results


@torch._inductor.config.patch(freezing=True)
def run(arrays, stage=print):
    torch.set_num_threads(1)
    tensors = make_tensors(arrays)
    model = Model(tensors)
    stage("run")
    return observe(torch.compile(model), tensors, stage)


arrays = {
    'b15':
        np.array([0], "int64"),
    'b16':
        np.array([[[[-15]]]], "int8"),
    'b17':
        np.array([0.162], "float32"),
    'w19':
        np.array([-0.489], "float32"),
    'v13':
        np.array([[[[1]]]], "int8"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.array([[[[-0.5157312]]]], "float32"),
        np.array([[[[-0.51572883]]]], "float32")),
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
