"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import torch


class Model(torch.nn.Module):
    def forward(self, x0, x1, x2, x3, x4):
        v0 = x1.permute((0, 1, 3, 2))
        v1 = x0 @ v0
        v2 = v1 / x4
        v3 = v2 + x3
        v4 = torch.softmax(v3, -1)
        v5 = v4 @ x2
        return (v5,)


def to_torch(array):
    return torch.from_numpy(array)


def to_numpy(tensor):
    return tensor.numpy()


def build(stage=print):
    # Called with float32[1, 2], float32[1, 1, 2, 2], float32[1, 2, 1], float32[2, 1], float32[].
    torch.compiler.reset()
    torch.set_num_threads(1)
    model = Model()
    compiled = torch.compile(model, fullgraph=True)

    @torch.no_grad()
    def run(*inputs):
        stage("eager")
        print("eager gives", model(*(to_torch(x.copy()) for x in inputs)))
        stage("run")
        return [to_numpy(x) for x in compiled(*map(to_torch, inputs))]

    return run


input_sets = [
    [
        np.array([[0.0, 0.0]], "float32"),
        np.array([[[[0.0, 0.0], [0.0, 0.0]]]], "float32"),
        np.array([[[0.0], [0.0]]], "float32"),
        np.array([[0.0], [0.0]], "float32"),
        np.array(0.0, "float32"),
    ],
]
# For each output: its dtype, and the least and greatest values that rounding explains.
expected = [
    [
        ("float32", np.array([[[[nan], [nan]]]], "float32"),
        np.array([[[[nan], [nan]]]], "float32")),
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
