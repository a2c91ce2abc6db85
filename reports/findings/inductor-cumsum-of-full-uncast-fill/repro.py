"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import torch

aten = torch.ops.aten


class Model(torch.nn.Module):
    def __init__(self, tensors):
        super().__init__()

    def forward(self):
        v32 = aten.full.default([5, 8], 0.5, dtype=torch.bool)
        v33 = aten.cumsum.default(v32, -1)
        v35 = aten.to.dtype(v33, torch.float32)
        return (v35,)


def make_tensors(arrays):
    tensors = {}
    return tensors


def plain(x):
    """The name of a tensor's dtype, and its numbers."""
    x = torch.as_tensor(x).detach().to_dense()
    wide = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
    wide = wide.float() if wide.is_floating_point() and wide.itemsize < 4 else wide
    return str(x.dtype).removeprefix("torch."), wide.numpy(force=True).copy()


@torch.no_grad()
def observe(function, tensors, stage):
    outputs = function()
    results = {f"output {number}": plain(y) for number, y in enumerate(outputs)}
    results |= {f"{name} after the call": plain(tensors[name]) for name in []}
    return results


def run(arrays, stage=print):
    torch.set_num_threads(1)
    tensors = make_tensors(arrays)
    model = Model(tensors)
    stage("run")
    return observe(torch.compile(model), tensors, stage)


arrays = {
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.array([[0.9999995, 1.999999, 2.9999986, 3.999998, 4.9999976, 5.999997,
            6.9999967, 7.999996], [0.9999995, 1.999999, 2.9999986, 3.999998, 4.9999976, 5.999997,
            6.9999967, 7.999996], [0.9999995, 1.999999, 2.9999986, 3.999998, 4.9999976, 5.999997,
            6.9999967, 7.999996], [0.9999995, 1.999999, 2.9999986, 3.999998, 4.9999976, 5.999997,
            6.9999967, 7.999996], [0.9999995, 1.999999, 2.9999986, 3.999998, 4.9999976, 5.999997,
            6.9999967, 7.999996]], "float32"),
        np.array([[1.0000005, 2.000001, 3.0000014, 4.000002, 5.0000024, 6.000003, 7.0000033,
            8.000004], [1.0000005, 2.000001, 3.0000014, 4.000002, 5.0000024, 6.000003, 7.0000033,
            8.000004], [1.0000005, 2.000001, 3.0000014, 4.000002, 5.0000024, 6.000003, 7.0000033,
            8.000004], [1.0000005, 2.000001, 3.0000014, 4.000002, 5.0000024, 6.000003, 7.0000033,
            8.000004], [1.0000005, 2.000001, 3.0000014, 4.000002, 5.0000024, 6.000003, 7.0000033,
            8.000004]], "float32")),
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
