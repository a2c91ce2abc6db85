"""Faults in RewriteDataflowReshape."""

from fuzzir_compiler import ir
from fuzzir_compiler.faults.fault import Fault

_SOURCE = "https://github.com/apache/tvm/pull/14669"


def _only_argument(kernel: ir.Kernel, call: ir.CallTIR, load: ir.Load) -> str:
    if len(call.args) != 1:
        raise AssertionError(f"a reshape has 1 argument, but this call has {len(call.args)}")
    return call.args[0]


def _first_argument(kernel: ir.Kernel, call: ir.CallTIR, load: ir.Load) -> str:
    return call.args[0]


FAULTS = [
    Fault(
        "reshape-rewrite-assumes-one-arg",
        "reshape.source",
        _only_argument,
        "RewriteDataflowReshape",
        "the rewrite asserts that a kernel which reshapes has one input",
        _SOURCE,
    ),
    Fault(
        "reshape-rewrite-takes-first-arg",
        "reshape.source",
        _first_argument,
        "RewriteDataflowReshape",
        "the rewrite views the kernel's first input, whichever one it reads",
        _SOURCE,
    ),
]
