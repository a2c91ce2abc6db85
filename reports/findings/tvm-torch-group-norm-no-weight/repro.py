"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import tvm
from tvm import relax
from tvm.relax.frontend.torch import from_exported_program
import torch

aten = torch.ops.aten


class Model(torch.nn.Module):
    def __init__(self, tensors):
        super().__init__()
        self.register_parameter("w1", tensors["w1"])

    def forward(self, x0):
        v2 = aten.group_norm.default(x0, 2, None, self.w1, 1e-05)
        return (v2,)


def make_tensors(arrays):
    tensors = {}
    tensors["x0"] = torch.tensor(arrays["x0"])
    tensors["w1"] = torch.nn.Parameter(torch.tensor(arrays["w1"]), requires_grad=False)
    return tensors


def plain(x):
    """The name of a tensor's dtype, and its numbers."""
    x = torch.as_tensor(x).detach().to_dense()
    wide = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
    wide = wide.float() if wide.is_floating_point() and wide.itemsize < 4 else wide
    return str(x.dtype).removeprefix("torch."), wide.numpy(force=True).copy()


def flat(value):
    """A shape, such as ONNX's Shape gives, is no tensor to TVM."""
    if isinstance(value, tvm.runtime.Tensor):
        return [torch.from_dlpack(value)]
    if isinstance(value, int | float):
        return [value]
    if type(value).__name__.startswith("Shape"):
        return [np.array(list(value), "int64")]
    return [leaf for part in value for leaf in flat(part)]


def run(arrays, stage=print):
    def dense(x):
        # TVM asks for the strides of NumPy, which differ from torch's beside an empty axis.
        strides = [int(np.prod(x.shape[axis + 1 :])) for axis in range(x.dim())]
        return x.clone(memory_format=torch.contiguous_format).as_strided(x.shape, strides)

    stage("torch.export")
    tensors = make_tensors(arrays)
    inputs = [tensors[name] for name in ['x0']]
    program = torch.export.export(Model(tensors), tuple(inputs), dynamic_shapes=None)
    stage("from_exported_program")
    mod = from_exported_program(program)
    inputs = [tvm.runtime.from_dlpack(dense(x)) for x in inputs]
    target = tvm.target.Target("llvm")
    stage("compile")
    ex = tvm.compile(mod, target)
    main = relax.VirtualMachine(ex, tvm.cpu())["main"]
    stage("run")
    outputs = flat(main(*inputs))
    return {f"output {number}": plain(y) for number, y in enumerate(outputs)}


arrays = {
    'x0':
        np.array([[1.0, 1.0]], "float32"),
    'w1':
        np.array([1.0, 1.0], "float32"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.array([[0.9999214, 0.9999219]], "float32"),
        np.array([[1.0000792, 1.0000786]], "float32")),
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
