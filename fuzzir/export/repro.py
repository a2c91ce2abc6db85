"""Writes repro.py: a program, its inputs, and the bounds that its outputs must keep."""

import io
import re
import textwrap
from collections.abc import Mapping

import numpy as np

from fuzzir.case import Case
from fuzzir.export.literals import IMPORTS, emit_array
from fuzzir_compiler import ir
from fuzzir_oracles.bounded import Bounded, leaves
from fuzzir_oracles.judge import Expectation

LARGEST_LITERAL = 512
_WIDTH = 100

HEAD = '"""Found by fuzzir. Exits with a status other than 0 for as long as the bug is there."""\n'

_BITS = '''
def bfloat16(x):
    """NumPy has no such dtype, so its bits travel as uint16."""
    return np.array(x.view("uint32") >> 16, "uint16")
'''
_FROM_BITS = """\
        if (found, dtype) == ("uint16", "bfloat16"):
            actual, found = np.array(actual.astype("uint32") << 16).view("float32"), "bfloat16"
"""

_REFUSE = """
try:
    run = build()
except {refusal} as error:
    print("refused, as it must be:", error)
    sys.exit(0)
print("expected a diagnostic, but the invalid module compiled", flush=True)
for inputs in input_sets:
    run(*inputs)
sys.exit(1)
"""

_COMPARE = """
run, failed = build(), False
copies = [[x.copy() for x in inputs] for inputs in input_sets]
for given, outputs in zip(copies, expected):
    for number, (actual, (dtype, low, high)) in enumerate(zip(run(*given), outputs, strict=True)):
        found = actual.dtype.name
{from_bits}\
        right = (found, actual.shape) == (dtype, low.shape)
        if right:
            actual = actual.astype(low.dtype)
            inside = (low <= actual) & (actual <= high)
{floats}\
            right = inside.all()
        failed |= not right
        print(f"output {{number}} is", "right" if right else "WRONG")
        print(f"actual, {{found}}{{list(actual.shape)}}:", actual)
        print(f"expected, {{dtype}}{{list(low.shape)}}:", low)
        if low.tobytes() != high.tobytes():
            print("   up to:", high)
for inputs, given in zip(input_sets, copies):
    if any(a.tobytes() != b.tobytes() for a, b in zip(inputs, given)):
        failed = True
        print("an input was overwritten")
sys.exit(int(failed))
"""
_SIGNS = """\
            if low.dtype.kind == "f":
                sign = np.signbit(actual)
                inside &= (sign == np.signbit(low)) | (sign == np.signbit(high))
"""
_NOT_FINITE = """\
            inside |= (np.isnan(actual) & np.isnan(low)) | ((low == -inf) & (high == inf))
"""


def write_reproducer(
    script: str,
    case: Case,
    expectation: Expectation,
    *,
    bfloat16_as_bits: bool = False,
    refusal: str = "Exception",
) -> Mapping[str, str | bytes]:
    """`script` defines `build()`, as `Scripted.script` does, and may raise `refusal` there."""
    files: dict[str, str | bytes] = {}
    tensors = list(leaves(expectation.results))

    def emit(array: ir.Array) -> str:
        if array.dtype == "bfloat16":
            wide = emit(array.astype("float32"))
            return f"bfloat16({wide})" if bfloat16_as_bits else f'{wide}.astype("bfloat16")'
        if array.size <= LARGEST_LITERAL:
            return emit_array(array)
        name = f"repro.{len(files)}.npy"
        np.save(buffer := io.BytesIO(), array, allow_pickle=False)
        files[name] = buffer.getvalue()
        return f'np.load(sys.path[0]+"/{name}")'

    def bounds(x: Bounded) -> str:
        dtype = "float32" if x.dtype == "bfloat16" else x.dtype
        return f'("{x.dtype}", {emit(x.lo.astype(dtype))},\n{emit(x.hi.astype(dtype))})'

    # Where the inputs leave the program undefined, only its compilation can be at fault.
    input_sets = [list(map(emit, arrays)) for arrays in expectation.inputs]
    parts = [HEAD, with_imports(script)]
    if bfloat16_as_bits and any(x.dtype == "bfloat16" for x in case.inputs[0]):
        parts.append(_BITS)
    parts.append(f"\ninput_sets = {_table(input_sets)}")
    if case.expect == "refuse":
        return {"repro.py": "\n".join([*parts, _REFUSE.format(refusal=refusal)]), **files}
    parts += [
        "# For each output: its dtype, and the least and greatest values that rounding explains.",
        f"expected = {_table([list(map(bounds, leaves(each))) for each in expectation.results])}",
    ]
    floats = any(x.is_float for x in tensors)
    compare = _COMPARE.format(
        from_bits=_FROM_BITS * (bfloat16_as_bits and any(x.dtype == "bfloat16" for x in tensors)),
        floats=(_SIGNS * expectation.contract.signed_zeros + _NOT_FINITE) * floats,
    )
    return {"repro.py": "\n".join([*parts, compare]), **files}


def with_imports(script: str) -> str:
    """After the standard library's, if the script begins with those."""
    standard = re.match(r"(?:import (?:os|sys|tempfile)\n)*", script := script.strip())
    assert standard
    lines = sorted({"import sys", *standard[0].splitlines()})
    return "\n".join([*lines, "", IMPORTS, script[standard.end() :].lstrip(), ""])


def wrapped(cell: str) -> str:
    """An item of a table, over as many lines as it needs. It must hold no text with spaces."""
    wrapper = textwrap.TextWrapper(
        _WIDTH, 8 * " ", 12 * " ", break_long_words=False, break_on_hyphens=False
    )
    return "\n".join(map(wrapper.fill, cell.split("\n")))


def _table(rows: list[list[str]]) -> str:
    lines = ["["]
    for row in rows:
        lines += ["    [", *(wrapped(f"{cell},") for cell in row), "    ],"]
    return "\n".join([*lines, "]"])
