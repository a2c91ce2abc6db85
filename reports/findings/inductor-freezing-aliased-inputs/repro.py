"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import torch._inductor.config
import torch
import torch.ao.quantization.fx._decomposed

aten = torch.ops.aten
ops = torch.ops


def strided(values, strides, offset, memory):
    """Those values, as a view of `memory`."""
    memory = memory if memory.dtype == values.dtype else memory.view(values.dtype)
    memory[torch.arange(len(memory)).as_strided(values.shape, strides, offset)] = values
    return memory.as_strided(values.shape, strides, offset)


class Model(torch.nn.Module):
    def __init__(self, tensors):
        super().__init__()
        self.register_buffer("b23", tensors["b23"])
        self.register_buffer("b24", tensors["b24"])
        self.register_buffer("b25", tensors["b25"])

    def forward(self, x0, x9):
        v2 = aten.sin_.default(x0)
        v11 = aten.tensor_split.sections(x9, 3, -2)
        v13 = v11[1]
        v26 = ops.quantized_decomposed.dequantize_per_channel.default(self.b23, self.b24, self.b25, 0, -127, 127, torch.int8)
        return (v13, v26)


def make_tensors(arrays):
    tensors = {}
    memory9 = torch.tensor(arrays["x0"])
    tensors["x0"] = memory9
    tensors["x9"] = strided(torch.tensor(arrays["x9"]), (1, 1), 30, memory9.view(-1))
    tensors["b23"] = torch.tensor(arrays["b23"])
    tensors["b24"] = torch.tensor(arrays["b24"])
    tensors["b25"] = torch.tensor(arrays["b25"])
    return tensors


def plain(x):
    """The name of a tensor's dtype, and its numbers."""
    x = torch.as_tensor(x).detach().to_dense()
    wide = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
    wide = wide.float() if wide.is_floating_point() and wide.itemsize < 4 else wide
    return str(x.dtype).removeprefix("torch."), wide.numpy(force=True).copy()


@torch.no_grad()
def observe(function, tensors, stage):
    outputs = function(tensors["x0"], tensors["x9"])
    results = {f"output {number}": plain(y) for number, y in enumerate(outputs)}
    results |= {f"{name} after the call": plain(tensors[name]) for name in ['x0', 'x9', 'b23', 'b24', 'b25']}
    return results


@torch._inductor.config.patch(freezing=True)
def run(arrays, stage=print):
    torch.set_num_threads(1)
    tensors = make_tensors(arrays)
    model = Model(tensors)
    stage("run")
    return observe(torch.compile(model, dynamic=True), tensors, stage)


arrays = {
    'x0':
        np.array([[[[[0.061, -0.496, 0.954, -0.402]], [[1.092, 0.138, 0.637, 0.566]]], [[[-1.026,
            -0.057, 1.128, -0.458]], [[-0.058, 1.456, -0.223, 0.416]]], [[[-1.617, -0.832, 1.066,
            0.994]], [[1.307, -0.243, 0.369, 0.24]]], [[[-0.344, 0.092, -0.218, 0.448]], [[0.676,
            -0.914, -0.59, 0.087]]]]], "float32"),
    'x9':
        np.array([[-0.122]], "float32"),
    'b23':
        np.array([[-26]], "int8"),
    'b24':
        np.array([0.168], "float32"),
    'b25':
        np.array([0], "int64"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.zeros((0, 1), "float32"),
        np.zeros((0, 1), "float32")),
    'output 1':
        ('float32', np.array([[-4.3680162]], "float32"),
        np.array([[-4.3679824]], "float32")),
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
