"""Faults in the verifier."""

from fuzzir_compiler.faults.fault import Fault

FAULTS = [
    Fault(
        "kernel-scratch-out-of-bounds",
        "verify.scratch_bounds",
        lambda kernel: (),
        "Verify",
        "nothing checks the bounds of scratch buffers before they are compacted",
        "https://github.com/apache/tvm/issues/17311",
    ),
]
