"""Faults in the passes that remove what is unused."""

from fuzzir_compiler.faults.fault import Fault, tvm_commit

FAULTS = [
    Fault(
        "dce-removes-shape-binding",
        "unused.sizes_to_pass",
        lambda function, kept: function.size_params,
        "RemoveUnusedParameters",
        "an unread value, here a parameter and not a match_cast, goes with the sizes that it binds",
        tvm_commit("5dcc25a15ca9fef4ba6417c91243d60575c8e9f3"),
    ),
]
