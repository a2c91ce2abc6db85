"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import torch

aten = torch.ops.aten


class Model(torch.nn.Module):
    def __init__(self, tensors):
        super().__init__()

    def forward(self, x8, x9, x10, v7):
        n11 = x10.item()
        v12 = aten.index_add.default(v7, -4, x9, x8, alpha=n11)
        return (v12,)


def make_tensors(arrays):
    tensors = {}
    tensors["x8"] = torch.tensor(arrays["x8"])
    tensors["x9"] = torch.tensor(arrays["x9"])
    tensors["x10"] = torch.tensor(arrays["x10"])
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
    outputs = function(tensors["x8"], tensors["x9"], tensors["x10"], tensors["v7"])
    results = {f"output {number}": plain(y) for number, y in enumerate(outputs)}
    results |= {f"{name} after the call": plain(tensors[name]) for name in ['x8', 'x9', 'x10', 'v7']}
    return results


def run(arrays, stage=print):
    torch.set_num_threads(1)
    tensors = make_tensors(arrays)
    model = Model(tensors)
    stage("run")
    return observe(torch.compile(model, fullgraph=True), tensors, stage)


arrays = {
    'x8':
        np.array([[[[1.0]]], [[[1.0]]], [[[1.0]]], [[[1.0]]]], "float32"),
    'x9':
        np.array([1, 1, 1, 1], "int64"),
    'x10':
        np.array(1, "int64"),
    'v7':
        np.array([[[[1.0]]], [[[1.0]]]], "float32"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.array([[[[0.9999995]]], [[[4.9999976]]]], "float32"),
        np.array([[[[1.0000005]]], [[[5.0000024]]]], "float32")),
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
