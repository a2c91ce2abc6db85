"""Writes the script that shows a finding with NumPy and the mini compiler alone."""

import io
from collections.abc import Sequence

import numpy as np

from fuzzir.case import Case
from fuzzir.case_writer import quoted
from fuzzir_compiler import ir
from fuzzir_oracles.bounded import leaves
from fuzzir_oracles.judge import Expectation

_LARGEST_LITERAL = 512

_HEAD = '''"""Exits with a status other than 0 for as long as the bug is there."""

import sys

import numpy as np
from numpy import inf, nan

import fuzzir_compiler as compiler
'''

_REFUSE = """
try:
    executable = compiler.compile_module(module, **settings)
except compiler.DiagnosticError as error:
    print("refused, as it must be:", error)
    sys.exit(0)
print("expected a diagnostic, but the invalid module compiled", flush=True)
for inputs in input_sets:
    executable(*inputs, memory=compiler.GuardedMemory())
sys.exit(1)
"""

_COMPARE = """

def flatten(result):
    return [x for part in result for x in flatten(part)] if isinstance(result, tuple) else [result]


def is_right(actual, dtype, low, high):
    if (actual.dtype, actual.shape) != (dtype, low.shape):
        return False
    inside = (low <= actual) & (actual <= high)
    if low.dtype.kind == "f":
        sign = np.signbit(actual)
        inside &= (sign == np.signbit(low)) | (sign == np.signbit(high))
        inside |= (np.isnan(actual) & np.isnan(low)) | ((low == -inf) & (high == inf))
    return inside.all()


executable = compiler.compile_module(module, **settings)
wrong = False
for inputs, outputs in zip(input_sets, bounds):
    memory = compiler.GuardedMemory()
    placed = [memory.place(x, "input") for x in inputs]
    results = flatten(executable(*placed, memory=memory))
    for number, (actual, (dtype, low, high)) in enumerate(zip(results, outputs, strict=True)):
        if not is_right(actual, dtype, low, high):
            wrong = True
            print(f"output {number} is", actual, "expected from", low, "to", high, sep="\\n")
    if any(a.tobytes() != b.tobytes() for a, b in zip(inputs, placed)):
        wrong = True
        print("an input was overwritten")
sys.exit(1 if wrong else 0)
"""


def write_reproducer(
    case: Case, passes: Sequence[str], faults: Sequence[str], expectation: Expectation
) -> dict[str, str | bytes]:
    files: dict[str, str | bytes] = {}

    def spell(array: ir.Array) -> str:
        if array.size <= _LARGEST_LITERAL:
            return f'np.array({array.ravel().tolist()}, "{array.dtype}").reshape({array.shape})'
        name = f"repro.{len(files)}.npy"
        np.save(buffer := io.BytesIO(), array, allow_pickle=False)
        files[name] = buffer.getvalue()
        return f'np.load(f"{{sys.path[0]}}/{name}").view("{array.dtype}")'

    lines = [_HEAD + "from fuzzir_compiler.faults import rules_with\n" * bool(faults)]
    lines += [f"module = compiler.parse_module({quoted(chr(10) + ir.format_module(case.module))})"]
    lines += ["settings = dict(", f"    passes={list(passes)!r},"]
    lines += [f"    options=compiler.Options(**{dict(case.options)!r}),"]
    steps = ", ".join(f"compiler.{step!r}" for step in case.schedule)
    lines += [f"    schedule=[{steps}],"] * bool(steps)
    lines += [f"    rules=rules_with({list(faults)!r}),  # Seeded faults."] * bool(faults)
    lines += [")", "input_sets = ["]
    for arrays in expectation.inputs:
        lines += ["    [", *(f"        {spell(array)}," for array in arrays), "    ],"]
    lines += ["]"]
    if case.expect == "refuse":
        return {"repro.py": "\n".join([*lines, _REFUSE]), **files}
    lines += [
        "# For each output: its dtype, and the least and the greatest right values.",
        "bounds = [",
    ]
    for result in expectation.results:
        lines += ["    ["]
        lines += [f'        ("{t.dtype}", {spell(t.lo)}, {spell(t.hi)}),' for t in leaves(result)]
        lines += ["    ],"]
    return {"repro.py": "\n".join([*lines, "]", _COMPARE]), **files}
