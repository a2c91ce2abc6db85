"""What is done only for speed changes no case and no bound."""

import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

from fuzzir.generate.cases import draw_case
from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.graph import Graph
from fuzzir.run import numpy_setup
from fuzzir_oracles.bounded import leaves
from fuzzir_oracles.judge import expect
from fuzzir_oracles.reference.graph import Reference

XEON = "vendor_id\t: GenuineIntel\nflags\t\t: fpu avx2 avx512f avx512dq\n"


def _drawn(count):
    return [draw_case(SeededDraw(seed), ops=10, broken_share=0) for seed in range(count)]


def test_giving_up_early_on_a_step_saves_work_and_changes_no_case():
    with mock.patch.object(
        Reference, "binding", autospec=True, side_effect=Reference.binding
    ) as binding:
        quick, work = _drawn(80), binding.call_count
        with mock.patch.object(Graph, "_check_prospects"):
            thorough = _drawn(80)
    assert [case for case, _ in quick] == [case for case, _ in thorough]
    assert work < binding.call_count - work


def test_the_bounds_from_generation_are_those_of_a_replay():
    for case, expectation in _drawn(80):
        replayed = expect(case.module, case.arrays()).results
        for ours, theirs in zip(leaves(expectation.results), leaves(replayed), strict=True):
            np.testing.assert_array_equal((ours.lo, ours.hi), (theirs.lo, theirs.hi))


@pytest.mark.parametrize(
    ("processor", "environment"),
    [
        (XEON.replace("GenuineIntel", "AuthenticAMD"), {}),
        (XEON.replace("avx512f ", ""), {}),
        ("", {}),
        (XEON, {"NPY_ENABLE_CPU_FEATURES": "X86_V3"}),
    ],
)
def test_vectors_are_narrowed_only_where_it_is_safe_and_pays(processor, environment):
    assert numpy_setup.narrow_vectors(processor, environment) == {}


def test_variables_that_the_user_has_set_stay(monkeypatch):
    monkeypatch.setattr(numpy_setup, "_processor", lambda: XEON)
    monkeypatch.setattr(numpy_setup, "_is_from_wheel", lambda: True)
    monkeypatch.setattr(os, "environ", {"NPY_DISABLE_CPU_FEATURES": "", "OPENBLAS_CORETYPE": "Zen"})
    assert numpy_setup.numpy_settings() == {"OPENBLAS_NUM_THREADS": "1"}


def test_numpy_loads_without_avx512_under_those_variables():
    features = numpy_setup.narrow_vectors(XEON, {})
    del features["OPENBLAS_CORETYPE"]  # This machine may have no AVX2.
    script = (
        "from numpy.lib.introspect import opt_func_info as info\n"
        "print({each['current'] for loops in info().values() for each in loops.values()})"
    )
    result = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | features,
        capture_output=True,
        text=True,
        check=True,
    )
    assert "baseline" in result.stdout
    assert not any(name in result.stdout for name in ("AVX512", "X86_V4"))
    assert result.stderr == ""
