"""Faults in RewriteDataflowReshape."""

from fuzzir_compiler import ir
from fuzzir_compiler.faults.fault import Fault
from fuzzir_compiler.ir.symbolic import divide_exactly
from fuzzir_compiler.kernel.cancel_divisions import cancel_divisions
from fuzzir_compiler.kernel.definitions import Definition

_SOURCE = "https://github.com/apache/tvm/pull/14669"


def _only_argument(kernel: ir.Kernel, call: ir.CallTIR, load: ir.Load) -> str:
    if len(call.args) != 1:
        raise AssertionError(f"a reshape has 1 argument, but this call has {len(call.args)}")
    return call.args[0]


def _first_argument(kernel: ir.Kernel, call: ir.CallTIR, load: ir.Load) -> str:
    return call.args[0]


def _keeps_order_by_inverse_map(copy: Definition, read: ir.Index) -> bool:
    offset = ir.Namer(ir.variables(read, *copy.buffer.shape)).fresh("offset")
    count = stride = ir.product(copy.buffer.shape)
    point = {}
    for axis, extent in copy.loops:
        if (inner := divide_exactly(stride, extent)) is None:
            raise ZeroDivisionError(f"the inverse index map divides by {extent}")
        point[axis], stride = ir.var(offset) // inner % extent, inner
    gap = ir.substitute(read, point) - ir.var(offset)
    return cancel_divisions(gap, ir.Ranges(((offset, count),))) == 0


FAULTS = [
    Fault(
        "reshape-detect-zero-extent",
        "reshape.keeps_order",
        _keeps_order_by_inverse_map,
        "RewriteDataflowReshape",
        "a reshape is detected by an inverse index map, which divides by extents that may be 0",
        "https://github.com/apache/tvm/issues/17745",
    ),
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
