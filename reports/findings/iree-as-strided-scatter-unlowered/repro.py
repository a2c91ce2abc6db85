"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import iree.compiler
import iree.runtime
import ml_dtypes
from torch_mlir import fx
from torch_mlir.extras.fx_decomp_util import get_decomposition_table
import torch

aten = torch.ops.aten


class Model(torch.nn.Module):
    def __init__(self, tensors):
        super().__init__()

    def forward(self, x23, x24):
        v25 = aten.as_strided_scatter.default(x23, x24, [3, 3], [1, 3], 432)
        return (v25,)


def make_tensors(arrays):
    tensors = {}
    tensors["x23"] = torch.tensor(arrays["x23"])
    tensors["x24"] = torch.tensor(arrays["x24"])
    return tensors


def plain(x):
    """The name of a tensor's dtype, and its numbers."""
    x = torch.as_tensor(x).detach().to_dense()
    wide = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
    wide = wide.float() if wide.is_floating_point() and wide.itemsize < 4 else wide
    return str(x.dtype).removeprefix("torch."), wide.numpy(force=True).copy()


FLAGS = ['--iree-llvmcpu-target-cpu=generic', '--iree-input-demote-f64-to-f32=false', '--mlir-disable-threading']


def call(mlir, inputs, dtypes, stage):
    """IREE's integers have no sign, so the results take theirs from `dtypes`."""
    stage("iree-compile")
    vmfb = iree.compiler.compile_str(mlir, target_backends=["llvm-cpu"], extra_args=FLAGS)
    module = iree.runtime.load_vm_flatbuffer(vmfb, driver="local-sync")
    stage("run")
    outputs = module.main(*inputs)
    outputs = outputs if isinstance(outputs, tuple | list) else [] if outputs is None else [outputs]
    outputs = [np.array(y.to_host() if hasattr(y, "to_host") else y) for y in outputs]
    return [y.view(d) if d == f"u{y.dtype}" else y for y, d in zip(outputs, dtypes, strict=True)]


def run(arrays, stage=print):
    stage("torch.export")
    tensors = make_tensors(arrays)
    inputs = [tensors[name] for name in ['x23', 'x24']]
    program = torch.export.export(Model(tensors), tuple(inputs), dynamic_shapes=None)
    program = program.run_decompositions(get_decomposition_table())
    stage("torch-mlir")
    mlir = str(fx.export_and_import(program, output_type="torch", decomposition_table={}))
    # What the program writes to comes back among its outputs.
    labels, count = [], 0
    for spec in program.graph_signature.output_specs:
        is_output = spec.kind.name == "USER_OUTPUT"
        labels.append(f"output {count}" if is_output else f"{spec.target} after the call")
        count += is_output
    results = program.graph.output_node().args[0]
    values = [torch.as_tensor(0) if not hasattr(y, "meta") else y.meta["val"] for y in results]
    dtypes = [str(getattr(y, "dtype", "")).removeprefix("torch.") for y in values]
    inputs = [np.array(arrays[name], str(tensors[name].dtype)[6:]) for name in ['x23', 'x24']]
    outputs = call(mlir, inputs, dtypes, stage)
    return {label: numbers(y) for label, y in zip(labels, outputs)}


def numbers(y):
    if y.dtype.kind == "c":
        return y.dtype.name, np.stack([y.real, y.imag], -1)
    return y.dtype.name, y.astype("float32") if y.dtype == ml_dtypes.bfloat16 else y


arrays = {
    'x23':
        np.load(sys.path[0]+"/repro.0.npy"),
    'x24':
        np.array([[1, 1, 1], [1, 1, 1], [1, 1, 1]], "int64"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('int64', np.load(sys.path[0]+"/repro.1.npy"),
        np.load(sys.path[0]+"/repro.2.npy")),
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
