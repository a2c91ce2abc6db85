"""What tests in several folders share."""

import contextlib
import json
import subprocess
import sys
import textwrap
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import fuzzir_compiler as compiler
from fuzzir import Case
from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.focused import GENERATORS, draw_focused
from fuzzir.targets.mini.generation import CAPABILITIES
from fuzzir_compiler import ir
from fuzzir_compiler.ir.text.parser import read_module
from fuzzir_compiler.ir.text.source import parse_documented_source
from fuzzir_compiler.pipeline import completed
from fuzzir_oracles import Reference
from fuzzir_oracles.bounded import leaves
from fuzzir_oracles.judge import expect
from fuzzir_oracles.outcome import arrays_in

ROOT = Path(__file__).parent.parent
FOUNDING = ROOT / "corpora" / "founding"


def parse(text):
    return compiler.parse_module(textwrap.dedent(text))


def read_as_file(text):
    """Files go by another way than `parse_module`, which passes over long runs of numbers."""
    return read_module(parse_documented_source(text)[0])


def case_of(text, *arrays, **settings):
    inputs = tuple(ir.TensorData.of(np.asarray(array)) for array in arrays)
    return Case(parse(text), (inputs,), **settings)


def ramp(*shape, dtype="float32"):
    """Distinct values of both signs."""
    count = int(np.prod(shape))
    return ((np.arange(count) * 7 % (count + 3) - count // 2) / 2).astype(dtype).reshape(shape)


def run(module, *inputs, passes=compiler.DEFAULT_PASSES, **options):
    executable = compiler.compile_module(
        module, passes, compiler.Options(**{"llvm_opt": 0, "verify_each": True, **options})
    )
    return executable(*inputs, memory=compiler.GuardedMemory())


def assert_within(expected, actual):
    for bounds, array in zip(leaves(expected), arrays_in(actual), strict=True):
        assert (array.shape, str(array.dtype)) == (bounds.shape, bounds.dtype)
        assert bounds.contains(array).all(), (bounds, array)


def _renumbered(module):
    """With the bindings named in the order in which the result reaches them."""

    def rename(function):
        bindings, order = {binding.name: binding for binding in function.body}, {}

        def visit(name):
            if name in bindings and name not in order:
                for arg in bindings[name].value.args:
                    visit(arg)
                order[name] = f"v{len(order)}"

        for name in (function.result, *bindings):
            visit(name)
        return ir.renamed(replace(function, body=tuple(bindings[name] for name in order)), order)

    return replace(module, functions=tuple(map(rename, module.functions)))


def generator_of(add):
    return next(each for each in GENERATORS if each.add is add)


def focused_cases(generator, count, capabilities=CAPABILITIES):
    """Cases from the first seeds, each with its expectation."""
    for seed in range(count):
        if drawn := draw_focused(SeededDraw(seed), generator, capabilities):
            yield drawn[0], expect(drawn[0].module, drawn[0].arrays())


def check_pass(before, passes, after, *inputs, schedule=(), renumber=False):
    """The passes turn one text into the other, and both give what the reference does."""
    module = parse(before)
    result = compiler.run_passes(
        module, passes, compiler.Options(verify_each=True), schedule=schedule
    )
    texts = [
        compiler.format_module(_renumbered(m) if renumber else m) for m in (result, parse(after))
    ]
    assert texts[0] == texts[1]
    expected = Reference(module)(*inputs)
    for each in (module, result):
        assert_within(expected, run(each, *inputs, passes=completed(each, [])))


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def start_fuzzir(*arguments, **named):
    command = [sys.executable, "-m", "fuzzir", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **pipes, **named)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return result


def processes_marked(mark):
    """The live processes with that text in their environment."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            found += [int(path.parent.name)] * (mark.encode() in path.read_bytes())
    return found


def fuzzir(*arguments, cwd=None):
    command = [sys.executable, "-m", "fuzzir", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, check=False)


FOUNDING_FAULTS = (
    "layernorm-one-pass-variance",
    "layernorm-has-no-lowering",
    "reshape-rewrite-assumes-one-arg",
    "reshape-rewrite-takes-first-arg",
    "kernel-scratch-out-of-bounds",
)
