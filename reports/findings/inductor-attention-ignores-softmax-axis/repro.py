"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import torch

aten = torch.ops.aten


class Model(torch.nn.Module):
    def __init__(self, tensors):
        super().__init__()

    def forward(self, x45, x46, x47):
        v49 = aten.transpose.int(x46, -2, -1)
        v50 = aten.matmul.default(x45, v49)
        v51 = aten.div.Tensor(v50, 0.3)
        v53 = aten.softmax.int(v51, -3)
        v55 = aten.matmul.default(v53, x47)
        return (v55,)


def make_tensors(arrays):
    tensors = {}
    tensors["x45"] = torch.tensor(arrays["x45"])
    tensors["x46"] = torch.tensor(arrays["x46"])
    tensors["x47"] = torch.tensor(arrays["x47"])
    return tensors


def plain(x):
    """The name of a tensor's dtype, and its numbers."""
    x = torch.as_tensor(x).detach().to_dense()
    wide = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
    wide = wide.float() if wide.is_floating_point() and wide.itemsize < 4 else wide
    return str(x.dtype).removeprefix("torch."), wide.numpy(force=True).copy()


@torch.no_grad()
def observe(function, tensors, stage):
    outputs = function(tensors["x45"], tensors["x46"], tensors["x47"])
    results = {f"output {number}": plain(y) for number, y in enumerate(outputs)}
    results |= {f"{name} after the call": plain(tensors[name]) for name in ['x45', 'x46', 'x47']}
    return results


def run(arrays, stage=print):
    torch.set_num_threads(1)
    tensors = make_tensors(arrays)
    model = Model(tensors)
    stage("run")
    return observe(torch.compile(model), tensors, stage)


arrays = {
    'x45':
        np.array([[[[1.0, 1.0]], [[1.0, 1.0]]], [[[1.0, 1.0]], [[1.0, 1.0]]]], "float32"),
    'x46':
        np.array([[[[1.0, 2.0], [3.0, 4.0]], [[5.0, 6.0], [7.0, 1.0]]], [[[2.0, 3.0], [4.0, 5.0]],
            [[6.0, 7.0], [1.0, 2.0]]]], "float32"),
    'x47':
        np.array([[[[1.0, 1.0], [1.0, 1.0]], [[1.0, 1.0], [1.0, 1.0]]], [[[1.0, 1.0], [1.0, 1.0]],
            [[1.0, 1.0], [1.0, 1.0]]]], "float32"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.array([[[[0.034442216, 0.03444222]], [[1.9655311, 1.9655311]]],
            [[[0.99998903, 0.99998903]], [[0.9999871, 0.9999871]]]], "float32"),
        np.array([[[[0.03444796, 0.034447975]], [[1.9655782, 1.9655782]]], [[[1.000011, 1.000011]],
            [[1.0000129, 1.0000129]]]], "float32")),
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
