"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import torch


class Model(torch.nn.Module):
    def forward(self, x0):
        v0 = torch.expm1(x0)
        return (v0,)


def to_torch(array):
    tensor = torch.from_numpy(array)
    tensor = tensor.view(torch.bfloat16) if tensor.dtype == torch.uint16 else tensor
    return tensor


def to_numpy(tensor):
    tensor = tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor
    return tensor.numpy()


def build(stage=print):
    # Called with bfloat16[2, 2].
    torch.compiler.reset()
    torch.set_num_threads(1)
    model = Model()
    compiled = torch.compile(model, fullgraph=True, options={"cpp.simdlen": 256})

    @torch.no_grad()
    def run(*inputs):
        stage("eager")
        print("eager gives", model(*(to_torch(x.copy()) for x in inputs)))
        stage("run")
        return [to_numpy(x) for x in compiled(*map(to_torch, inputs))]

    return run


def bfloat16(x):
    """NumPy has no such dtype, so its bits travel as uint16."""
    return np.array(x.view("uint32") >> 16, "uint16")


input_sets = [
    [
        bfloat16(np.array([[0.0, 0.0], [0.0, 1.5034835e-20]], "float32")),
    ],
]
# For each output: its dtype, and the least and greatest values that rounding explains.
expected = [
    [
        ("bfloat16", np.array([[0.0, 0.0], [0.0, 1.4928956e-20]], "float32"),
        np.array([[9.1835e-41, 9.1835e-41], [9.1835e-41, 1.5140714e-20]], "float32")),
    ],
]

run, failed = build(), False
for inputs, outputs in zip(input_sets, expected):
    given = [x.copy() for x in inputs]
    for number, (actual, (dtype, low, high)) in enumerate(zip(run(*given), outputs, strict=True)):
        found = actual.dtype.name
        if (found, dtype) == ("uint16", "bfloat16"):
            actual, found = np.array(actual.astype("uint32") << 16).view("float32"), "bfloat16"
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
