"""Each real compiler's adapter names the place of a real bug."""

from dataclasses import replace

import numpy as np
import pytest

from fuzzir import load_case
from fuzzir.run.check import Checker
from fuzzir.targets import install_command, load_target
from fuzzir.triage.blame import find_blame
from fuzzir.triage.reducer import Reducer
from support import ROOT, case_of

pytestmark = pytest.mark.slow


def checker_of(name):
    if install_command(name):
        pytest.skip(f"{name} is not installed")
    return Checker(load_target(name))


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("onnxruntime-log-sum-exp-opset-28", "ReduceLogSumExp (ONNX node, opset 28, float32)"),
        ("onnxruntime-relu-clip-bound", "FuseReluClip ("),
        ("onnxruntime-split-to-sequence-keepdims", "SplitToSequence (ONNX node, opset 21,"),
        ("tvm-storage-rewrite-aliases-init", "tirx.StorageRewrite ("),
        ("tvm-softplus-cancels", "topi.nn.elemwise.softplus ("),
        ("tvm-sign-uint8", "topi.math.sign ("),
        ("inductor-expm1-cancels", "aten.expm1 ("),
    ],
)
def test_the_place_of_an_open_bug(name, place):
    case = load_case(ROOT / "corpora" / "upstream" / f"{name}.fzr")
    with checker_of(case.target) as checker:
        verdict = checker.check(case)
        if not verdict.failure:
            pytest.skip("this release does not have the bug")
        # Inductor's search does not depend on the blame, which takes several compilations.
        blame = "codegen" if case.target == "inductor" else find_blame(checker, case, verdict)
        assert checker.target.locate(case, verdict.failure, blame, checker).startswith(place)


def test_a_reduced_case_keeps_no_operator_or_setting_that_does_nothing():
    text = """@R.function
def main(x: R.Tensor((), "float32"), n: R.Tensor((), "int8")):
    y = R.add(x, R.cast(R.left_shift(n, n), dtype="float32"))
    return R.log_add_exp(y, y)"""
    case = case_of(text, np.float32(1000), np.int8(1), target="onnxruntime")
    case = replace(case, passes=("ConstantFolding",)).with_options({"level": "basic"})
    with checker_of("onnxruntime") as checker:
        if not (verdict := checker.check(case)).failure:
            pytest.skip("this release does not have the bug")
        (reducer := Reducer(checker, case, verdict)).reduce_fully()
    assert reducer.case.operators() == ["log_add_exp"]
    assert (reducer.case.options, reducer.case.passes) == ((("opset", 28),), None)
