import numpy as np
import pytest

import fuzzir_compiler as compiler
from fuzzir import load_case
from fuzzir_compiler import ir
from fuzzir_oracles import Reference
from support import FOUNDING, assert_within, check_pass, parse, ramp, run

FUSE = ["LegalizeOps", "AnnotateTIROpPattern", "FuseOps", "FuseTIR"]


def main(*lines, shape="(2, 4)"):
    return f'@R.function\ndef main(x: R.Tensor({shape}, "float32")):\n    ' + "\n    ".join(lines)


def test_legalize_makes_a_kernel():
    after = """
        @T.prim_func
        def sum(x: T.Buffer((n, 4), "float32"), total: T.Buffer((n,), "float32")):
            for i0, k0 in T.grid(n, 4):
                with T.block("total", spatial=[i0], reduce=[k0]):
                    with T.init():
                        total[i0] = 0.0
                    total[i0] += x[i0, k0]

        @R.function
        def main(x: R.Tensor((n, 4), "float32")):
            y = R.call_tir(sum, (x,), out=R.Tensor((n,), "float32"))
            return y
    """
    check_pass(
        main("y = R.sum(x, axes=[1])", "return y", shape="(n, 4)"), FUSE[:1], after, ramp(3, 4)
    )


@pytest.mark.parametrize(
    ("value", "pattern"),
    [
        ("R.exp(x)", ir.Pattern.ELEMENTWISE),
        ("R.broadcast_to(x, shape=[3, 4, 4])", ir.Pattern.BROADCAST),
        ("R.permute_dims(x, axes=[1, 0])", ir.Pattern.INJECTIVE),
        ("R.sum(x)", ir.Pattern.REDUCTION),
        ("R.matmul(x, x)", ir.Pattern.OUT_ELEMENTWISE_FUSABLE),
        ("R.split(x, sections=2)", ir.Pattern.OPAQUE),
    ],
)
def test_patterns_come_from_the_kernels(value, pattern):
    module = compiler.run_passes(parse(main(f"return {value}", shape="(4, 4)")), FUSE[:2])
    assert [kernel.pattern for kernel in module.kernels] == [pattern]


def test_a_diamond_becomes_one_loop():
    after = """
        @T.prim_func
        def fused_negative_abs_square_add(
            x: T.Buffer((4,), "float32"), y: T.Buffer((4,), "float32")
        ):
            for i0 in range(4):
                with T.block("add", spatial=[i0]):
                    y[i0] = T.abs(-x[i0]) + -x[i0] * -x[i0]

        @R.function
        def main(x: R.Tensor((4,), "float32")):
            y = R.call_tir(fused_negative_abs_square_add, (x,), out=R.Tensor((4,), "float32"))
            return y
    """
    before = main("a = R.negative(x)", "y = R.add(R.abs(a), R.square(a))", "return y", shape="(4,)")
    check_pass(before, FUSE, after, ramp(4))


@pytest.mark.parametrize(
    ("lines", "kernels"),
    [
        (["a = R.exp(x)", "return a, R.abs(a)"], 2),
        (["return R.abs(R.sum(R.exp(x), axes=[0]))"], 2),
        (["return R.relu(R.layer_norm(x))"], 1),
        (["return R.concat((R.exp(x), R.abs(x)))"], 1),
    ],
)
def test_what_fuses(lines, kernels):
    module = parse(main(*lines))
    assert len(compiler.run_passes(module, FUSE).kernels) == kernels
    assert_within(Reference(module)(ramp(2, 4)), run(module, ramp(2, 4), passes=FUSE))


def test_founding_report_1_becomes_one_kernel():
    module = load_case(FOUNDING / "1-mended-scale.fzr").module
    assert [k.name for k in compiler.run_passes(module).kernels] == ["fused_layer_norm_relu"]


@pytest.mark.parametrize(("all_fields", "inputs"), [(False, 1), (True, 3)])
def test_founding_report_5_at_full_size(all_fields, inputs):
    module = load_case(FOUNDING / "5-attention.fzr").module
    text = (
        compiler.format_module(module).replace("(2, 6,", "(2, 4096,").replace("[2, 6,", "[2, 4096,")
    )
    options = compiler.Options(llvm_opt=0, pass_all_tuple_fields=all_fields)
    lowered = compiler.compile_module(parse(text), options=options).module
    branches = [k for k in lowered.kernels if k.name.startswith("fused_reshape")]
    assert [len(kernel.params) - 1 for kernel in branches] == [inputs] * 3
    assert not any(isinstance(binding.value, ir.View) for binding in lowered.main.body)


def copying(index):
    return f"""
        @T.prim_func
        def move(
            unread: T.Buffer((2, 3), "float32"),
            x: T.Buffer((2, 3), "float32"),
            out: T.Buffer((6,), "float32"),
        ):
            for i in range(6):
                out[i] = x[{index}]

        @R.function
        def main(a: R.Tensor((2, 3), "float32"), b: R.Tensor((2, 3), "float32")):
            y = R.call_tir(move, (a, b), out=R.Tensor((6,), "float32"))
            return y
    """


def test_a_reshape_is_proved_from_the_indices_and_copies_nothing():
    passes, inputs = ["RewriteDataflowReshape", "DeadCodeElimination"], (-ramp(2, 3), ramp(2, 3))
    after = """
        @R.function
        def main(a: R.Tensor((2, 3), "float32"), b: R.Tensor((2, 3), "float32")):
            y = R.view(b, (6,))
            return y
    """
    check_pass(copying("i // 3, i % 3"), passes, after, *inputs)
    check_pass(copying("i % 2, i // 2"), passes, copying("i % 2, i // 2"), *inputs)
    assert np.shares_memory(run(parse(copying("i // 3, i % 3")), *inputs), inputs[1])


def test_dead_code_goes():
    helper = '@R.function(private=True)\ndef idle(x: R.Tensor((2, 4), "float32")):\n    return x\n'
    before = helper + main("a = idle(x)", "b = R.exp(a)", "c = R.abs(x)", "return c")
    check_pass(before, ["DeadCodeElimination"], main("c = R.abs(x)", "return c"), ramp(2, 4))


def test_scratch_shrinks_to_what_is_live():
    def module(shape, at):
        return f"""
            @T.prim_func
            def flip(x: T.Buffer((2, 4), "float32"), out: T.Buffer((2, 4), "float32")):
                row = T.alloc_buffer({shape}, "float32")
                for i in range(2):
                    for j in range(4):
                        row[{at.format("j")}] = x[i, j]
                    for j in range(4):
                        out[i, j] = row[{at.format("3 - j")}]

            @R.function
            def main(x: R.Tensor((2, 4), "float32")):
                return R.call_tir(flip, (x,), out=R.Tensor((2, 4), "float32"))
        """

    check_pass(
        module("(2, 9)", "i, {} + 2"), ["CompactBuffers"], module("(1, 4)", "0, {}"), ramp(2, 4)
    )


def test_tuples_that_are_packed_and_unpacked_dissolve():
    before = main("t = ((x, x), x)", "y = t[0][1]", "return y")
    check_pass(before, FUSE, main("y = x", "return y"), ramp(2, 4))


@pytest.mark.parametrize(
    ("dtype", "shared", "is_reassociated"),
    [("int8", 1, True), ("int8", 6, False), ("float32", 1, False)],
)
def test_matmuls_reassociate_where_that_is_exact_and_less_work(dtype, shared, is_reassociated):
    shapes = {"x": (2, 6, 4), "b": (2, 5, shared), "c": (2, shared, 4)}
    params = ", ".join(f'{name}: R.Tensor({shape}, "{dtype}")' for name, shape in shapes.items())
    swapped = "R.permute_dims({}, axes=[0, 2, 1])".format
    before, after = (
        f"@R.function\ndef main({params}):\n    return {result}"
        for result in (
            f"R.matmul(x, {swapped('R.matmul(b, c)')})",
            f"R.matmul(R.matmul(x, {swapped('c')}), {swapped('b')})",
        )
    )
    inputs = (ramp(*shape, dtype=dtype) for shape in shapes.values())
    expected = after if is_reassociated else before
    check_pass(before, ["RewriteTransposes"], expected, *inputs, renumber=True)
