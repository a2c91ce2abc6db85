"""ONNX Runtime on the CPU, given models in ONNX's own text syntax."""
