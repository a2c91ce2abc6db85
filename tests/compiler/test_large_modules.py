"""Nothing recurses by the size of a module, or doubles at each diamond."""

import math

import numpy as np
import pytest

import fuzzir_compiler as compiler
from fuzzir import format_case, generate_case, parse_case
from fuzzir.run.check import Checker
from fuzzir.targets import load_target
from support import parse, ramp, run


def stacked(count, layer):
    builder = compiler.FunctionBuilder()
    y = builder.param("x", compiler.TensorType((4,), "float64"))
    for _ in range(count):
        y = layer(builder, y)
    return compiler.Module((builder.finish(y),))


@pytest.mark.slow
def test_a_random_module_of_a_thousand_operators():
    case = generate_case(1, ops=1000).with_options({"llvm_opt": 0})
    with Checker(load_target("mini")) as checker:
        assert checker.check(parse_case(format_case(case))).status == "pass"


def test_a_chain_of_two_thousand_operators():
    module, expected = stacked(2000, lambda b, y: b.op("sin", y)), ramp(4, dtype="f8")
    for _ in range(2000):
        expected = np.sin(expected)
    np.testing.assert_allclose(
        run(module, ramp(4, dtype="f8"), max_group_size=5000), expected, rtol=1e-12
    )


def test_stacked_diamonds_grow_the_code_in_proportion():
    def size(count):
        module = stacked(count, lambda b, y: b.op("add", b.op("sin", y), b.op("cos", y)))
        options = compiler.Options(llvm_opt=0, max_group_size=1000)
        return len(compiler.compile_module(module, options=options).llvm_ir)

    assert size(40) < 2.5 * size(20)


@pytest.mark.parametrize("count", [16, 17, 33])
def test_kernels_that_share_native_functions_are_told_apart(count):
    builder = compiler.FunctionBuilder()
    y = builder.param("x", compiler.TensorType((2,), "float64"))
    for alpha in range(1, count + 1):
        y = builder.op("leaky_relu", y, alpha=float(alpha))
    module = compiler.Module((builder.finish(y),))
    result = run(module, np.array([-1.0, 1.0]), passes=["LegalizeOps"])
    np.testing.assert_allclose(result, [-float(math.factorial(count)), 1], rtol=1e-12)


def test_fusion_adds_no_level_to_calls_that_nest_as_deep_as_they_may():
    head = '@R.function(private={})\ndef {}(x: R.Tensor((4,), "float32")):\n return {}\n'
    text = head.format(True, "f0", "R.abs(R.negative(x))")
    text += "".join(head.format(True, f"f{n + 1}", f"f{n}(x)") for n in range(30))
    module = parse(text + head.format(False, "main", "f30(x)"))
    result = run(module, ramp(4), passes=["LegalizeOps", "AnnotateTIROpPattern", "FuseOps"])
    assert result.tolist() == np.abs(ramp(4)).tolist()
