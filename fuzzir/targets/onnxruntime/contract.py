"""The freedoms that ONNX Runtime takes on purpose, or that the ONNX specification leaves it."""

from fuzzir_oracles.contract import Contract

CONTRACT = Contract()
