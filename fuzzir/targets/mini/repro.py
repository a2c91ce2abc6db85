"""Writes the script that shows a finding with NumPy and the mini compiler alone."""

from collections.abc import Mapping, Sequence

from fuzzir.case import Case
from fuzzir.case.writer import quoted
from fuzzir.export import repro
from fuzzir_compiler import ir
from fuzzir_oracles.judge import Expectation

_BUILD = """

def flatten(result):
    return [x for part in result for x in flatten(part)] if isinstance(result, tuple) else [result]


def build():
    executable = compiler.compile_module(module, **settings)

    def run(*inputs):
        memory = compiler.GuardedMemory()
        placed = [memory.place(x, "input") for x in inputs]
        results = [np.array(x) for x in flatten(executable(*placed, memory=memory))]
        for x, after in zip(inputs, placed):
            x[...] = after
        return results

    return run
"""


def write_reproducer(
    case: Case, passes: Sequence[str], faults: Sequence[str], expectation: Expectation
) -> Mapping[str, str | bytes]:
    lines = ["import fuzzir_compiler as compiler"]
    lines += ["from fuzzir_compiler.faults import rules_with"] * bool(faults)
    text = quoted("\n" + ir.format_module(case.module))
    lines += ["", f"module = compiler.parse_module({text})", "settings = dict("]
    lines += [f"    passes={list(passes)!r},"]
    lines += [f"    options=compiler.Options(**{dict(case.options)!r}),"]
    steps = ", ".join(f"compiler.{step!r}" for step in case.schedule)
    lines += [f"    schedule=[{steps}],"] * bool(steps)
    lines += [f"    rules=rules_with({list(faults)!r}),  # Seeded faults."] * bool(faults)
    script = "\n".join([*lines, ")", _BUILD])
    return repro.write_reproducer(script, case, expectation, refusal="compiler.DiagnosticError")
