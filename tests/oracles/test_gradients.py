"""The expected gradients, against torch autograd in float64, and mini at tiny values."""

from dataclasses import replace

import numpy as np
import pytest

from fuzzir_compiler import Options, compile_module, ir
from fuzzir_oracles import Contract, Reference
from gradients import DIFFERENTIABLE, autograd, gradient_case
from support import case_of


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_bound_holds_autograd_and_is_narrow(name):
    narrow = total = 0
    for seed in range(12):
        forward, module, inputs = gradient_case(name, "float64", seed)
        if forward.types()[forward.result].dtype != "float64":
            continue
        # An operand that meets itself ties everywhere, and large ones are ill-conditioned.
        is_repeated = any(len(set(b.value.args)) < len(b.value.args) for b in forward.body)
        is_plain = not is_repeated and all((np.abs(x) < 100).all() for x in inputs)
        for bounds, actual in zip(
            Reference(module)(*inputs), autograd(forward, *inputs), strict=True
        ):
            assert bounds.contains(actual).all(), (forward, inputs, bounds, actual)
            if not is_plain:
                continue
            narrow += int((bounds.radius <= 1e-9 * np.maximum(np.abs(actual), 1)).sum())
            total += int((~bounds.unknown).sum())
    assert narrow >= 0.9 * total > 0


def float32_gradients(op, operands, seed, **attributes):
    """Their bounds, and the mini compiler's values. A further operand is the weight."""
    arrays = [np.float32(each) for each in (*operands, seed)]
    types = [ir.TensorType(each.shape, "float32") for each in arrays]
    b = ir.FunctionBuilder()
    params = [b.param("x", each) for each in types[:-1]]
    if len(params) > len(ir.OPERATORS[op].operands):
        attributes["weight"] = params.pop()
    forward = replace(b.finish(b.op(op, *params, **attributes)), name="forward", private=True)
    b = ir.FunctionBuilder(callees=ir.Module((forward,)))
    call = ir.Call("forward", tuple(b.param("x", each) for each in types), gradient=True)
    module = ir.Module((forward, b.finish(b.emit(call))))
    compiled = compile_module(module, options=Options(llvm_opt=0))
    return zip(Reference(module)(*arrays), compiled(*arrays), strict=True)


TINY_ROW, SEED = [[[0, 3e-16, 1e-15]]], [[[1e-16, 0, 3e-16]]]


@pytest.mark.parametrize(
    ("op", "operands", "seed", "attributes"),
    [
        ("layer_norm", (TINY_ROW, [1e-16] * 3), SEED, {"axes": (2,), "epsilon": 0.0}),
        ("rms_norm", (TINY_ROW, [1e-16] * 3), SEED, {"axes": (2,), "epsilon": 0.0}),
        ("group_norm", (TINY_ROW, [1e-16]), SEED, {"groups": 1, "epsilon": 0.0}),
        ("instance_norm", (TINY_ROW, [1e-16]), SEED, {"epsilon": 0.0}),
        ("batch_norm", (TINY_ROW, [0], [1e-30], [1e-16]), SEED, {"epsilon": 0.0}),
        ("divide", ([1e-44], [1e-36]), [1e-39], {}),
        ("power", ([1e-30], [1e-36]), [1e-10], {}),
    ],
)
def test_bound_holds_an_underflow_that_a_large_factor_magnifies(op, operands, seed, attributes):
    for bounds, actual in float32_gradients(op, operands, seed, **attributes):
        assert bounds.contains(actual).all() and not bounds.unknown.any()


def test_tiny_values_that_do_not_underflow_keep_a_narrow_bound():
    found = float32_gradients(
        "layer_norm", ([0, 3e-9, 1e-8],), [1e-9, 0, 0], axes=(0,), epsilon=0.0
    )
    ((bounds, actual),) = found
    assert bounds.contains(actual).all() and (bounds.radius < 1e-3 * np.abs(actual)).all()


@pytest.mark.parametrize(
    ("result", "x", "allows_nan"),
    [("pair[1]", 0, True), ("pair[1]", 4, False), ("x", 0, False)],
)
def test_an_unused_field_of_a_tuple_may_pass_back_zero_times_its_slope(result, x, allows_nan):
    text = f"""
    @R.function(private=True)
    def forward(x: R.Tensor((), "float64")):
        pair = (R.sqrt(x), x)
        return {result}

    @R.function
    def main(x: R.Tensor((), "float64"), seed: R.Tensor((), "float64")):
        return R.grad(forward, (x, seed))
    """
    inputs = np.array(x, "float64"), np.array(3.0)
    (bounds,) = Reference(case_of(text, *inputs).module)(*inputs)
    assert bounds.contains(np.array(3.0))
    assert bounds.contains(np.array(np.nan)) == allows_nan
    assert allows_nan or bounds.radius < 1e-12


@pytest.mark.parametrize(("x", "may_tie"), [(-1e-308, True), (-1e-300, False)])
def test_a_flushed_operand_may_tie_for_the_maximum(x, may_tie):
    text = """
    @R.function(private=True)
    def forward(x: R.Tensor((2,), "float64")):
        return R.max(x)

    @R.function
    def main(x: R.Tensor((2,), "float64"), seed: R.Tensor((), "float64")):
        return R.grad(forward, (x, seed))
    """
    inputs = np.array([x, 0]), np.array(2.0)
    (bounds,) = Reference(case_of(text, *inputs).module, Contract(subnormals=False))(*inputs)
    assert bounds.contains(np.array([2.0, 0])).all() == may_tie
