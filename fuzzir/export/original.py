"""What the scripts for a user's own program share: their arrays, their results, and repro.py.

Such a script defines `run(arrays, stage=print)`. It compiles the program, calls it on the named
arrays, and gives a dtype's name and the values for each result, by label.
"""

from collections.abc import Mapping

import numpy as np

from fuzzir.case.original import Original
from fuzzir.case.writer import npy_of
from fuzzir.export.literals import emit_array
from fuzzir.export.onnx.original import SERIALISED
from fuzzir.export.repro import HEAD, LARGEST_LITERAL, with_imports, wrapped
from fuzzir_compiler import ir
from fuzzir_oracles.observed import Baselines
from fuzzir_oracles.outcome import Observation

_REFUSE = """
try:
    results = run(arrays)
except Exception as error:
    print("refused, as it must be:", error)
    sys.exit(0)
print("expected an error, as in torch eager, but it gives", results)
sys.exit(1)
"""
_COMPARE = """
results, failed = run(arrays), False
for label, (dtype, low, high) in expected.items():
    if label not in results and not (label.startswith("output ") and label[7:].isdigit()):
        continue  # This compiler gives only the outputs.
    found, actual = results.get(label, ("missing", low))
    right = (found, actual.shape) == (dtype, low.shape)
    if right:
        actual = actual.astype(low.dtype)
        inside = (low <= actual) & (actual <= high)
        inside |= (np.isnan(actual) & np.isnan(low)) | ((low == -inf) & (high == inf))
        right = inside.all()
    failed |= not right
    print(label, "is", "right" if right else "WRONG")
    print(f"actual, {found}{list(actual.shape)}:", actual)
    print(f"expected, {dtype}{list(low.shape)}:", low)
    if low.tobytes() != high.tobytes():
        print("   up to:", high)
"""
_MOMENTS = """\
# For each random result: the ranges of its mean and of its standard deviation.
for label, (means, deviations) in {moments}.items():
    actual = results[label][1].astype("float64")
    print(label, "has the mean", actual.mean(), "and the deviation", actual.std())
    print("   expected", means, "and", deviations)
    failed |= not means[0] <= actual.mean() <= means[1]
    failed |= not deviations[0] <= actual.std() <= deviations[1]
"""


def script_arrays(original: Original) -> dict[str, ir.Array]:
    arrays = original.arrays()
    if isinstance(original.source, bytes):
        arrays[SERIALISED] = np.frombuffer(original.source, "uint8")
    return arrays


def observations(results: Mapping[str, tuple[str, ir.Array]]) -> dict[str, Observation]:
    """What a script's `run` gives, with all floats in 32 or 64 bits and all else as int64."""

    def widened(values: ir.Array) -> ir.Array:
        if values.dtype.kind != "f":
            return values.astype("int64")
        return values if values.itemsize > 2 else values.astype("float32")

    return {
        label: Observation(dtype, widened(np.asarray(values)))
        for label, (dtype, values) in results.items()
    }


def write_reproducer(
    script: str, original: Original, baselines: Baselines
) -> dict[str, str | bytes]:
    """It compares each of the baselines' expected results."""
    files: dict[str, str | bytes] = {}

    def emit(array: ir.Array) -> str:
        is_foreign = array.dtype.type.__module__ != "numpy"
        if array.size > LARGEST_LITERAL or array.dtype.kind == "U":
            files[name := f"repro.{len(files)}.npy"] = npy_of(array)
            view = f".view(ml_dtypes.{array.dtype.name})" if is_foreign else ""
            return f'np.load(sys.path[0]+"/{name}"){view}'
        if is_foreign:
            wide = array.astype("float32" if "float" in array.dtype.name else "int64")
            return f"{emit_array(wide)}.astype(ml_dtypes.{array.dtype.name})"
        if array.dtype.name in ir.DTYPES:
            return emit_array(array)
        if array.dtype.kind == "c":
            parts = emit_array(np.stack([array.real, array.imag], -1))
            return f'{parts}.view("{array.dtype}").reshape({array.shape})'
        return f'np.array({array.ravel().tolist()}, "{array.dtype}").reshape({array.shape})'

    arrays = script_arrays(original)
    if original.format == "torch":  # Its script narrows them again, and so needs no ml_dtypes.
        arrays = {
            name: x if x.dtype.type.__module__ == "numpy" else x.astype("float32")
            for name, x in arrays.items()
        }
    table = _table("arrays", {name: emit(array) for name, array in arrays.items()})
    if any(x.dtype.type.__module__ != "numpy" for x in arrays.values()):
        table = f"import ml_dtypes\n\n{table}"
    parts = [HEAD, with_imports(script), f"\n{table}"]
    if baselines.defect:
        return {"repro.py": "\n".join([*parts, _REFUSE]), **files}

    rows, moments = {}, {}
    for label, each in baselines.expected.items():
        if each.moments:
            moments[label] = each.moments.means, each.moments.deviations
        elif each.has_one_shape:
            (low, high), dtype = each.ends(), repr(each.plain.dtype).replace(" ", r"\x20")
            rows[label] = f"({dtype}, {emit(low)},\n{emit(high)})"
    parts += [
        "# For each result: its dtype, and the least and greatest values that rounding explains.",
        _table("expected", rows),
        _COMPARE
        + (_MOMENTS.format(moments=moments) if moments else "")
        + "sys.exit(int(failed))\n",
    ]
    return {"repro.py": "\n".join(parts), **files}


def _table(name: str, rows: Mapping[str, str]) -> str:
    lines = (f"    {key!r}:\n{wrapped(value + ',')}" for key, value in rows.items())
    return "\n".join([f"{name} = {{", *lines, "}"])
