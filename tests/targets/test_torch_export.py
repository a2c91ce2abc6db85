"""The exported model, run eagerly, keeps the reference's bounds."""

from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("torch")

from fuzzir.case import Case
from fuzzir.errors import UnsupportedError
from fuzzir.export.literals import IMPORTS
from fuzzir.export.program import flatten
from fuzzir.export.torch.model import functions_called, model_source, supports, why_unsupported
from fuzzir.export.torch.operators import RULES
from fuzzir.run.check import Checker
from fuzzir.targets.inductor.contract import CONTRACT as INDUCTOR
from fuzzir.targets.iree.contract import CONTRACT as IREE
from fuzzir.targets.scripted import define, with_bfloat16_as_bits
from fuzzir.targets.torch_float64 import TorchFloat64
from fuzzir_compiler import ir, parse_module
from fuzzir_oracles import Contract, Reference
from fuzzir_oracles.bounded import leaves
from single_calls import TORCH_CALLS, single_call

pytestmark = pytest.mark.filterwarnings("ignore:var\\(\\). degrees of freedom")

# Eager calls the same kernels of oneDNN as Inductor, which use a CPU's bfloat16 instructions.
EAGER = Contract(
    sqrt_ulps=1,
    half_formula_ulps=1.5,
    signed_zeros=False,
    bfloat16_flushes=INDUCTOR.bfloat16_flushes,
)
IN_HALVES = replace(EAGER, half_accumulator="own")
# Eager keeps partial results of these in the operands' 16 bits.
ROUNDS_INSIDE = {
    *("instance_norm", "group_norm", "log_softmax", "attention", "resize2d"),
    *("interpolate2d", "interpolate3d", *INDUCTOR.half_partials),
}
EXPORTED = [(name, dtype) for name, dtype in TORCH_CALLS if name in RULES]


def run(module, inputs, *, in_float64=False, sizes=None):
    names = define(IMPORTS + model_source(flatten(module, sizes), in_float64=in_float64))

    def call(*arrays):
        return list(map(names["to_numpy"], names["Model"]()(*map(names["to_torch"], arrays))))

    return with_bfloat16_as_bits(call)(*map(np.array, inputs))


def assert_within_bounds(module, inputs, outputs, contract=EAGER):
    for bounds, actual in zip(leaves(Reference(module, contract)(*inputs)), outputs, strict=True):
        assert (actual.shape, str(actual.dtype)) == (bounds.shape, bounds.dtype)
        assert bounds.contains(actual, signed_zeros=False).all(), (bounds, actual)


def call_of(call, *inputs):
    params = (
        f'{name}: R.Tensor({x.shape}, "{x.dtype}")' for name, x in zip("xyz", inputs, strict=False)
    )
    return parse_module(f"@R.function\ndef main({', '.join(params)}):\n    return R.{call}\n")


def counting(*shape, dtype="float32"):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def meets_open_bug(step):
    """inductor-attention-mask-rank.fzr, in corpora/upstream."""
    mask = step.attributes.get("mask")
    return mask is not None and mask.rank < 2


def test_hard_swish_may_overflow_before_it_divides():
    x = np.float32([5e37, 7.5e37])
    module = call_of("hard_swish(x)", x)
    assert_within_bounds(module, [x], run(module, [x]))
    assert Reference(module, EAGER)(x).contains(np.float32([np.inf] * 2)).tolist() == [False, True]


def test_iree_may_overflow_in_16_bits_where_eager_does():
    x = np.float16([282, 65504]).reshape(1, 1, 2, 1, 1)
    module = call_of("adaptive_avg_pool3d(x, size=[5, 5, 2])", x)
    assert_within_bounds(module, [x], run(module, [x]), IREE)


def test_every_operator_has_a_rule_but_the_one_that_torch_lacks():
    assert ir.OPERATORS.keys() - RULES.keys() == {"roi_align"}
    assert all(supports(*call) for call in EXPORTED)


@pytest.mark.parametrize("call", ['cast(x, dtype="uint16")', 'bitcast(x, dtype="uint16")'])
def test_a_uint16_is_declined_and_not_taken_for_bits(call):
    program = flatten(call_of(call, counting(2, dtype="bfloat16")))
    assert "uint16" in why_unsupported(program.steps[0])
    with pytest.raises(UnsupportedError, match="uint16"):
        model_source(program)


@pytest.mark.parametrize(("name", "dtype"), EXPORTED)
def test_operator(name, dtype):
    checked = 0
    for seed in range(6):
        module, inputs = single_call(name, dtype, seed + 10 * ir.DTYPES.index(dtype))
        if any(why_unsupported(step) or meets_open_bug(step) for step in flatten(module).steps):
            continue
        outputs, checked = run(module, inputs), checked + 1
        assert_within_bounds(module, inputs, outputs, IN_HALVES if name in ROUNDS_INSIDE else EAGER)
    assert checked


@pytest.mark.parametrize(("name", "dtype"), EXPORTED)
def test_operator_in_float64(name, dtype):
    for seed in range(3):
        module, inputs = single_call(name, dtype, seed + 10 * ir.DTYPES.index(dtype))
        if any(f'"{each}"' in ir.format_module(module) for each in ir.WIDE_UNSIGNED):
            continue
        expected, outputs = Reference(module, EAGER)(*inputs), run(module, inputs, in_float64=True)
        for bounds, actual in zip(leaves(expected), outputs, strict=True):
            assert actual.dtype == ("float64" if bounds.is_float else bounds.dtype)
            with np.errstate(over="ignore"):
                assert bounds.contains(actual.astype(bounds.dtype), signed_zeros=False).all()


@pytest.mark.parametrize(
    ("call", "inputs"),
    [
        ("softplus(x)", [np.float64([21, 30])]),
        ("sum(x, axes=[])", [counting(2, 3, dtype="int8")]),
        ("variance(x, axes=[], keepdims=True)", [counting(2, 3)]),
        ("max(x, keepdims=True)", [counting()]),
        ("prod(x, axes=[2, 0], keepdims=True)", [counting(2, 3, 2, dtype="int16")]),
        ("pad(x, widths=[1, 0], value=9007199254740993)", [counting(2, dtype="int64")]),
        ("pad(x, widths=[1, 1], value=1e9)", [counting(2, dtype="float16")]),
        ('pad(x, widths=[1, 0, 0, 0, 0, 0, 1, 1], mode="reflect")', [counting(2, 1, 2, 3)]),
        ('pad(x, widths=[2, 1], mode="replicate")', [np.array([True, False])]),
        ("strided_slice(x, axes=[0], begin=[9], end=[-9], strides=[-2])", [counting(6)]),
        ("strided_slice(x, axes=[-1], begin=[-9], end=[None], strides=[-1])", [counting(6)]),
        ("take(x, y, axis=1)", [counting(2, 3), np.array(-1, "int32")]),
        ("max_pool1d(x, window=[2], padding=[1])", [counting(1, 1, 3, dtype="int8")]),
        ('arange(start=5, stop=0, dtype="int32")', []),
        ('arange(start=2047, stop=2060, step=3, dtype="float16")', []),
        ("split(x, sections=3)", [counting(0, 2)]),
    ],
)
def test_where_torch_means_something_else(call, inputs):
    module = call_of(call, *inputs)
    assert_within_bounds(module, inputs, run(module, inputs))


@pytest.mark.parametrize(
    ("call", "inputs"),
    [
        ("min(x, axes=[0])", [counting(0, 2, dtype="int8")]),
        ("max_pool2d(x, window=[3, 3])", [counting(1, 1, 2, 2)]),
        ("avg_pool1d(x, window=[2], padding=[1], count_padding=True)", [counting(1, 1, 0)]),
        ("conv1d(x, y, padding=[1])", [counting(1, 1, 0), counting(1, 1, 1)]),
        ("resize2d(x, size=[3, 3])", [counting(1, 0, 2, 2)]),
        ('pad(x, widths=[0, 0, 1, 1], mode="reflect")', [counting(0, 3)]),
        ("instance_norm(x)", [counting(2, 2, 1)]),
        ("instance_norm(x, weight=y)", [counting(0, 2, 3), counting(2)]),
    ],
)
def test_what_is_declined_eager_rejects_and_float64_takes(call, inputs):
    module = call_of(call, *inputs)
    assert why_unsupported(flatten(module).steps[0])
    with pytest.raises((RuntimeError, IndexError, ValueError)):
        run(module, inputs)
    (actual,) = run(module, inputs, in_float64=True)
    assert_within_bounds(module, inputs, [actual.astype(inputs[0].dtype)])


@pytest.mark.parametrize(
    ("call", "x", "own"),
    [
        ("sign(x)", np.float32([np.nan, -2, 0]), "v0 = torch.sign(x0)"),
        (
            'attention(x, x, x, mask=R.const((), "bool", [True]))',
            counting(1, 2, 1, 2),
            "attn_mask=self.c0)",
        ),
        ("resize2d(x, size=[1, 82])", counting(1, 1, 1, 2), "v0 = F.interpolate(x0, [1, 82])"),
    ],
)
def test_only_the_float64_model_goes_round_a_bug_of_torch(call, x, own):
    module = call_of(call, x)
    assert own in model_source(flatten(module))
    (actual,) = run(module, [x], in_float64=True)
    assert_within_bounds(module, [x], [actual.astype(x.dtype)])


STRUCTURED = parse_module("""
@R.function(private=True)
def halves(t: R.Tensor((m, 2), "bfloat16")):
    return R.split(t, sections=2, axis=1)

@R.function
def main(x: R.Tensor((n, 2), "bfloat16")):
    parts = halves(x)
    scale = R.const((1,), "bfloat16", [0.1])
    scaled = R.multiply(parts[1], scale)
    rest = R.strided_slice(scaled, axes=[0], begin=[1], end=[None], strides=[1])
    return (R.reshape(rest, shape=[max(n - 1, 0)]), (x, scale), R.max(parts[0]))
""")


@pytest.mark.parametrize("size", [1, 3])
def test_functions_tuples_constants_and_symbolic_sizes(size):
    inputs = [counting(size, 2, dtype="bfloat16")]
    assert_within_bounds(STRUCTURED, inputs, run(STRUCTURED, inputs))


def test_float64_rounds_each_result_to_its_dtype():
    """Or it would side with a compiler that skips a rounding, and put that bug in doubt."""
    module = parse_module("""
@R.function
def main(x: R.Tensor((), "float32"), y: R.Tensor((), "float32")):
    third = R.divide(x, y)
    return (third, R.cast(third, dtype="float16"))
""")
    outputs = run(module, [np.float32(1), np.float32(3)], in_float64=True)
    assert outputs == [float(np.float32(1 / 3)), float(np.float16(1 / 3))]


def test_the_float64_target_takes_any_settings_and_empty_axes():
    inputs = tuple((ir.TensorData.of(counting(size, 2, dtype="bfloat16")),) for size in (2, 0))
    case = Case(STRUCTURED, inputs, passes=("fuse_ops",), options=(("level", 3),))
    with Checker(TorchFloat64()) as checker:
        full, empty = (each.result for each in checker.run(case).runs)
    assert full[0].dtype == "float64"
    assert full[0].tolist() == [0.30078125]
    assert (full[2], empty[2]) == (2, -np.inf)


@pytest.mark.parametrize(
    ("call", "name"),
    [("floor_mod(x, y)", "torch.remainder"), ("take(x, y)", "Tensor.__getitem__")],
)
def test_an_operator_of_python_is_named_as_torch_names_it(call, name):
    module = call_of(call, counting(2, dtype="int32"), np.array(1, "int32"))
    assert functions_called(flatten(module))[0] == name
