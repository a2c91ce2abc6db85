"""What is done by hand for speed gives what the library's way would."""

import traceback
from dataclasses import replace

import numpy as np
import pytest

from fuzzir import generate_case
from fuzzir.targets.onnxruntime.contract import CONTRACT
from fuzzir.targets.scripted import define
from fuzzir_oracles.bounded import leaves
from fuzzir_oracles.contract import STRICT, Contract
from fuzzir_oracles.judge import expect
from fuzzir_oracles.reference.shape import padded


@pytest.mark.parametrize("blank_lines", [0, 3, 300])
def test_the_shared_part_of_a_script_keeps_its_line_numbers(blank_lines):
    shared = "def build():\n    def run():\n        raise ValueError\n    run()\n"
    text = "a" + "\n" * blank_lines
    names = define(f'x = 1\nTEXT = """{text}"""\n{shared}', "TEXT")
    assert (names["x"], names["TEXT"]) == (1, text)
    with pytest.raises(ValueError) as raised:
        names["build"]()
    frames = traceback.extract_tb(raised.tb)[-2:]
    assert [frame.lineno - blank_lines for frame in frames] == [6, 5]
    assert [frame.line for frame in frames] == ["run()", "raise ValueError"]


@pytest.mark.parametrize("shape", [(2, 3), (0, 1)])
def test_padding_is_numpys(shape):
    x, pairs = np.arange(np.prod(shape)).reshape(shape), [(2, 0), (1, 3)]
    assert np.array_equal(padded(x, pairs, -1), np.pad(x, pairs, constant_values=-1))
    with pytest.raises(ValueError, match="negative"):
        padded(x, [(1, -1), (0, 0)], 0)


@pytest.mark.parametrize("seed", range(12))
def test_a_relaxation_that_is_passed_over_changes_no_bound(seed):
    case = generate_case(seed, ops=6)
    contract = replace(CONTRACT, half_partials=frozenset({"sum", "matmul"}), division_ulps=2)

    def bounds(contract):
        results = leaves(expect(case.module, case.arrays(), contract).results)
        return [(x.lo.tobytes(), x.hi.tobytes()) for x in results]

    strict, tried = bounds(STRICT), contract.one_by_one(case.module)
    for name, value in contract.relaxations().items():
        assert name in tried or bounds(Contract(**{name: value})) == strict, name
