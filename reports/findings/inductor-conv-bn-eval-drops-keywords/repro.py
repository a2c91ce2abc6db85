"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import torch
import torch.nn.functional as F


class Model(torch.nn.Module):
    def forward(self, x0, x1, x2, x3):
        v0 = F.conv2d(x0, x3, stride=[1, 1], padding=[1, 1])
        v1 = F.batch_norm(v0, x1, x2, eps=1e-05)
        return (v1,)


def to_torch(array):
    return torch.from_numpy(array)


def to_numpy(tensor):
    return tensor.numpy()


def build(stage=print):
    # Called with float32[1, 1, 1, 1], float32[1], float32[1], float32[1, 1, 1, 1].
    torch.compiler.reset()
    torch.set_num_threads(1)
    model = Model()
    compiled = torch.compile(model, fullgraph=True, options={"efficient_conv_bn_eval_fx_passes": True})

    @torch.no_grad()
    def run(*inputs):
        stage("eager")
        print("eager gives", model(*(to_torch(x.copy()) for x in inputs)))
        stage("run")
        return [to_numpy(x) for x in compiled(*map(to_torch, inputs))]

    return run


input_sets = [
    [
        np.array([[[[0.0]]]], "float32"),
        np.array([0.0], "float32"),
        np.array([0.0], "float32"),
        np.array([[[[0.0]]]], "float32"),
    ],
]
# For each output: its dtype, and the least and greatest values that rounding explains.
expected = [
    [
        ("float32", np.array([[[[-2.217e-42, -2.217e-42, -2.217e-42], [-2.217e-42, -2.217e-42,
            -2.217e-42], [-2.217e-42, -2.217e-42, -2.217e-42]]]], "float32"),
        np.array([[[[1.331e-42, 1.331e-42, 1.331e-42], [1.331e-42, 1.331e-42, 1.331e-42],
            [1.331e-42, 1.331e-42, 1.331e-42]]]], "float32")),
    ],
]

run, failed = build(), False
for inputs, outputs in zip(input_sets, expected):
    given = [x.copy() for x in inputs]
    for number, (actual, (dtype, low, high)) in enumerate(zip(run(*given), outputs, strict=True)):
        found = actual.dtype.name
        right = (found, actual.shape) == (dtype, low.shape)
        if right:
            actual = actual.astype(low.dtype)
            inside = (low <= actual) & (actual <= high)
            if low.dtype.kind == "f":
                sign = np.signbit(actual)
                inside &= (sign == np.signbit(low)) | (sign == np.signbit(high))
            inside |= (np.isnan(actual) & np.isnan(low)) | ((low == -inf) & (high == inf))
            right = inside.all()
        failed |= not right
        print(f"output {number} is", "right" if right else "WRONG")
        print(f"actual, {found}{list(actual.shape)}:", actual)
        print(f"expected, {dtype}{list(low.shape)}:", low)
        if low.tobytes() != high.tobytes():
            print("   up to:", high)
    if any(a.tobytes() != b.tobytes() for a, b in zip(inputs, given)):
        failed = True
        print("an input was overwritten")
sys.exit(int(failed))
