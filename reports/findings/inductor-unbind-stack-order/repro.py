"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import torch


class Model(torch.nn.Module):
    def __init__(self, tensors):
        super().__init__()

    def forward(self, x35):
        v36 = torch.unbind(x35, dim=1)
        v37 = v36[0]
        v38 = v36[1]
        v39 = v36[2]
        v40 = v36[3]
        v41 = v36[4]
        v42 = v36[5]
        v43 = v36[6]
        v44 = v36[7]
        v45 = v36[8]
        v46 = v36[9]
        v47 = v36[10]
        v48 = torch.stack([v37, v38, v39, v40, v41, v44, v43, v42, v45, v46, v47], dim=1)
        return (v48,)


def make_tensors(arrays):
    tensors = {}
    tensors["x35"] = torch.tensor(arrays["x35"])
    return tensors


def plain(x):
    """The name of a tensor's dtype, and its numbers."""
    x = torch.as_tensor(x).detach().to_dense()
    wide = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
    wide = wide.float() if wide.is_floating_point() and wide.itemsize < 4 else wide
    return str(x.dtype).removeprefix("torch."), wide.numpy(force=True).copy()


@torch.no_grad()
def observe(function, tensors, stage):
    outputs = function(tensors["x35"])
    results = {f"output {number}": plain(y) for number, y in enumerate(outputs)}
    results |= {f"{name} after the call": plain(tensors[name]) for name in ['x35']}
    return results


def run(arrays, stage=print):
    torch.set_num_threads(1)
    tensors = make_tensors(arrays)
    model = Model(tensors)
    stage("run")
    return observe(torch.compile(model, options={"pre_grad_fusion_options": {"normalization_pass": {}, "unbind_stack_to_slices_pass": {}}}), tensors, stage)


arrays = {
    'x35':
        np.array([[[1.0], [2.0], [3.0], [4.0], [5.0], [6.0], [7.0], [1.0], [2.0], [3.0], [4.0]]],
            "float32"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.array([[[0.9999995], [1.999999], [2.9999986], [3.999998], [4.9999976],
            [0.9999995], [6.9999967], [5.999997], [1.999999], [2.9999986], [3.999998]]], "float32"),
        np.array([[[1.0000005], [2.000001], [3.0000014], [4.000002], [5.0000024], [1.0000005],
            [7.0000033], [6.000003], [2.000001], [3.0000014], [4.000002]]], "float32")),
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
