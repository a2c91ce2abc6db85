"""One error keeps one signature, and two errors get two."""

from dataclasses import replace

import pytest

from fuzzir import generate_case
from fuzzir.errors import template
from fuzzir.run.check import Checker
from fuzzir.targets.mini.adapter import MiniTarget


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("cannot broadcast (2, 3) to (4,)", "cannot broadcast () to (n, 1, 5)"),
        ("v12 is float32[2, 3]", "x0 is bool[]"),
        ("'c3' has dtype torch.int64", "'lv10' has dtype torch.bfloat16"),
        ("%3 : tensor<2x?xf32> is odd", "%arg0 : tensor<i1> is odd"),
        ("<Node at 0x7f3a9c> is freed", "<Node at 0x55e0> is freed"),
        ("cannot open /tmp/ab_c/k.so: gone", "cannot open build/lib/other.so: gone"),
        ("got -1.5e-07, axis -1", "got nan, axis 2"),
        ("got [[1. 2.] [3. inf]]", "got [0.5]"),
        ("no kernel for add_3", "no kernel for add"),
        ("bad max_pool2d_12 in kernel 3fa9c01b", "bad max_pool2d in kernel 99e0d1aa"),
        ("operands x0, v1, v2 differ", "operands v4 differ"),
    ],
)
def test_particulars_are_no_part_of_a_template(first, second):
    assert template(first) == template(second)


@pytest.mark.parametrize(
    "words", ["conv2d", "conv1d", "log1p", "log2", "atan2", "'relu'", "(exp)", "read/write", "int"]
)
def test_words_stay_in_a_template(words):
    assert template(f"no {words} for v3") == f"no {words} for _"


class Complaining(MiniTarget):
    def run(self, case, progress):
        if case.note == "first":
            raise AssertionError
        if case.note == "second":
            raise AssertionError from None
        raise RuntimeError(case.note)


def test_errors_from_one_function_are_told_apart_by_their_messages():
    same = "no kernel for (2, 3)\nin one place", "no kernel for (7,)\nin another"
    others = "out of colours", "failed:\n\n  no kernel", "failed:\n  no colours", "first", "second"
    case = generate_case(0)
    with Checker(Complaining()) as checker:
        found = [checker.run(replace(case, note=note)).signature for note in (*same, *others)]
    assert found[0] == found[1]
    assert len(set(found)) == 1 + len(others)
