import numpy as np
import pytest
import torch

import fuzzir_compiler as compiler
from fuzzir import load_case
from fuzzir.generate.draw import SeededDraw
from fuzzir.targets.mini.settings import draw_schedule
from fuzzir_compiler.schedule.steps import PRIMITIVES
from fuzzir_oracles import Reference
from fuzzir_oracles.outcome import arrays_in
from gradients import DIFFERENTIABLE, autograd, gradient_case
from support import FOUNDING, assert_within, parse, ramp, run


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_native_gradients_are_within_the_references(name):
    for seed, dtype in enumerate(["float32", "float64"] * 3):
        _, module, inputs = gradient_case(name, dtype, seed)
        assert_within(Reference(module)(*inputs), run(module, *inputs))


def gradient_of(body, kernel=""):
    return parse(f"""{kernel}
@R.function(private=True)
def f(x: R.Tensor((6,), "float64")):
    return {body}

@R.function
def main(x: R.Tensor((6,), "float64"), dy: R.Tensor((6,), "float64")):
    return R.grad(f, (x, dy))
""")


def through_kernel(store):
    kernel = f"""
@T.prim_func
def k(x: T.Buffer((6,), "float64"), out: T.Buffer((6,), "float64")):
    h = T.alloc_buffer((6,), "float64")
    t = T.alloc_buffer((6, 6), "float64")
    for i in range(6):
        {store}
"""
    return gradient_of('R.call_tir(k, (x,), out=R.Tensor((6,), "float64"))', kernel)


def test_gradients_flow_through_floordiv_and_floormod_with_negative_terms():
    module = through_kernel("out[i] = x[(7 - 2 * i) % 6] * x[(7 - 2 * i) // 8 + 1]")
    x, dy = (
        torch.tensor(ramp(6, dtype="f8"), requires_grad=True),
        torch.arange(1.0, 7.0, dtype=torch.float64),
    )
    at = 7 - 2 * torch.arange(6)
    (expected,) = torch.autograd.grad(x[at % 6] * x[at // 8 + 1], x, dy)
    np.testing.assert_array_equal(run(module, x.detach().numpy(), dy.numpy())[0], expected)


@pytest.mark.parametrize(
    "lines",
    [
        ["out[5 - i] = x[i]"],
        ["out[i] = T.if_then_else(i > 0, T.if_then_else(3 // i < 2, x[i], 0.0), 0.0)"],
        [
            'with T.block("b", spatial=[i]):',
            "    h[i] = T.if_then_else(i > 0, out[i - 1], x[i])",
            "    out[i] = h[i]",
        ],
        [
            "for j in range(i + 1):",
            "    t[i, j] = T.if_then_else(j > 0, t[i, j - 1], x[j])",
            "@",
            "out[i] = t[i, i]",
        ],
        [
            "for r in range(6):",
            '    with T.block("b", spatial=[i], reduce=[r]):',
            "        with T.init():",
            "            h[i] = 1.0",
            "            out[i] = 0.0",
            "        out[i] *= x[r]",
            "        h[i] += x[r]",
        ],
    ],
    ids=["scatter", "guarded divisor", "mutual scan", "triangular scan", "swapped inits"],
)
def test_a_kernel_that_is_no_tensor_expression_is_declined(lines):
    body = "\n        ".join(lines).replace("    @", "for i in range(6):")
    with pytest.raises(compiler.UnsupportedError, match="cannot differentiate"):
        run(through_kernel(body), *[ramp(6, dtype="f8")] * 2)


def test_a_power_is_flat_where_either_operand_is_zero():
    zero, inputs = 'R.const((), "float64", [0])', (np.float64([0, 1, 2, 3, 4, 5]), np.ones(6))
    assert not run(gradient_of(f"R.power(x, {zero})"), *inputs)[0].any()
    assert not run(gradient_of(f"R.power({zero}, x)"), *inputs)[0][1:].any()


@pytest.mark.parametrize(
    ("op", "x"),
    [("prod", [2, 0, 3, 1, 1, 1]), ("prod", [2, 0, 3, 0, 1, 1]), ("max", [1, 4, 4, 0, 0, 0])],
)
def test_zeros_in_a_product_and_ties_in_a_maximum(op, x):
    module = gradient_of(f"R.broadcast_to(R.{op}(x), shape=[6])")
    inputs = np.float64(x), np.ones(6)
    tensor = torch.tensor(inputs[0], requires_grad=True)
    (expected,) = torch.autograd.grad(
        6 * (tensor.prod() if op == "prod" else tensor.amax()), tensor
    )
    np.testing.assert_array_equal(run(module, *inputs)[0], expected)


def torch_results(module, inputs):
    wide = [array.astype("float64") for array in inputs]
    forward = torch.nn.functional.conv2d(*map(torch.from_numpy, wide[:2]), padding=1)
    return [forward.numpy(), *autograd(module.function["convolve"], *wide)]


def assert_close(actual, expected):
    """Winograd's error goes with the largest value, and not with each element."""
    for mine, theirs in zip(arrays_in(actual), expected, strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=0, atol=2e-5 * np.abs(theirs).max())


def test_founding_report_4_at_full_size():
    case = load_case(FOUNDING / "4-winograd-gradient.fzr")
    direct = parse(compiler.format_module(case.module).replace('"winograd"', '"direct"'))
    # Centred, so that no large mean hides an error.
    inputs = [array - 0.5 for array in case.arrays()[0]]
    winograd = run(case.module, *inputs, llvm_opt=2)
    assert_close(winograd, torch_results(case.module, inputs))
    assert_close(winograd, arrays_in(run(direct, *inputs, llvm_opt=2)))


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 200, 50))
def test_founding_report_4_under_200_random_schedules(first):
    case = load_case(FOUNDING / "4-winograd-gradient-reduced.fzr")
    inputs = [array - 0.5 for array in case.arrays()[0]]
    direct = arrays_in(
        run(parse(compiler.format_module(case.module).replace('"winograd"', '"direct"')), *inputs)
    )
    bounds, expected = Reference(case.module)(*inputs), torch_results(case.module, inputs)
    cut = compiler.DEFAULT_PASSES.index("ApplySchedule")
    fused = compiler.run_passes(case.module, compiler.DEFAULT_PASSES[:cut])
    fired, texts = set(), set()
    for seed in range(first, first + 50):
        executable = compiler.compile_module(
            fused,
            compiler.DEFAULT_PASSES[cut:],
            compiler.Options(llvm_opt=0, verify_each=True),
            schedule=draw_schedule(SeededDraw(seed), 12),
            on_rule=fired.add,
        )
        result = executable(*inputs, memory=compiler.GuardedMemory())
        assert_within(bounds, result)
        assert_close(result, expected)
        assert_close(result, direct)
        texts.add(executable.llvm_ir)
    assert len(texts) >= 48
    assert fired >= {f"schedule.{name}" for name in PRIMITIVES}


def test_the_compute_dag_prints():
    module = compiler.run_passes(
        load_case(FOUNDING / "4-winograd-gradient.fzr").module, ["Gradient"]
    )
    lines = compiler.format_dag(module.kernel["conv2d_adjoint"]).splitlines()
    assert lines[0] == "x = placeholder float32[1, 512, 7, 7]"
    assert (
        "d_inverse[i2 % 2, i3 % 2, i1, 16 * i0 + 4 * (i2 // 2) + i3 // 2] += "
        "d_conv[i0, i1, i2, i3] for i0 < 1, i2 < 7, i3 < 7"
    ) in lines


def test_a_scan_that_cannot_be_verified_in_reverse_is_declined():
    module = compiler.parse_module("""
@T.prim_func
def scan(a: T.Buffer((3, 3), "float32"), out: T.Buffer((3, 3), "float32")):
    for i, j in T.grid(3, 3):
        out[i, j] = T.if_then_else(j >= 2, out[(i * i) // 3, j - 2], a[i, j])

@R.function(private=True)
def f(x: R.Tensor((3, 3), "float32")):
    return R.call_tir(scan, (x,), out=R.Tensor((3, 3), "float32"))

@R.function
def main(x: R.Tensor((3, 3), "float32")):
    return R.grad(f, (x, x))
""")
    with pytest.raises(compiler.UnsupportedError, match="in reverse"):
        compiler.run_passes(module, ["Gradient"])
