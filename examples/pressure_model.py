"""Writes model.onnx, a small network over air pressures in pascals, and batch.npz for it."""

import numpy as np
import onnx

GRAPH = """
<ir_version: 10, opset_import: ["" : 21]>
forecast (float[batch, 4, 32] pressure) => (float[batch, 3] outlook) {
    normal = InstanceNormalization(pressure, scale, shift)
    first = Conv <pads = [1, 1]> (normal, filters1)
    active = Relu(first)
    pooled = MaxPool <kernel_shape = [2], strides = [2]> (active)
    second = Conv(pooled, filters2)
    mean = GlobalAveragePool(second)
    flat = Flatten(mean)
    scores = MatMul(flat, head)
    outlook = Softmax(scores)
}
"""
SHAPES = {"scale": 4, "shift": 4, "filters1": (8, 4, 3), "filters2": (8, 8, 3), "head": (8, 3)}

random = np.random.default_rng(0)
model = onnx.parser.parse_model(GRAPH)
for name, shape in SHAPES.items():
    weight = random.uniform(-1, 1, shape).astype("float32")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
onnx.save(model, "model.onnx")
np.savez("batch.npz", pressure=101_325 + random.integers(-9, 10, (2, 4, 32)).astype("float32"))
