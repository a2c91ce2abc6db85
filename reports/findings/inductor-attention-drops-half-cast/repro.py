"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import torch

aten = torch.ops.aten


class Model(torch.nn.Module):
    def __init__(self, tensors):
        super().__init__()

    def forward(self, x24, x25, x26):
        v27 = aten.permute.default(x24, [0, 2, 1, 3])
        v28 = aten.permute.default(x25, [0, 2, 1, 3])
        v29 = aten.permute.default(x26, [0, 2, 1, 3])
        v30 = aten.transpose.int(v28, -2, -1)
        v31 = aten.matmul.default(v27, v30)
        v32 = aten.div.Tensor(v31, 8.0)
        v34 = aten.softmax.int(v32, -1)
        v35 = aten.to.dtype(v34, torch.float16)
        v36 = aten.to.dtype(v29, torch.float16)
        v37 = aten.matmul.default(v35, v36)
        return (v37,)


def make_tensors(arrays):
    tensors = {}
    tensors["x24"] = torch.tensor(arrays["x24"])
    tensors["x25"] = torch.tensor(arrays["x25"])
    tensors["x26"] = torch.tensor(arrays["x26"])
    return tensors


def plain(x):
    """The name of a tensor's dtype, and its numbers."""
    x = torch.as_tensor(x).detach().to_dense()
    wide = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
    wide = wide.float() if wide.is_floating_point() and wide.itemsize < 4 else wide
    return str(x.dtype).removeprefix("torch."), wide.numpy(force=True).copy()


@torch.no_grad()
def observe(function, tensors, stage):
    outputs = function(tensors["x24"], tensors["x25"], tensors["x26"])
    results = {f"output {number}": plain(y) for number, y in enumerate(outputs)}
    results |= {f"{name} after the call": plain(tensors[name]) for name in ['x24', 'x25', 'x26']}
    return results


def run(arrays, stage=print):
    torch.set_num_threads(1)
    tensors = make_tensors(arrays)
    model = Model(tensors)
    stage("run")
    return observe(torch.compile(model), tensors, stage)


arrays = {
    'x24':
        np.array([[[[1.0, 1.0], [1.0, 1.0]]]], "float32"),
    'x25':
        np.array([[[[1.0, 1.0]], [[1.0, 1.0]]], [[[1.0, 1.0]], [[1.0, 1.0]]]], "float32"),
    'x26':
        np.array([[[[1.0, 1.0], [1.0, 1.0]], [[1.0, 1.0], [1.0, 1.0]]]], "float32"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float16', np.array([[[[0.99902344, 0.99902344]], [[0.99902344, 0.99902344]]],
            [[[0.99902344, 0.99902344]], [[0.99902344, 0.99902344]]]], "float32"),
        np.array([[[[1.0019531, 1.0019531]], [[1.0019531, 1.0019531]]], [[[1.0019531, 1.0019531]],
            [[1.0019531, 1.0019531]]]], "float32")),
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
