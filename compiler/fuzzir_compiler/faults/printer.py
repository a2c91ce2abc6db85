"""Faults in the printer."""

import json

from fuzzir_compiler import ir
from fuzzir_compiler.faults.fault import Fault, tvm_commit


def _floats_as_a_library_spells_them(literal: ir.Literal) -> str:
    return json.dumps(literal.value) if ir.is_float(literal.dtype) else literal.spelling


FAULTS = [
    Fault(
        "print-non-finite-literal",
        "print.literal",
        _floats_as_a_library_spells_them,
        "RoundTrip",
        "a kernel's infinities and NaN print as bare words that the parser does not know",
        tvm_commit("58ee935a53893bfd47b9cd7ea4738ecec8d7181e"),
    ),
]
