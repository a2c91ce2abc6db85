"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import torch

aten = torch.ops.aten


class Model(torch.nn.Module):
    def __init__(self, tensors):
        super().__init__()

    def forward(self, x21, x22, x23, x24, x25):
        v26 = aten.permute.default(x22, [0, 1, 3, 2])
        v27 = aten.matmul.default(x21, v26)
        v28 = aten.full.default([], 2.8284271247461903)
        v29 = aten.div.Tensor(v27, v28)
        v30 = aten.full.default([], -3.4028234663852886e+38)
        v31 = aten.where.self(x24, v29, v30)
        v32 = aten.add.Tensor(v31, x25)
        v33 = aten.softmax.int(v32, -1)
        v36 = aten.matmul.default(v33, x23)
        v44 = aten.randperm.default(8)
        return (v36, v44)


def make_tensors(arrays):
    tensors = {}
    tensors["x21"] = torch.tensor(arrays["x21"])
    tensors["x22"] = torch.tensor(arrays["x22"])
    tensors["x23"] = torch.tensor(arrays["x23"])
    tensors["x24"] = torch.tensor(arrays["x24"])
    tensors["x25"] = torch.tensor(arrays["x25"])
    return tensors


def plain(x):
    """The name of a tensor's dtype, and its numbers."""
    x = torch.as_tensor(x).detach().to_dense()
    wide = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
    wide = wide.float() if wide.is_floating_point() and wide.itemsize < 4 else wide
    return str(x.dtype).removeprefix("torch."), wide.numpy(force=True).copy()


@torch.no_grad()
def observe(function, tensors, stage):
    outputs = function(tensors["x21"], tensors["x22"], tensors["x23"], tensors["x24"], tensors["x25"])
    results = {f"output {number}": plain(y) for number, y in enumerate(outputs)}
    results |= {f"{name} after the call": plain(tensors[name]) for name in ['x21', 'x22', 'x23', 'x24', 'x25']}
    return results


def run(arrays, stage=print):
    torch.set_num_threads(1)
    tensors = make_tensors(arrays)
    model = Model(tensors)
    stage("run")
    return observe(torch.compile(model), tensors, stage)


arrays = {
    'x21':
        np.array([[[[1.0, 1.0]], [[1.0, 1.0]]], [[[1.0, 1.0]], [[1.0, 1.0]]]], "float32"),
    'x22':
        np.array([[[[1.0, 1.0], [1.0, 1.0]], [[1.0, 1.0], [1.0, 1.0]]], [[[1.0, 1.0], [1.0, 1.0]],
            [[1.0, 1.0], [1.0, 1.0]]]], "float32"),
    'x23':
        np.array([[[[1.0], [1.0]], [[1.0], [1.0]]], [[[1.0], [1.0]], [[1.0], [1.0]]]], "float32"),
    'x24':
        np.array([[[[False]]]], "bool"),
    'x25':
        np.array([[[[1.0], [1.0]]]], "float32"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.array([[[[0.9999995], [0.9999995]], [[0.9999995], [0.9999995]]],
            [[[0.9999995], [0.9999995]], [[0.9999995], [0.9999995]]]], "float32"),
        np.array([[[[1.0000005], [1.0000005]], [[1.0000005], [1.0000005]]], [[[1.0000005],
            [1.0000005]], [[1.0000005], [1.0000005]]]], "float32")),
    'output 1':
        ('int64', np.array([-9223372036854775808, -9223372036854775808, -9223372036854775808,
            -9223372036854775808, -9223372036854775808, -9223372036854775808, -9223372036854775808,
            -9223372036854775808], "int64"),
        np.array([9223372036854775807, 9223372036854775807, 9223372036854775807,
            9223372036854775807, 9223372036854775807, 9223372036854775807, 9223372036854775807,
            9223372036854775807], "int64")),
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
