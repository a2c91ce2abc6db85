"""Which of OpenVINO's errors are refusals, and that the script adds none of its own."""

import pytest

from fuzzir.run.check import Checker
from fuzzir.targets import install_command, load_target
from fuzzir.targets.openvino import errors
from fuzzir_oracles.outcome import Failure, Unsupported
from support import case_of, ramp


def _from_front_end(words):
    return (
        "Model wasn't fully converted. Failed operations detailed log:\n"
        f"-- Op-21 with a message:\nCheck 'x' failed at src/op.cpp:28:\n{words}\n\n"
        "Summary:\n-- Conversion is failed for: Op-21"
    )


def _from_pass(result):
    return (
        "[DepthToSpaceFusion] END: node: opset1::Reshape y (opset1::Transpose x[0]:i64[4,2], "
        f"opset1::Concat s[0]:i64[1..]) -> ({result}) CALLBACK HAS THROWN: "
        "Exception from src/core/src/dimension.cpp:208:\nCannot get length of dynamic dimension"
    )


@pytest.mark.parametrize(
    "words",
    [
        "Channel count must be at least 1.",
        "The number of groups must not exceed the number of channels in the input tensor",
        "Channel dimension of input data must be static",
        "The supported shape of the input data tensor is 4D.",
        "FFT op input element type must be f32, f16, or bf16",
        "Element type of data input must be numeric. Got: boolean",
        "The element type of the input tensor must be a floating point number (got i64).",
        "[PyTorch Frontend] Unexpected value of correction.",
        "If the input type is floating point, then `fmod` attribute must be set to 1.",
        "The input data tensor's rank has to be known (static)",
        "y Rank must be static in order to normalize negative axis=-1",
        "Signal input must be of rank 3 or 2. Got: [...]",
        "The rank of node must be static in order to calculate pads",
        "SplitToSequence: scalar 'split' input requires static dimension on the split axis",
        "TopK node K (0) must be greater or equal to 1.",
    ],
)
def test_a_stated_limit_is_unsupported(words):
    assert isinstance(errors.explain(_from_front_end(words), ""), Unsupported)


@pytest.mark.parametrize(
    "words",
    [
        # In a valid model, a tensor's dtype is always known, and so is an absent operand's shape.
        '"x" input data type must be static.',
        "The axes tensor's shape needs to be known(static). Node: y",
        "Signal input must be of rank 3 or 2. Got: []",
        "Arguments do not have the same element type (arg0 element type: f16, arg1: f32).",
        "Cannot get length of dynamic dimension",
        "KeyError: 'torch.float32 operand'",
    ],
)
def test_a_confusing_error_is_a_finding(words):
    assert isinstance(errors.explain(_from_front_end(words), ""), Failure)


def test_a_pass_may_trip_over_a_result_of_dynamic_rank():
    assert isinstance(errors.explain(_from_pass("i64[...]"), ""), Unsupported)
    assert isinstance(errors.explain(_from_pass("i64[?,?]"), ""), Failure)


def test_a_pass_may_trip_over_a_dynamic_rank_further_up():
    message = (
        "[MoveEltwiseUpThroughDataMovScalar] END: node: opset1::Multiply y (opset1::Reshape "
        "x[0]:f32[?], opset1::Constant c[0]:f32[1]) -> (f32[?]) CALLBACK HAS THROWN: "
        "Check 'rank().is_static()' failed at src/partial_shape.hpp:315"
    )
    assert isinstance(errors.explain(message, ""), Unsupported)


@pytest.mark.parametrize(
    "message",
    ["'torch.uint32'", _from_front_end("KeyError: torch.uint32\n\nAt:\n  fx_decoder.py(103)")],
    ids=["bare", "passed on"],
)
def test_a_dtype_that_the_decoder_lacks_is_unsupported(message):
    assert errors.explain(message, "") == Unsupported("openvino: its front end has no torch.uint32")


@pytest.mark.skipif(bool(install_command("openvino")), reason="OpenVINO is not installed")
def test_a_bfloat16_constant_keeps_its_shape_and_values():
    text = """
@R.function
def main(x: R.Tensor((1, 2), "bfloat16")):
    empty = R.const((0, 2), "bfloat16", [])
    full = R.const((1, 2), "bfloat16", [1.5, -2.0])
    return (R.add(x, empty), R.add(x, full))
"""
    case = case_of(text, ramp(1, 2, dtype="bfloat16"), target="openvino")
    with Checker(load_target("openvino")) as checker:
        assert checker.check(case).status == "pass"


def test_an_error_does_not_depend_on_where_python_is_installed():
    def failure(folder):
        frames = (
            f"  {folder}/openvino/fx_decoder.py(651): visit\n  {folder}/frontend.py(18): convert"
        )
        return errors.explain(_from_front_end(f"The shapes differ\n\nAt:\n{frames}"), "")

    near, far = failure("/lib"), failure("/lib" * 100)
    assert near.message == far.message == "Op: The shapes differ (op.cpp)"
    assert near == far


def test_a_refusal_explains_the_operations_that_are_listed_before_it():
    later = "-- Pad-21 with a message:\nException from src/pad.cpp:32:\n"
    refused = errors.explain(_from_front_end(f"No type\n\n{later}Unsupported mode"), "")
    assert refused == Unsupported("openvino: Pad: Unsupported mode")
    assert isinstance(errors.explain(_from_front_end(f"No type\n\n{later}No size"), ""), Failure)
