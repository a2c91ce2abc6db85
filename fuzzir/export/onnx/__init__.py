"""A program as an ONNX model, in onnx's text form."""
