import numpy as np
import pytest
from hypothesis import given

import fuzzir_compiler as compiler
from fuzzir import strategies
from fuzzir_oracles import Reference
from support import assert_within, parse, ramp, run


@given(strategies.cases())
def test_every_stage_verifies_round_trips_and_keeps_the_meaning(case):
    options = {**dict(case.options), "round_trip": True, "verify_each": True}
    passes = compiler.DEFAULT_PASSES if case.passes is None else case.passes
    executable = compiler.compile_module(
        case.module, passes, compiler.Options(**options), schedule=case.schedule
    )
    for inputs in case.arrays():
        result = executable(*inputs, memory=compiler.GuardedMemory())
        assert_within(Reference(case.module)(*inputs), result)


SYMBOLIC = """
    @R.function
    def main(x: R.Tensor((n, 4), "float32"), y: R.Tensor((2 * n, 2), "float32")):
        odd = R.strided_slice(x, axes=[0], begin=[0], end=[None], strides=[2])
        return R.softmax(R.add(x, R.reshape(y, shape=[n, 4]))), R.sum(odd, axes=[0])
"""


@pytest.mark.parametrize("level", range(4))
def test_one_compilation_serves_every_size(level):
    module = parse(SYMBOLIC)
    executable = compiler.compile_module(module, options=compiler.Options(llvm_opt=level))
    for size in (0, 1, 2, 37):
        inputs = ramp(size, 4), ramp(2 * size, 2)
        assert_within(Reference(module)(*inputs), executable(*inputs))


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ((ramp(3, 4),), "main takes 2 arguments, got 1"),
        ((ramp(3, 4), ramp(5, 2)), r"parameter y of main is float32\[6, 2\], got float32\[5, 2\]"),
        ((ramp(3, 4, dtype="float64"), ramp(6, 2)), "got float64"),
        (([1.0], ramp(6, 2)), "expected a NumPy array"),
    ],
)
def test_arguments_are_checked_at_the_call(inputs, cause):
    with pytest.raises(compiler.ArgumentError, match=cause):
        run(parse(SYMBOLIC), *inputs)


def test_strided_arguments_are_read_as_their_values():
    inputs = ramp(4, 3).T, ramp(12, 2)[::2]
    assert_within(Reference(parse(SYMBOLIC))(*inputs), run(parse(SYMBOLIC), *inputs))


def test_a_misspelt_setting_gets_the_nearest_name():
    with pytest.raises(compiler.SettingsError, match="did you mean 'FuseTIR'"):
        compiler.compile_module(parse(SYMBOLIC), ["LegalizeOps", "FuseTir"])


def test_an_unwritten_element_shows_as_poison():
    module = parse("""
        @T.prim_func
        def half(out: T.Buffer((4,), "float32")):
            for i in range(2):
                out[i] = 1.0

        @R.function
        def main():
            return R.call_tir(half, (), out=R.Tensor((4,), "float32"))
    """)
    np.testing.assert_array_equal(run(module), [1, 1, np.nan, np.nan])
