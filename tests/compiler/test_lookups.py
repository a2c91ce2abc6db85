"""Loads at an index that depends on data."""

import itertools

import numpy as np
import pytest

import fuzzir_compiler as compiler
from fuzzir.case.writer import format_case
from fuzzir_compiler import ScheduleStep, ir
from fuzzir_compiler.schedule.steps import PRIMITIVES
from fuzzir_oracles import InvalidModuleError, Reference
from fuzzir_oracles.form import has_form
from support import assert_within, case_of, parse, ramp, run

# The load reads scratch, and its index reads an input through another lookup.
GATHER = """
    @T.prim_func
    def gather(
        x: T.Buffer((4, 4), "float32"),
        at: T.Buffer((4,), "int64"),
        out: T.Buffer((4, 4), "float32"),
    ):
        twice = T.alloc_buffer((4, 4), "float32")
        for i, j in T.grid(4, 4):
            twice[i, j] = x[i, j] * 2.0
        for i, j in T.grid(4, 4):
            out[i, j] = twice[i, T.clamped(at[T.clamped(at[j])])]

    @R.function(private=True)
    def forward(x: R.Tensor((4, 4), "float32"), at: R.Tensor((4,), "int64")):
        return R.call_tir(gather, (R.negative(x), at), out=R.Tensor((4, 4), "float32"))

    @R.function
    def main(x: R.Tensor((4, 4), "float32"), at: R.Tensor((4,), "int64")):
        return forward(x, at)
"""
X, AT = ramp(4, 4), np.int64([2**62, 2, -5, 1])
COLUMNS = [1, 0, 3, 2]


def test_text_reads_back_and_needs_format_2():
    module = parse(GATHER)
    assert compiler.parse_module(compiler.format_module(module)) == module
    assert has_form(module)
    assert format_case(case_of(GATHER, X, AT)).startswith("format = 2\n")


@pytest.mark.parametrize("llvm_opt", [0, 2])
def test_an_index_out_of_range_is_clamped(llvm_opt):
    module, expected = parse(GATHER), -2 * X[:, COLUMNS]
    bounds = Reference(module)(X, AT)
    assert bounds.lo.tolist() == bounds.hi.tolist() == expected.tolist()
    assert run(module, X, AT, llvm_opt=llvm_opt, round_trip=True).tolist() == expected.tolist()


@pytest.mark.parametrize("primitive", PRIMITIVES)
def test_schedules_keep_the_result(primitive):
    options = compiler.Options(llvm_opt=0, verify_each=True)
    for block, loop in itertools.product(range(2), range(2)):
        steps = [ScheduleStep(primitive, block, loop, 3), ScheduleStep("vectorize", -1, -1)]
        executable = compiler.compile_module(parse(GATHER), options=options, schedule=steps)
        result = executable(X, AT, memory=compiler.GuardedMemory())
        assert result.tolist() == (-2 * X[:, COLUMNS]).tolist()


def test_the_gradient_goes_to_the_elements_that_were_read():
    module = parse(GATHER.replace("return forward(x, at)", "return R.grad(forward, (x, at, x))"))
    at, expected = np.int64([1, 9, 0, 1]), np.zeros((4, 4))
    np.add.at(expected.T, [3, 1, 1, 3], -2 * X.T)
    (bounds,), (actual,) = Reference(module)(X, at), run(module, X, at)
    assert actual.tolist() == expected.tolist()
    assert bounds.contains(actual).all() and bounds.within(1e-4).all()


def test_an_uncertain_index_leaves_the_value_unknown():
    uncertain = 'R.cast(R.exp(R.const((4,), "float32", [1e-9, 9, 9, 0.5])), dtype="int64")'
    module = parse(GATHER.replace("return forward(x, at)", f"return forward(x, {uncertain})"))
    assert Reference(module)(X, AT).unknown[0].tolist() == [True, False, False, False]


@pytest.mark.parametrize(
    ("index", "message"),
    [("T.clamped(x[i, j])", "int64, not float32"), ("T.clamped(at[j + 1])", "out of bounds")],
)
def test_a_bad_lookup_is_refused(index, message):
    module = parse(GATHER.replace("T.clamped(at[T.clamped(at[j])])", index))
    with pytest.raises(ir.DiagnosticError, match=message):
        compiler.verify(module)
    with pytest.raises(InvalidModuleError):
        Reference(module)(X, AT)


def test_an_axis_that_may_be_empty_needs_a_condition():
    text = """
        @T.prim_func
        def pick(x: T.Buffer((n,), "int64"), out: T.Buffer((), "int64")):
            out[()] = {}

        @R.function
        def main(x: R.Tensor((n,), "int64")):
            return R.call_tir(pick, (x,), out=R.Tensor((), "int64"))
    """
    with pytest.raises(ir.DiagnosticError, match="needs at least 1"):
        compiler.verify(parse(text.format("x[T.clamped(7)]")))
    module = parse(text.format("T.if_then_else(n > 0, x[T.clamped(7)], -1)"))
    assert [run(module, np.arange(n)).item() for n in (0, 3)] == [-1, 2]


def test_a_store_takes_no_lookup():
    with pytest.raises(ir.ParseError, match="only a load"):
        parse(GATHER.replace("out[i, j] =", "out[i, T.clamped(at[j])] ="))


@pytest.mark.parametrize("size", [1, 5])
def test_take_does_not_search(size):
    module = parse("""
        @R.function
        def main(x: R.Tensor((n, 2), "float32"), at: R.Tensor((3,), "int32")):
            return R.exp(R.take(R.negative(x), at))
    """)
    kernels = compiler.run_passes(module).kernels
    assert not any(block.reduce for each in kernels for _, block in ir.blocks_in(each.body))
    inputs = ramp(size, 2), np.int32([-size, size - 1, -1])
    assert_within(Reference(module)(*inputs), run(module, *inputs))
