"""Faults in the verifier."""

import functools

from fuzzir_compiler.faults.fault import Fault, tvm_commit
from fuzzir_compiler.ir.verifier.graph import check_in_place

FAULTS = [
    Fault(
        "kernel-scratch-out-of-bounds",
        "verify.scratch_bounds",
        lambda kernel: (),
        "Verify",
        "nothing checks the bounds of scratch buffers before they are compacted",
        "https://github.com/apache/tvm/issues/17311",
    ),
    Fault(
        "inplace-check-crashes-on-non-tensor",
        "verify.in_place",
        functools.partial(check_in_place, describe=lambda arg: f"{arg.dtype}{list(arg.shape)}"),
        "Verify",
        "the message about a bad in-place call prints each argument's shape, even a tuple's",
        tvm_commit("591cf1ec4281872b97449fdd0da56ff255c9f383"),
    ),
    Fault(
        "kernel-call-signature-unchecked",
        "verify.kernel_call",
        lambda kernel, args, sizes: None,
        "Verify",
        "a kernel call's arguments and output are never compared with the kernel's parameters",
        tvm_commit("491a0f69aabcf812cc552df7666038414ca79a8f"),
    ),
]
