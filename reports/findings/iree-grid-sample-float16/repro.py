"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""

import sys
import tempfile

import numpy as np
from numpy import inf, nan

import iree.compiler
import iree.runtime
from iree.compiler.tools.import_onnx import __main__ as import_onnx
import onnx

MODEL = """
<
   ir_version: 10,
   opset_import: ["" : 21]
>
main (float16[1,1,1,1] x0, float16[1,1,1,2] x1) => (float16[1,1,1,1] v2) {
   v2 = GridSample (x0, x1)
}
"""


def load_model(arrays):
    model = onnx.parser.parse_model(MODEL)
    return model


def load_inputs(arrays):
    return {'x0': arrays['x0'].copy(), 'x1': arrays['x1'].copy()}


def plain(value):
    value = np.asarray(value)
    return value.dtype.name, value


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


def store_as_bytes(graph):
    # As exporters do. The parser of ONNX's text uses other fields, which IREE reads in part.
    attributes = [each for node in graph.node for each in node.attribute]
    for x in [*graph.initializer, *(each.t for each in attributes if each.HasField("t"))]:
        x.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(x), x.name))
    for each in attributes:
        if each.HasField("g"):
            store_as_bytes(each.g)


def run(arrays, stage=print):
    model = load_model(arrays)
    model.graph.name = "main"
    store_as_bytes(model.graph)
    stage("iree-import-onnx")
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, f"{folder}/model.onnx")
        arguments = [f"{folder}/model.onnx", "-o", f"{folder}/model.mlir"]
        import_onnx.main(import_onnx.parse_arguments(arguments))
        with open(f"{folder}/model.mlir") as file:
            mlir = file.read()
    types = [y.type.tensor_type.elem_type for y in model.graph.output]
    dtypes = [onnx.helper.tensor_dtype_to_np_dtype(each).name for each in types]
    outputs = call(mlir, load_inputs(arrays).values(), dtypes, stage)
    return {f"output {number}": plain(y) for number, y in enumerate(outputs)}


arrays = {
    'x0':
        np.array([[[[1.0]]]], "float16"),
    'x1':
        np.array([[[[1.0, 1.0]]]], "float16"),
}
# For each result: its dtype, and the least and greatest values that rounding explains.
expected = {
    'output 0':
        ('float16', np.array([[[[0.23962402]]]], "float32"),
        np.array([[[[0.26049805]]]], "float32")),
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
