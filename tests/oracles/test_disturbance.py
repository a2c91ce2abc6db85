"""Whole numbers are left undisturbed only in a call that is exact on them."""

import numpy as np
import pytest

from fuzzir_oracles.baseline.disturbance import Call, Disturbance
from fuzzir_oracles.baseline.spread import ENOUGH_RUNS, Spread
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.outcome import Observation

RANDOM = np.random.default_rng(0)


def bounds_of(name, function, operands):
    def disturbed(seed):
        disturbance, given = Disturbance(Contract(), seed), [x.copy() for x in operands]
        call = Call(name, operands)
        if (number := disturbance.operand_of(call)) is not None:
            disturbance.disturb_operand(call, given[number])
        disturbance.disturb_result(call, result := np.array(function(*given)))
        return result

    spread = Spread(Observation("float32", np.array(function(*operands))))
    spread.include(np.array(function(*(x.astype("float64") for x in operands))))
    for seed in range(ENOUGH_RUNS):
        spread.add_disturbed(disturbed(seed))
    return spread.bounds(Contract())


def cancelling(largest, count=2048):
    """Whole numbers, each followed by its negative."""
    x = RANDOM.integers(largest // 2, largest, count)
    return np.stack([x, -x], -1).ravel().astype("float32")


def in_order(x):
    return x.cumsum()[-1]


def dot(a, b):
    return in_order(a * b)


def sorted_dot(a, b):
    return in_order(np.sort(a * b))


def in_two_passes(x):
    return np.mean((x - x.mean()) ** 2)


def by_welford(x):
    mean = squares = x[0] * 0
    for count, value in enumerate(x, 1):
        step = value - mean
        mean += step / count
        squares += step * (value - mean)
    return squares / len(x)


FACTORS = [cancelling(1000), np.abs(cancelling(1000))]
# Two right ways to work out each call.
INEXACT = {
    "reducesum": (in_order, lambda x: in_order(np.sort(x)), [cancelling(10**6)]),
    "matmul": (dot, sorted_dot, FACTORS),
    "einsum": (dot, sorted_dot, FACTORS),
    "conv": (dot, sorted_dot, [np.full(64, 255, "float32"), cancelling(1000, 32) / 7]),
    "var": (in_two_passes, by_welford, [np.float32([1, 0, 0, 2, 0, 1, 3, 1]) + 100_000]),
}


@pytest.mark.parametrize("name", INEXACT)
def test_another_order_of_whole_numbers_is_right(name):
    one_way, other_way, operands = INEXACT[name]
    other = np.array(other_way(*operands))
    assert other != one_way(*operands)
    assert bounds_of(name, one_way, operands).contains(other, signed_zeros=False).all()


@pytest.mark.parametrize(("name", "count"), [("reducesum", 1), ("matmul", 2), ("scatternd", 2)])
def test_masks_stay_exact(name, count):
    call = Call(name, [RANDOM.integers(2, size=(512, 512)).astype("float32")] * count)
    assert Disturbance(Contract(), 0).operand_of(call) is None


@pytest.mark.parametrize("name", ["stdmean", "linalgvectornorm", "reducel2"])
@pytest.mark.parametrize(
    ("subnormals", "size", "is_lost"),
    [(False, 5e-20, True), (False, 1e-15, False), (True, 5e-20, False), (True, 1e-23, True)],
)
def test_a_root_loses_the_squares_that_underflow(name, subnormals, size, is_lost):
    strong, root = Disturbance(Contract(subnormals=subnormals), 0, 4.0), np.float32([size])
    strong.disturb_result(Call(name, [np.float32([size, 0])]), root)
    assert root[0] == pytest.approx(0 if is_lost else size, abs=size * 1e-4)


@pytest.mark.parametrize(
    ("value", "dtype", "excess_precision", "is_moved"),
    [
        (0.9785, "float16", True, True),
        (0.9785, "float16", False, False),
        (0.9785, "float32", True, False),
        (3.0, "float16", True, False),
    ],
)
def test_a_quotient_of_one_moves_only_if_an_operand_may_skip_its_rounding(
    value, dtype, excess_precision, is_moved
):
    x, quotient = np.full(64, value, dtype), np.ones(64, dtype)
    disturbance = Disturbance(Contract(excess_precision=excess_precision), 0)
    disturbance.disturb_result(Call("div", [x, x.copy()]), quotient)
    assert (quotient != 1).any() == is_moved
