"""Faults in Gradient."""

from fuzzir_compiler.faults.fault import Fault, tvm_commit

FAULTS = [
    Fault(
        "tanh-grad-misplaced-factor",
        "derivative.tanh",
        lambda g, y, x: (g - y * y,),
        "Gradient",
        "the incoming gradient multiplies only the 1 of 1 - tanh(x)^2",
        tvm_commit("3d13809864540bd03cba7bd02fa4edafd264cab7"),
    ),
]
