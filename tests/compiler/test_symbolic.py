"""The normal form and the prover, against enumeration."""

import copy
import pickle

from hypothesis import given, settings

from fuzzir_compiler import ir
from indices import INDICES, POINTS, RANGES, i, j, n


@settings(max_examples=300)
@given(INDICES)
def test_the_normal_form_keeps_the_value(pair):
    index, value = pair
    assert all(ir.substitute(index, point) == value(point) for point in POINTS[::5])


@settings(max_examples=300)
@given(INDICES)
def test_the_prover_proves_nothing_false(pair):
    index, value = pair
    least, (low, high) = min(map(value, POINTS)), RANGES.interval(index)
    assert not RANGES.proves(index - least - 1)
    assert all(low <= value(point) <= high for point in POINTS)


def test_the_prover_proves_what_kernels_need():
    assert ir.Ranges((("i", (n + 1) // 2),)).proves_within(2 * i, n)
    assert ir.Ranges((("i", n), ("j", 4))).proves_within((4 * i + j) // 2, 2 * n)
    assert ir.Ranges((("i", n),)).proves_within((i - 3) % n, n)
    assert not ir.Ranges((("i", (n + 1) // 2),)).proves_within(2 * i + 1, n)


def test_equal_polynomials_are_one_object_however_they_were_made():
    size = (ir.var("p") + 1) * (ir.var("q") // 2)
    assert size is ir.var("q") // 2 + ir.var("q") // 2 * ir.var("p")
    assert pickle.loads(pickle.dumps(size)) is copy.deepcopy(size) is size
