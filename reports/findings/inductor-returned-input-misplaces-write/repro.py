"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import torch

aten = torch.ops.aten


class Model(torch.nn.Module):
    def __init__(self, tensors):
        super().__init__()

    def forward(self, x0, x14, x15, v5):
        v9 = aten.relu6_.default(x0)
        v16 = aten.index_put_.default(v5, [None, x14], x15, True)
        return (v9,)


def make_tensors(arrays):
    tensors = {}
    tensors["x0"] = torch.tensor(arrays["x0"])
    tensors["x14"] = torch.tensor(arrays["x14"])
    tensors["x15"] = torch.tensor(arrays["x15"]).requires_grad_()
    tensors["v5"] = torch.tensor(arrays["v5"])
    return tensors


def plain(x):
    """The name of a tensor's dtype, and its numbers."""
    x = torch.as_tensor(x).detach().to_dense()
    wide = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
    wide = wide.float() if wide.is_floating_point() and wide.itemsize < 4 else wide
    return str(x.dtype).removeprefix("torch."), wide.numpy(force=True).copy()


@torch.enable_grad()
def observe(function, tensors, stage):
    outputs = function(tensors["x0"], tensors["x14"], tensors["x15"], tensors["v5"])
    results = {f"output {number}": plain(y) for number, y in enumerate(outputs)}
    results |= {f"{name} after the call": plain(tensors[name]) for name in ['x0', 'x14', 'x15', 'v5']}
    stage("backward")
    outputs = [y for y in outputs if torch.is_tensor(y) and y.requires_grad]
    seeds = [(torch.arange(y.numel()).view(y.shape) * 7 % 11 - 3.5) / 4 for y in outputs]
    torch.autograd.backward(outputs, [seed.to(y.dtype) for seed, y in zip(seeds, outputs)])
    for name, key in {'x15': 'x15'}.items():
        x = tensors[key]
        gradient = torch.zeros_like(x) if x.grad is None else x.grad.to_dense()
        results[f"the gradient of {name}"] = plain(gradient)
    return results


def run(arrays, stage=print):
    torch.set_num_threads(1)
    tensors = make_tensors(arrays)
    model = Model(tensors)
    stage("run")
    return observe(torch.compile(model), tensors, stage)


arrays = {
    'x0':
        np.array([[[1.0]]], "float32"),
    'x14':
        np.array([0], "int64"),
    'x15':
        np.array(1.0, "float32"),
    'v5':
        np.array([[[1.0]]], "float32"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.array([[[0.9999995]]], "float32"),
        np.array([[[1.0000005]]], "float32")),
    'v5 after the call':
        ('float32', np.array([[[1.999999]]], "float32"),
        np.array([[[2.000001]]], "float32")),
    'the gradient of x15':
        ('float32', np.array(-1e-45, "float32"),
        np.array(1e-45, "float32")),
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
