"""The plug-in replays corpora/ as it is. Here the founding cases meet their faults."""

import numpy as np
import pytest

from fuzzir import check_case, load_case
from fuzzir_oracles import Kind, Reference
from support import FOUNDING

SEEDED = {
    "kernel-scratch-out-of-bounds": (
        Kind.OUT_OF_BOUNDS,
        ["1-scratch-overrun", "1-scratch-overrun-reduced"],
    ),
    "layernorm-one-pass-variance": (
        Kind.NON_FINITE,
        ["2-large-close-values", "2-large-close-values-reduced", "2-forms-of-the-fix"],
    ),
    "layernorm-has-no-lowering": (
        Kind.MISSING_LOWERING,
        ["3-dynamic-layer-norm", "3-dynamic-layer-norm-reduced"],
    ),
    "reshape-rewrite-assumes-one-arg": (
        Kind.INTERNAL_ERROR,
        ["5-three-branches", "5-attention", "5-split-reshape-reduced"],
    ),
    "reshape-rewrite-takes-first-arg": (
        Kind.WRONG_VALUE,
        ["5-attention-without-casts", "5-split-reshape-reduced"],
    ),
}


@pytest.mark.parametrize(
    ("fault", "name"), [(f, name) for f, (_, names) in SEEDED.items() for name in names]
)
def test_each_founding_case_fails_with_its_fault(fault, name):
    verdict = check_case(load_case(FOUNDING / f"{name}.fzr"), faults=[fault])
    assert verdict.failure.kind == SEEDED[fault][0]


def expected(name):
    case = load_case(FOUNDING / f"{name}.fzr")
    return Reference(case.module)(*case.arrays()[0])


def test_the_right_results_are_those_of_the_reports():
    assert np.isnan(expected("1-mended-scratch").lo).all()
    assert (
        expected("2-large-close-values")
        .contains(np.float32([[-1.3416, -0.4472, 0.4472, 1.3416]]))
        .all()
    )
