import numpy as np
import pytest

import fuzzir_compiler as compiler
from fuzzir_compiler import ir
from support import check_pass, parse, ramp

AWKWARD = np.float32([[np.nan, np.inf, -np.inf], [-0.0, 0.0, 1e-45], [1.5, -3, 3e38]])
T = "R.permute_dims({}, axes=[1, 0])".format


def main(*lines, dtype="float32"):
    return (
        f'@R.function\ndef main(x: R.Tensor((3, 3), "{dtype}")):\n    '
        + "\n    ".join(lines)
        + "\n"
    )


def const(value, dtype="float32"):
    return f'R.const((), "{dtype}", [{value}])'


def check_expression(name, before, after, dtype="float32"):
    x = AWKWARD if dtype == "float32" else ramp(3, 3, dtype=dtype)
    check_pass(
        main(f"return {before}", dtype=dtype),
        [name],
        main(f"return {after}", dtype=dtype),
        x,
        renumber=True,
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (f"R.multiply({const(1)}, x)", "x"),
        (f"R.add(x, {const(-0.0)})", "x"),
        (f"R.subtract(x, {const(0.0)})", "x"),
        (f"R.divide(x, {const(-1)})", "R.negative(x)"),
        (f"R.divide(x, {const(4)})", f"R.multiply(x, {const(0.25)})"),
        ("R.multiply(x, x)", "R.square(x)"),
        ("R.maximum(x, x)", "x"),
        ("R.negative(R.negative(x))", "x"),
        ("R.abs(R.abs(R.negative(x)))", "R.abs(x)"),
        ("R.add(x, R.negative(R.exp(x)))", "R.subtract(x, R.exp(x))"),
        ("R.reshape(R.flatten(x), shape=[3, 3])", "x"),
    ],
)
def test_algebra(before, after):
    check_expression("SimplifyAlgebra", before, after)


@pytest.mark.parametrize(
    "expression",
    [
        f"R.multiply(x, {const(0)})",
        f"R.add(x, {const(0.0)})",
        f"R.subtract(x, {const(-0.0)})",
        f"R.divide(x, {const(3)})",
        f"R.divide({const(1)}, x)",
        "R.subtract(x, x)",
        "R.log(R.exp(x))",
        'R.multiply(x, R.const((1, 1, 1), "float32", [1]))',
    ],
)
def test_algebra_that_would_be_unsound_for_floats(expression):
    check_expression("SimplifyAlgebra", expression, expression)


def test_integers_have_more_identities():
    zeros = 'R.full(shape=[3, 3], value=0, dtype="int32")'
    check_expression("SimplifyAlgebra", "R.subtract(x, x)", zeros, "int32")


def test_casts():
    def through(dtype):
        return f'R.cast(R.cast(x, dtype="{dtype}"), dtype="float32")'

    check_expression("RewriteCasts", through("float64"), "x")
    check_expression("RewriteCasts", through("float16"), through("float16"))
    wide = 'R.cast({}, dtype="float64")'.format
    check_expression("RewriteCasts", T(wide("x")), wide(T("x")))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (T(f"R.abs({T('x')})"), "R.abs(x)"),
        (f"R.matmul({T('R.abs(x)')}, {T('x')})", T("R.matmul(x, R.abs(x))")),
        (f"R.add({T('x')}, x)", f"R.add({T('x')}, x)"),
    ],
)
def test_transposes(before, after):
    check_expression("RewriteTransposes", before, after)


def test_common_subexpressions():
    pads = ", ".join(f"R.pad(x, widths=[1, 0, 0, 0], value={zero})" for zero in (0.0, -0.0))
    before = main("a = R.exp(x)", "b = R.exp(x)", f"return R.add(a, x), R.add(x, b), {pads}")
    after = main("a = R.exp(x)", "c = R.add(a, x)", f"return c, c, {pads}")
    check_pass(before, ["EliminateCommonSubexpressions"], after, AWKWARD, renumber=True)


def test_sibling_matmuls():
    before = main("a = R.abs(x)", "return R.matmul(x, a), R.matmul(x, x)")
    after = main(
        "parts = R.split(R.matmul(x, R.concat((R.abs(x), x), axis=1)), sections=[3], axis=-1)",
        "return parts[0], parts[1]",
    )
    check_pass(before, ["CombineParallelMatmuls"], after, ramp(3, 3), renumber=True)


def test_constants_fold_as_they_run():
    before = main(
        'c = R.const((2,), "float32", [0.5, 2.5])', f"return x, R.less(R.round(c), {const(1)})"
    )
    after = main('return x, R.const((2,), "bool", [True, False])')
    check_pass(
        before,
        ["LegalizeOps", "FoldConstants", "DeadCodeElimination"],
        after,
        AWKWARD,
        renumber=True,
    )


def test_folding_leaves_a_division_by_zero_to_run_time():
    module = parse(main(f"return R.floor_divide({const(1, 'int32')}, {const(0, 'int32')})"))
    assert compiler.run_passes(module).operators() == ["call_tir"]


def helper(params, result):
    return f"@R.function(private=True)\ndef h({params}):\n    return {result}\n"


A, B = 'a: R.Tensor((3, 3), "float32")', 'b: R.Tensor((n, 3), "float32")'


def test_inlining():
    before = helper(B, "R.reshape(b, shape=[3 * n])") + main("return h(x)")
    after = main("y = R.reshape(x, shape=[9])", "z = y", "return z")
    check_pass(before, ["InlineFunctions"], after, AWKWARD, renumber=True)


def test_an_unused_parameter_goes_and_its_size_is_passed():
    result = 'a, R.full(shape=[n], value=1, dtype="int8")'
    before = helper(f"{A}, {B}", result) + main("return h(x, R.exp(x))")
    after = helper(f"{A}, n: R.Size", result) + main("return h(x, sizes=[3])")
    check_pass(before, ["RemoveUnusedParameters"], after, AWKWARD, renumber=True)


def test_an_unused_output_goes():
    before = helper(A, "R.exp(a), R.abs(a)") + main("return h(x)[1]")
    after = helper(A, "(R.abs(a),)") + main("return h(x)[0]")
    check_pass(before, ["RemoveUnusedOutputs"], after, AWKWARD, renumber=True)


@pytest.mark.parametrize(
    ("lines", "plan"),
    [
        (["return R.abs(R.exp(R.negative(x)))"], ["0", "0 in place", "0 in place"]),
        ([f"return {T(T(T('x')))}"], ["0", "1", "0"]),
        (["a = R.exp(x)", "return R.abs(a), a"], ["0", "1"]),
        (["v = R.view(R.exp(x), (9,))", "return R.abs(x), v"], ["0", "1"]),
    ],
    ids=["in place", "reuse", "still needed", "kept by a view"],
)
def test_memory_plans(lines, plan):
    passes = ["LegalizeOps", "PlanMemory"]
    planned = compiler.run_passes(parse(main(*lines)), passes)
    calls = [b.value for b in planned.main.body if isinstance(b.value, ir.CallTIR)]
    assert [f"{call.slots[0]}{' in place' * call.in_place}" for call in calls] == plan
    check_pass(main(*lines), passes, compiler.format_module(planned), ramp(3, 3))


def test_no_pass_may_follow_the_planner():
    with pytest.raises(compiler.SettingsError, match="no pass may follow PlanMemory"):
        compiler.run_passes(parse(main("return x")), ["PlanMemory", "FuseOps"])
