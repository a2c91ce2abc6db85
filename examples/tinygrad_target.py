"""tinygrad as a target, through its reader of ONNX. It needs `pip install tinygrad`, and clang.

fuzzir conform examples.tinygrad_target:Tinygrad
fuzzir run --target examples.tinygrad_target:Tinygrad --time 5m
"""

import importlib.metadata
import os

os.environ.setdefault("DEV", "CPU")
# Or it keeps every kernel that it has compiled on disk.
os.environ.setdefault("CACHELEVEL", "0")

from tinygrad import Context, Tensor
from tinygrad.nn.onnx import OnnxRunner

from fuzzir import UnsupportedError
from fuzzir_oracles import Contract


class Tinygrad:
    version = importlib.metadata.version("tinygrad")
    input_format = "onnx"
    compile_options = {"noopt": [0, 1]}  # noqa: RUF012
    # From what `conform` prints: the lines that seem to be by design.
    contract = Contract(
        function_ulps=32.0,
        signed_zeros=False,
        approximated=frozenset({"asin", "atan", "cos", "erf", "sin", "tan", "tanh"}),
        division_ulps=1.0,
        fused_multiply_add=True,
        wrapping=False,
    )

    def supports(self, operator, dtype):
        return dtype in ("float32", "int32", "uint8", "bool")

    def compile(self, model, noopt):
        runner = OnnxRunner(Tensor(model.SerializeToString(), device="PYTHON"))

        def run(*inputs):
            # It is lazy, and compiles when it is asked for a result.
            with Context(NOOPT=noopt):
                try:
                    outputs = runner(dict(zip(runner.graph_inputs, inputs, strict=True)))
                except (NotImplementedError, AssertionError) as error:
                    if isinstance(error, NotImplementedError) or "not supported" in str(error):
                        raise UnsupportedError(str(error)) from None
                    raise
                return [tensor.numpy() for tensor in outputs.values()]

        return run
