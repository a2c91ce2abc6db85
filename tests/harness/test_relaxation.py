"""The name that a contract difference gets."""

import numpy as np
import pytest

from fuzzir.run.relaxation import relaxation_taken
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.judge import expect
from fuzzir_oracles.outcome import Returned, Run
from support import parse

CONTRACT = Contract(approximated=frozenset({"tanh"}), sqrt_ulps=4, division_ulps=4)
MODULE = parse("""
    @R.function
    def main(x: R.Tensor((1,), "float32")):
        return (R.tanh(x), R.sqrt(x), R.divide(x, x))
""")


@pytest.mark.parametrize(
    ("errors", "name"),
    [
        ((2e-7, 0, 0), "approximated"),
        ((0, 2**-32, 0), "sqrt_ulps"),
        ((0, 0, 2**-22), "division_ulps"),
        ((2e-7, 0, 2**-22), "several"),
    ],
)
def test_it_is_that_of_the_relaxation_which_the_wrong_outputs_need(errors, name):
    x = np.float32([2**-20])
    right = np.tanh(x), np.sqrt(x), x / x
    wrong = tuple(each + np.float32(error) for each, error in zip(right, errors, strict=True))
    outcome = Returned((Run(right, (x,)), Run(wrong, (x,))))
    assert relaxation_taken(CONTRACT, MODULE, expect(MODULE, [[x], [x]]), outcome) == name
