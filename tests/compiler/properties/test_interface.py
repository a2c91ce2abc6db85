"""Each mistake of a careless caller draws its own error, and public functions stay as they are."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings

import fuzzir_compiler as compiler
from fuzzir import strategies
from support import parse, ramp

MODULE = parse("""
    @R.function(private=True)
    def helper(x: R.Tensor((2, 3), "float32")):
        return R.negative(x)

    @R.function
    def main(x: R.Tensor((2, 3), "float32")):
        return helper(x)
""")
X = ramp(2, 3)


@pytest.mark.parametrize("junk", ["?", -1, 1.5, None])
def test_no_option_takes_junk(junk):
    for field in dataclasses.fields(compiler.Options):
        with pytest.raises(compiler.SettingsError):
            compiler.Options.from_mapping({field.name: junk})


@pytest.mark.parametrize(
    ("passes", "schedule"),
    [
        ((*compiler.DEFAULT_PASSES, "LegalizeOps"), ()),
        (compiler.DEFAULT_PASSES[:1], ()),
        (compiler.DEFAULT_PASSES, (compiler.ScheduleStep("?"),)),
    ],
    ids=["a pass after planning", "no lowering", "an unknown primitive"],
)
def test_an_impossible_pipeline_is_refused(passes, schedule):
    with pytest.raises(compiler.SettingsError):
        compiler.compile_module(MODULE, passes, schedule=schedule)


def test_only_a_public_function_can_be_called_and_only_with_its_own_sizes():
    executable = compiler.compile_module(MODULE)
    for named in ({"function": "helper"}, {"function": "?"}, {"sizes": [1]}):
        with pytest.raises(compiler.ArgumentError):
            executable(X, **named)


def test_a_byte_swapped_argument_is_read_as_its_values():
    swapped = X.astype(X.dtype.newbyteorder())
    np.testing.assert_array_equal(compiler.compile_module(MODULE)(swapped), -X)


@settings(max_examples=30)
@given(strategies.modules(max_ops=4))
def test_passes_keep_the_parameters_of_public_functions(module):
    def interfaces(module):
        return {f.name: (f.param_types, f.size_params) for f in module.functions if not f.private}

    assert interfaces(compiler.run_passes(module)) == interfaces(module)
