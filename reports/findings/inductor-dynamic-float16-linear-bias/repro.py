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
        self.register_parameter("w19", tensors["w19"])
        self.register_parameter("w25", tensors["w25"])

    def forward(self, v7):
        v20 = ops.quantized_decomposed.convert_element_type.no_fuse(self.w19, torch.float16)
        v21 = ops.quantized_decomposed.convert_element_type.no_fuse(v20, torch.float32)
        v23 = aten.linear.default(v7, v21, self.w25)
        return (v23,)


def make_tensors(arrays):
    tensors = {}
    tensors["w19"] = torch.nn.Parameter(torch.tensor(arrays["w19"]), requires_grad=False)
    tensors["w25"] = torch.nn.Parameter(torch.tensor(arrays["w25"]), requires_grad=False)
    tensors["v7"] = torch.tensor(arrays["v7"])
    return tensors


def plain(x):
    """The name of a tensor's dtype, and its numbers."""
    x = torch.as_tensor(x).detach().to_dense()
    wide = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
    wide = wide.float() if wide.is_floating_point() and wide.itemsize < 4 else wide
    return str(x.dtype).removeprefix("torch."), wide.numpy(force=True).copy()


@torch.no_grad()
def observe(function, tensors, stage):
    outputs = function(tensors["v7"])
    results = {f"output {number}": plain(y) for number, y in enumerate(outputs)}
    results |= {f"{name} after the call": plain(tensors[name]) for name in ['w19', 'w25', 'v7']}
    return results


@torch._inductor.config.patch(freezing=True)
def run(arrays, stage=print):
    torch.set_num_threads(1)
    tensors = make_tensors(arrays)
    model = Model(tensors)
    stage("run")
    return observe(torch.compile(model), tensors, stage)


arrays = {
    'w19':
        np.array([[-0.229]], "float32"),
    'w25':
        np.array(0.285, "float32"),
    'v7':
        np.array([[1.0], [1.0]], "float32"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.array([[0.051887196], [0.051887363]], "float32"),
        np.array([[0.062058244], [0.06205844]], "float32")),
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
