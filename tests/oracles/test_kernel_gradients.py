"""The expected gradients of hand-written kernels, and the focused generator that asks for them."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import fuzzir_compiler as compiler
from fuzzir.generate.focused import gradients
from fuzzir.targets.mini.adapter import MiniTarget
from fuzzir.targets.mini.generation import KERNEL_GRADIENT
from fuzzir_compiler import ir
from fuzzir_compiler.kernel import adjoint
from fuzzir_oracles import Reference
from fuzzir_oracles.errors import TooLargeError
from fuzzir_oracles.judge import Status, judge
from fuzzir_oracles.reference.derivatives import SLOPES
from support import focused_cases, generator_of, parse

X, DY = np.float64([0.5, -1.25, 2, 0.75]), np.float64([1, 2, -3, 5])
PRIMITIVES = [op for op, (_, dtypes) in ir.PRIMITIVES.items() if "float64" in dtypes]


def through(body):
    tensor = 'R.Tensor((4,), "float64")'
    lines = "\n    ".join(body.strip().splitlines())
    return parse(f"""
@T.prim_func
def k(x: T.Buffer((4,), "float64"), out: T.Buffer((4,), "float64")):
    {lines}

@R.function(private=True)
def f(x: {tensor}):
    return R.call_tir(k, (x,), out={tensor})

@R.function
def main(x: {tensor}, dy: {tensor}):
    return R.grad(f, (x, dy))
""")


def by_differences(module, x, dy, step=1e-6):
    forward = replace(module.function["f"], name="main", private=False)
    value = Reference(ir.Module((forward,), module.kernels))
    nudges = step * np.eye(len(x))
    return [(value(x + e).centre - value(x - e).centre) @ dy / (2 * step) for e in nudges]


KERNELS = {
    "gather": """
for i in range(4):
    out[i] = x[(3 - 2 * i) % 4] * x[i // 2]
""",
    "overwrite": """
for i in range(4):
    out[i] = T.exp(x[i])
for i in range(2):
    out[2 * i] = out[2 * i + 1] * x[0]
""",
    "scan": """
for i in range(4):
    out[i] = T.if_then_else(i > 0, out[i - 1] * x[i] + x[0], x[i])
""",
    "select": """
for i in range(4):
    out[i] = T.if_then_else(x[i] > 0.0, T.sqrt(x[i]), x[3 - i] * x[i])
""",
    "scatter": """
for i in range(4):
    out[i] = x[i]
for k in range(4):
    with T.block("b", reduce=[k]):
        out[k // 2] += x[k] * x[3 - k]
""",
    "through integers": """
for i in range(4):
    out[i] = x[i] * T.cast(T.cast(x[i] + 0.1, "int32"), "float64")
""",
    **{
        name: f"""
for i in range(4):
    for k in range(3):
        with T.block("b", spatial=[i], reduce=[k]):
            with T.init():
                out[i] = x[i] / 3.0
            out[i] = {update}
"""
        for name, update in {
            "sum": "out[i] + x[(i + k) % 4] * x[k]",
            "product": "out[i] * x[(i + k) % 4]",
            "maximum": "T.maximum(out[i], x[(i + k) % 4] - 1.0)",
            "in order": "out[i] * x[k] + x[i]",
        }.items()
    },
}


@pytest.mark.parametrize("name", KERNELS)
def test_the_bound_is_narrow_and_agrees_with_finite_differences(name):
    module = through(KERNELS[name])
    (bounds,) = Reference(module)(X, DY)
    assert (bounds.radius < 1e-11).all()
    np.testing.assert_allclose(bounds.centre, by_differences(module, X, DY), atol=1e-7)


def test_every_float_primitive_has_a_slope():
    assert {op for op in PRIMITIVES if ir.kernel.result_dtype(op, "float64") != "bool"} <= {*SLOPES}


def test_a_tie_may_be_shared_in_any_way_and_an_infinite_slope_is_unknown():
    (tied,) = Reference(through("for i in range(4):\n    out[i] = T.maximum(x[i], 2.0)"))(X, DY)
    assert all(tied.contains(np.float64([0, 0, share, 0])).all() for share in (0, -1.5, -3))
    assert not tied.contains(np.float64([0, 0, -3.1, 0])).all()
    (steep,) = Reference(through("for i in range(4):\n    out[i] = T.sqrt(x[i])"))(X * X - 0.25, DY)
    assert steep.unknown[0]


def test_a_long_run_is_given_up():
    body = (
        "for i in range(4):\n    out[i] = x[i]\nfor k in range(3000):\n    out[0] = out[0] * x[1]"
    )
    with pytest.raises(TooLargeError, match="walked backwards"):
        Reference(through(body))(X, DY)


def verdicts(generator, count):
    for case, expectation in focused_cases(generator, count):
        yield judge(expectation, MiniTarget().run(case, mock.Mock())).status


def test_focused_cases_pass_or_are_declined():
    seen = list(verdicts(KERNEL_GRADIENT, 40))
    assert Status.FAIL not in seen
    assert seen.count(Status.PASS) > seen.count(Status.UNSUPPORTED) > 0


@pytest.mark.parametrize("guard", ["_starts_afresh", "_runs_forward"])
def test_focused_cases_show_a_compiler_that_should_have_declined(monkeypatch, guard):
    monkeypatch.setattr(adjoint, guard, lambda *_: True)
    assert Status.FAIL in verdicts(KERNEL_GRADIENT, 300)


def test_the_gradient_of_operators_may_not_be_declined(monkeypatch):
    monkeypatch.setattr(adjoint, "_runs_forward", lambda *_: False)
    with pytest.raises(compiler.UnsupportedError):
        next(verdicts(generator_of(gradients.add_primitives), 1))
