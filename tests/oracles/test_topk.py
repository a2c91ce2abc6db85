"""topk's bounds hold every answer that a specification allows, and no others."""

import itertools

import numpy as np
import pytest

import fuzzir
from fuzzir.case.writer import format_case
from fuzzir_oracles import Contract, InvalidModuleError, Reference
from fuzzir_oracles.baseline.runs import Baseline
from fuzzir_oracles.bounded import Bounded
from fuzzir_oracles.contract import STRICT
from fuzzir_oracles.reference.rules import RULES
from support import case_of, parse

TOPK = """
    @R.function
    def main(x: R.Tensor((4,), "float32")):
        return R.topk(x, k=2)
"""


def ends(x):
    return x.lo.tolist(), x.hi.tolist()


@pytest.mark.parametrize(
    ("row", "largest", "values", "indices"),
    [
        ([1, 4, 2, 3], True, [4, 3], ([1, 3], [1, 3])),
        ([1, 4, 2, 3], False, [1, 2], ([0, 2], [0, 2])),
        ([1, 4, 4, 3], True, [4, 4], ([1, 1], [2, 2])),
        ([-np.inf, np.inf, -np.inf, -np.inf], True, [np.inf, -np.inf], ([1, 0], [1, 3])),
    ],
)
def test_exact_rows(row, largest, values, indices):
    found = RULES["topk"](STRICT, Bounded.exactly(row, "float32"), k=2, axis=0, largest=largest)
    assert (ends(found[0]), ends(found[1])) == ((values, values), indices)


def test_a_nan_leaves_only_its_own_row_open():
    x = Bounded.exactly([[1, 5], [np.nan, 7], [3, 6]], "float32")
    values, indices = RULES["topk"](STRICT, x, k=1, axis=0, largest=True)
    assert values.unknown.tolist() == [[True, False]]
    assert ends(indices) == ([[0, 1]], [[2, 1]])


@pytest.mark.parametrize("largest", [True, False])
def test_bounds_on_intervals_are_the_hull_of_every_answer(largest):
    random = np.random.default_rng(0)
    for _ in range(20):
        lo = random.integers(0, 6, 4)
        hi = lo + random.integers(0, 2, 4)
        answers = [
            ([row[at] for at in order], order)
            for row in itertools.product(*map(range, lo, hi + 1))
            for order in itertools.permutations(range(4))
            if [row[at] for at in order] == sorted(row, reverse=largest)
        ]
        found = RULES["topk"](STRICT, Bounded(lo, hi, "int32"), k=4, axis=0, largest=largest)
        hull = np.stack([np.min(answers, 0), np.max(answers, 0)], 1)
        assert [list(ends(each)) for each in found] == hull.tolist()


def test_a_relaxation_reaches_each_result():
    x, module = np.float32([0, 1e-40, -1, -2]), parse(TOPK)
    assert ends(Reference(module)(x)[1]) == ([1, 0], [1, 0])
    values, indices = Reference(module, Contract(subnormals=False))(x)
    assert values.contains(np.float32([0, 0])).all()
    assert ends(indices) == ([0, 0], [1, 1])


def test_the_baseline_allows_either_side_of_a_near_tie():
    module = parse(TOPK.replace("topk(x, k=2)", "topk(R.exp(x), k=3)"))
    values, indices = Baseline(module)(np.float32([1, 1 + 2**-23, 3, -1]))
    assert ends(indices) == ([2, 0, 0], [2, 1, 1])
    assert values.within(1e-5).all()


@pytest.mark.parametrize("attributes", ["k=0", "k=5", "k=1, axis=1", "k=1, largest=1", "k=[1]"])
def test_the_reference_and_the_verifier_both_refuse(attributes):
    declared = 'y: R.Tuple(R.Tensor((1,), "float32"), R.Tensor((1,), "int64"))'
    text = TOPK.replace("return R.topk(x, k=2)", f"{declared} = R.topk(x, {attributes}); return y")
    case = case_of(text, np.zeros(4, "float32"), expect="refuse")
    with pytest.raises(InvalidModuleError):
        Reference(case.module)(*case.arrays()[0])
    assert fuzzir.check_case(case).status == "pass"


def test_a_case_needs_format_2_and_mini_declines_it():
    text = format_case(case_of(TOPK, np.float32([1, 4, 2, 3])))
    assert text.startswith("format = 2\n")
    assert fuzzir.check_case(fuzzir.parse_case(text)).status == "unsupported"
