"""Imports ONNX models. `load.py` is the way in, and `rules/` has an entry for each operator."""
