"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

# The converter starts telemetry as it is imported, and is not needed.
sys.modules["openvino.tools.ovc"] = None
import openvino as ov
from openvino.frontend import FrontEndManager
from openvino.frontend.pytorch.fx_decoder import TorchFXPythonDecoder
import torch

aten = torch.ops.aten


class Model(torch.nn.Module):
    def __init__(self, tensors):
        super().__init__()
        self.register_buffer("b0", tensors["b0"])

    def forward(self):
        v7 = aten._upsample_bilinear2d_aa.vec(self.b0, [2, 2], True, None)
        return (v7,)


def make_tensors(arrays):
    tensors = {}
    tensors["b0"] = torch.tensor(arrays["b0"])
    return tensors


def plain(x):
    """The name of a tensor's dtype, and its numbers."""
    x = torch.as_tensor(x).detach().to_dense()
    wide = torch.view_as_real(x.resolve_conj()) if x.is_complex() else x
    wide = wide.float() if wide.is_floating_point() and wide.itemsize < 4 else wide
    return str(x.dtype).removeprefix("torch."), wide.numpy(force=True).copy()


def prepare(core, model, stage):
    config = {
        "EXECUTION_MODE_HINT": "ACCURACY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": 1,
        "ENABLE_CPU_PINNING": False,
    }
    stage("compile_model")
    compiled = core.compile_model(model, "CPU", config)
    request = compiled.create_infer_request()

    def infer(inputs):
        stage("run")
        request.infer(inputs)
        return [request.get_output_tensor(n) for n in range(len(compiled.outputs))]

    return infer


def tensor(x):
    x = x.detach().contiguous()
    if x.dtype == torch.bfloat16:
        return ov.Tensor(x.view(torch.uint16).numpy(), x.shape, ov.Type.bf16)
    return ov.Tensor(x.numpy())


def array(y):
    x = torch.tensor(y.data)
    return x.view(torch.bfloat16) if y.element_type == ov.Type.bf16 else x


def run(arrays, stage=print):
    stage("torch.export")
    tensors = make_tensors(arrays)
    inputs = tuple(tensors[name] for name in [])
    program = torch.export.export(Model(tensors), inputs, dynamic_shapes=None)
    stage("PyTorch front end")
    decoder = TorchFXPythonDecoder.from_exported_program(program)
    front_end = FrontEndManager().load_by_framework("pytorch")
    loaded = front_end.load(decoder)
    model = front_end.convert(loaded)
    # The front end leaves out the inputs that nothing reads.
    inputs = [tensor(tensors[x.friendly_name]) for x in model.get_parameters()]
    outputs = prepare(ov.Core(), model, stage)(inputs)
    return {f"output {number}": plain(array(y)) for number, y in enumerate(outputs)}


arrays = {
    'b0':
        np.array([[[[1.0, 1.0, 3.0]]]], "float32"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float32', np.array([[[[1.2857075, 2.4999917], [1.2857093, 2.4999893]]]], "float32"),
        np.array([[[[1.2857237, 2.5000076], [1.28572, 2.5000105]]]], "float32")),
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
