"""Each field of a contract lets in what it names, and still keeps out what is plainly wrong."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzzir import generate_case
from fuzzir_oracles import Contract, NoResultError, Reference
from fuzzir_oracles.bounded import leaves
from support import parse

THIRD = np.float32(1 / 3)
TINY = np.float32(1e-40)
EIGHTH = 'R.const((), "float32", [0.125])'
RESCALED = {"rescaled": frozenset({"conv1d", "matmul"})}
IMAGE = "R.reshape(x, shape=[1, 1, 1])"


def const(value, rank=0, dtype="float32"):
    return f'R.const({(1,) * rank}, "{dtype}", [{float(value)}])'


def conv(weight, dtype="float32"):
    return f"R.conv1d({IMAGE}, {const(weight, 3, dtype)})"


def matmul(weight, dtype="float32"):
    return f"R.matmul(R.reshape(x, shape=[1, 1]), {const(weight, 2, dtype)})"


def batch_norm(x, mean, variance, dtype="float32"):
    return f"R.batch_norm({x}, {const(mean, 1, dtype)}, {const(variance, 1, dtype)}, epsilon=0.0)"


PAIR = "R.concat((R.flatten(x), R.flatten(y)))"
# The last one's exponential is a normal number, and its share of the sum is subnormal.
KEYS = 'R.const((1, 4, 1, 1), "float32", [0.0, 0.0, 0.0, -86.5])'
# The relaxation, a dtype, an expression, its operands, what it allows, and what it does not.
EXAMPLES = {
    "fused": (
        {"fused_multiply_add": True},
        "float32",
        "R.subtract(R.multiply(x, y), z)",
        (THIRD, 3, 1),
        float(THIRD) * 3 - 1,
        1e-6,
    ),
    "fused in float64": (
        {"fused_multiply_add": True},
        "float64",
        "R.subtract(R.multiply(x, y), z)",
        (0.1, 0.3, 0.1 * 0.3),
        1.6653345369377347e-18,
        1e-15,
    ),
    "unrounded sum": (
        {"excess_precision": True},
        "float16",
        "R.subtract(R.add(x, y), z)",
        (2048, 1, 2048),
        1,
        4,
    ),
    "overflow that never happens": (
        {"excess_precision": True},
        "float16",
        "R.subtract(R.add(x, y), z)",
        (60000, 60000, 60000),
        60000,
        None,
    ),
    "casts that cancel": (
        {"excess_precision": True},
        "float32",
        'R.cast(R.cast(x, dtype="bfloat16"), dtype="float32")',
        (THIRD, 0, 0),
        THIRD,
        0.34,
    ),
    "regrouped": (
        {"reassociation": True},
        "float32",
        "R.subtract(R.add(x, y), z)",
        (0.1, 1000, 1000),
        0.1,
        0.101,
    ),
    "regrouped, after a sum that rounds to an integer": (
        {"reassociation": True},
        "float32",
        "R.subtract(R.add(x, y), y)",
        (1e-30, 1, 0),
        1e-30,
        1e-5,
    ),
    "gathered shifts, after a sum that cancels": (
        {"reassociation": True},
        "float32",
        f"R.add({const(6e-8)}, R.subtract({const(1)}, x))",
        (1, 0, 0),
        2.0**-23,
        1e-5,
    ),
    "gathered shifts, of which one is lost": (
        {"reassociation": True},
        "float32",
        f"R.subtract({const(6e-9)}, R.negative(R.subtract(x, {const(1)})))",
        (1, 0, 0),
        0,
        1e-5,
    ),
    "a factor that is taken into a sum": (
        {"reassociation": True},
        "float32",
        f"R.multiply(R.add(x, {const(-3)}), {const(THIRD)})",
        (3, 0, 0),
        float(THIRD) * 3 - 1,
        1e-5,
    ),
    "fused reciprocal": (
        {"fused_reciprocal": True},
        "float32",
        "R.multiply(R.divide(x, y), z)",
        (1, 3, 5),
        np.float32(5) / np.float32(3),
        1.666667,
    ),
    "fused reciprocal that rounds to an integer": (
        {"fused_reciprocal": True},
        "float64",
        "R.multiply(R.divide(x, y), z)",
        (1, 0.1, 0.3),
        0.3 / 0.1,
        3 + 1e-14,
    ),
    "fused reciprocal that overflows": (
        {"fused_reciprocal": True},
        "float32",
        "R.multiply(R.divide(x, y), z)",
        (1, TINY, TINY),
        1,
        None,
    ),
    "folded scale": (
        {"rescaled": frozenset({"matmul"})},
        "float32",
        "R.matmul(R.concat((R.flatten(x), R.flatten(y))), R.broadcast_to(z, shape=[2]))",
        (7645, -7643, 1),
        2.0005,
        2.1,
    ),
    "late scale, after an overflow": (
        {"late_scales": True},
        "float32",
        f"R.matmul(R.permute_dims(R.multiply({EIGHTH}, R.flatten(x)), axes=[0]), R.flatten(y))",
        (3e38, 2, 0),
        np.inf,
        None,
    ),
    "late scale, with no underflow": (
        {"late_scales": True},
        "float32",
        f"R.matmul(R.multiply(R.flatten(x), {EIGHTH}), R.flatten(y))",
        (2.0**-149, 2.0**100, 0),
        2.0**-52,
        2.0**-51,
    ),
    "late scale, by a reciprocal that overflows": (
        {"late_scales": True},
        "float32",
        'R.divide(R.matmul(R.flatten(x), R.flatten(y)), R.const((), "float32", [1e-40]))',
        (1e-20, 1e-10, 0),
        np.inf,
        None,
    ),
    "late scale, infinite in 16 bits": (
        {"late_scales": True},
        "float16",
        'R.matmul(R.broadcast_to(x, shape=[2]), R.multiply(R.const((), "float16", [inf]),'
        " R.concat((R.flatten(y), R.flatten(z)))))",
        (1, 0, 1),
        np.inf,
        None,
    ),
    "reciprocal": (
        {"division_ulps": 2},
        "float32",
        "R.divide(x, y)",
        (5, 3, 0),
        np.float32(5) * THIRD,
        1.66667,
    ),
    "flushed": ({"subnormals": False}, "float32", "R.multiply(x, y)", (TINY, 1e30, 0), 0, 1e-9),
    **{
        f"flushed within {name}": ({"subnormals": False}, "float32", call, operands, allowed, wrong)
        for name, (call, operands, allowed, wrong) in {
            "std": (f"R.std({PAIR})", (1e-20, -1e-20, 0), 0, 1e-18),
            "vector_norm": (f"R.vector_norm({PAIR})", (1e-20, 1e-20, 0), 0, 1e-18),
            "prod": (f"R.prod(R.concat(({PAIR}, R.flatten(z))))", (1e-20, 1e-19, 1e30), 0, 1e-6),
            "layer_norm": (f"R.max(R.layer_norm({PAIR}))", (1.2e-38, 0, 0), 3.8e-36, 1e-34),
            "rms_norm": (
                "R.rms_norm(R.flatten(x), weight=R.flatten(y), epsilon=1e30)",
                (1e-24, 1e10, 0),
                0,
                1e-26,
            ),
            "scatter": (
                'R.scatter_elements(R.flatten(x), R.const((2,), "int64", [0, 0]), '
                'R.concat((R.flatten(y), R.flatten(z))), reduction="multiply")',
                (1e-20, 1e-19, 1e30),
                0,
                1e-6,
            ),
            "einsum": (
                f'R.einsum({PAIR}, y=R.flatten(z), equation="i,j->j")',
                (1.5e-38, -1.2e-38, 1e30),
                0,
                1e-7,
            ),
            "a long matmul": (
                "R.matmul(R.broadcast_to(x, shape=[200]), R.broadcast_to(y, shape=[200]))",
                (1e-19, 1e-19, 0),
                0,
                1e-35,
            ),
            "attention": (
                f"R.attention({const(1, 4)}, {KEYS}, "
                'R.multiply(x, R.const((1, 4, 1, 1), "float32", [0.0, 0.0, 0.0, 1.0])))',
                (1e30, 0, 0),
                0,
                1e-6,
            ),
            "quantize": (
                'R.cast(R.quantize(R.flatten(x), y, R.const((), "int8", [0])), dtype="float32")',
                (3e38, 1e38, 0),
                0,
                4,
            ),
            "nll_loss": (
                'R.nll_loss(R.reshape(x, shape=[1, 1]), R.const((1,), "int64", [0]), '
                "weight=R.flatten(y))",
                (-1e-20, 1e-19, 0),
                0,
                1e-17,
            ),
        }.items()
    },
    "flushed on bfloat16": (
        {"bfloat16_flushes": frozenset({"matmul"})},
        "bfloat16",
        "R.matmul(R.flatten(x), R.flatten(y))",
        (2.0**-128, 2.0**100, 0),
        0,
        1e-8,
    ),
    "either zero": (
        {"signed_zeros": False},
        "float32",
        "R.divide(x, R.negative(y))",
        (1, 0, 0),
        np.inf,
        None,
    ),
    "approximated": (
        {"approximated": frozenset({"sigmoid"})},
        "float32",
        "R.sigmoid(x)",
        (-20, 0, 0),
        0,
        1e-5,
    ),
    "stated tolerance": (
        {"tolerances": frozenset({("exp", "float32", 0.01)})},
        "float32",
        "R.exp(x)",
        (0, 0, 0),
        1.015,
        1.03,
    ),
    "multiplied in 16 bits": (
        {"half_partials": frozenset({"prod"})},
        "bfloat16",
        "R.prod(R.broadcast_to(x, shape=[3]))",
        (1.1015625, 0, 0),
        1.328125,
        1.5,
    ),
    "a folded factor of zero": (
        RESCALED,
        "float32",
        f"R.multiply({conv(1)}, {const(-0.0)})",
        (3, 0, 0),
        0.0,
        1e-30,
    ),
    "a folded subnormal factor": (
        RESCALED,
        "float32",
        f"R.multiply({conv(0.25)}, {const(1e-45)})",
        (76, 0, 0),
        0,
        1e-40,
    ),
    "a normal factor that makes a weight underflow": (
        RESCALED,
        "float32",
        f"R.multiply({const(1e-20)}, {conv(1e-30)})",
        (1e30, 0, 0),
        0,
        1e-10,
    ),
    "a divisor that makes a weight overflow": (
        RESCALED,
        "float32",
        f"R.divide({conv(1e30)}, {const(1e-20)})",
        (1e-30, 0, 0),
        np.inf,
        None,
    ),
    "a factor folded past a bias and a step that does nothing": (
        RESCALED,
        "float32",
        f"R.multiply(R.tile(R.add({conv(1e-30)}, {const(1)}), repeats=[1, 1, 1]), {const(1e-20)})",
        (1e30, 0, 0),
        1e-20,
        1e-10,
    ),
    "a factor folded into a convolution of constants": (
        RESCALED,
        "float32",
        f"R.multiply(R.conv1d({const(1e30, 3)}, {const(1e-30, 3)}), {const(1e-20)})",
        (0, 0, 0),
        0,
        1e-10,
    ),
    "two biases folded into one": (
        RESCALED,
        "float32",
        f"R.subtract(R.add({conv(1)}, {const(1000)}), {const(1000)})",
        (1e-6, 0, 0),
        1e-6,
        1e-5,
    ),
    "a batch norm folded into a convolution in 16 bits": (
        RESCALED,
        "float16",
        batch_norm(conv(1, "float16"), 4, 1.079, "float16"),
        (0, 0, 0),
        -3.857,
        -3.9,
    ),
    "a batch norm that makes a matmul's weight underflow": (
        RESCALED,
        "float32",
        batch_norm(matmul(1e-30), 0, 1e36),
        (1e30, 0, 0),
        0,
        1e-10,
    ),
    "NaN lost": (
        {"loses_nan": frozenset({"maximum"})},
        "float32",
        "R.maximum(x, y)",
        (np.nan, 2, 0),
        2,
        None,
    ),
    "NaN cancelled": (
        {"loses_nan": frozenset({"subtract"})},
        "float32",
        "R.subtract(x, x)",
        (np.inf, 0, 0),
        0,
        None,
    ),
    "sigmoid by its formula": (
        {"half_formula_ulps": 1.5},
        "float16",
        "R.sigmoid(x)",
        (-0.02834, 0, 0),
        0.4932,
        0.495,
    ),
    "NaN lost to a slope of 0": (
        {"loses_nan": frozenset({"multiply"})},
        "float32",
        "R.leaky_relu(x, alpha=0.0)",
        (-np.inf, 0, 0),
        0,
        None,
    ),
    "NaN lost to a tensor of slopes of 0": (
        {"loses_nan": frozenset({"multiply"})},
        "float32",
        "R.prelu(x, y)",
        (-np.inf, 0, 0),
        0,
        None,
    ),
    "NaN equal to itself": (
        {"equal_nans": True},
        "float32",
        'R.cast(R.equal(x, x), dtype="float32")',
        (np.nan, 0, 0),
        1,
        2,
    ),
    "empty window": (
        {"empty_windows": False},
        "float32",
        "R.avg_pool1d(R.broadcast_to(x, shape=[1, 1, 0]), window=[2], padding=[1])",
        (0, 0, 0),
        0,
        None,
    ),
    "saturated": (
        {"loses_overflow": frozenset({"sum"})},
        "int32",
        "R.sum(R.broadcast_to(x, shape=[2]))",
        (2**30, 0, 0),
        2**31 - 1,
        None,
    ),
    "not wrapped": (
        {"wrapping": False},
        "int32",
        "R.floor_divide(R.add(x, y), z)",
        (2**31 - 1, 1, 2),
        2**30 - 1,
        None,
    ),
    "taken not to wrap": (
        {"wrapping": False},
        "int32",
        "R.maximum(R.abs(x), y)",
        (-(2**31), 0, 0),
        -(2**31),
        None,
    ),
    "summed in 16 bits": (
        {"half_accumulator": "own"},
        "float16",
        "R.sum(R.broadcast_to(x, shape=[2100]))",
        (1, 0, 0),
        2048,
        9000,
    ),
}


def bounds_of(contract, dtype, expression, operands):
    params = ", ".join(f'{name}: R.Tensor((), "{dtype}")' for name in "xyz")
    module = parse(f"@R.function\ndef main({params}):\n    return {expression}\n")
    return Reference(module, contract)(*(np.array(x, dtype) for x in operands))


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_relaxation_allows_what_the_strict_contract_does_not(name):
    fields, dtype, expression, operands, allowed, wrong = EXAMPLES[name]
    strict, loose = (
        bounds_of(contract, dtype, expression, operands)
        for contract in (Contract(), Contract(**fields))
    )
    assert not strict.contains(np.array(allowed, dtype))
    assert loose.contains(np.array(allowed, dtype))
    assert loose.unknown if wrong is None else not loose.contains(np.array(wrong, dtype))


@pytest.mark.parametrize(
    ("fields", "dtype", "expression", "operands", "wrong"),
    [
        (
            {"loses_overflow": frozenset({"sum"})},
            "int64",
            "R.sum(R.concat((R.flatten(x), R.flatten(y))))",
            (1700000000000000001, 0, 0),
            1700000000000000000,
        ),
        (
            {"loses_overflow": frozenset({"prod"})},
            "int64",
            "R.prod(R.concat((R.flatten(x), R.flatten(y))))",
            (2**53 + 1, 3, 0),
            3 * 2**53 + 4,
        ),
        ({"loses_nan": frozenset({"subtract"})}, "float32", "R.subtract(x, y)", (np.nan, 1, 0), 0),
        (
            {"excess_precision": True},
            "float64",
            'R.cast(R.cast(x, dtype="float32"), dtype="float64")',
            (0.1, 0, 0),
            0.1,
        ),
        (RESCALED, "float32", f"R.multiply({IMAGE}, {const(-0.0)})", (3, 0, 0), 0.0),
    ],
)
def test_a_relaxation_excuses_no_more_than_it_names(fields, dtype, expression, operands, wrong):
    bounds = bounds_of(Contract(**fields), dtype, expression, operands)
    assert not bounds.contains(np.array(wrong, dtype), signed_zeros=True)


@pytest.mark.parametrize(
    "expression",
    [
        f"R.multiply({IMAGE}, {const(1e-45)})",
        f"R.multiply(R.relu({conv(1e-30)}), {const(1e-20)})",
        f"R.multiply({conv(1e-30)}, z)",
        f"R.multiply(R.conv1d({IMAGE}, R.reshape(y, shape=[1, 1, 1])), {const(1e-20)})",
        f"R.divide({const(1e-20)}, {conv(1e-30)})",
        f'R.multiply({conv(1e-30)}, R.const((2,), "float32", [1e-20, 2e-20]))',
        f"R.multiply(R.conv1d(R.broadcast_to(x, shape=[1, 1, 2]), {const(1e-30, 3)}), "
        'R.const((2,), "float32", [1e-20, 2e-20]))',
        f"R.multiply({matmul(1e-30)}, {const(1e-20)})",
    ],
    ids=[
        "no convolution",
        "an activation between",
        "the factor is an input",
        "the weight is an input",
        "the convolution is the divisor",
        "the factor broadcasts it",
        "the factor varies within a channel",
        "a matmul",
    ],
)
def test_a_factor_that_cannot_be_folded_may_not_lose_the_result(expression):
    bounds = bounds_of(Contract(**RESCALED), "float32", expression, (1e30, 1e-30, 1e-20))
    assert (bounds.lo > 0).all()


def test_a_batch_norm_with_no_layer_before_it_is_not_worked_out_in_16_bits():
    expression = batch_norm("R.reshape(x, shape=[1, 1])", 1000, 1.079, "float16")
    bounds = bounds_of(Contract(**RESCALED), "float16", expression, (1001, 0, 0))
    assert bounds.radius < 0.01


@pytest.mark.parametrize("layer", [conv, matmul])
def test_folding_may_not_overflow_float16(layer):
    expression = batch_norm(layer(1000, "float16"), 0, 1e-5, "float16")
    assert not bounds_of(Contract(**RESCALED), "float16", expression, (0, 0, 0)).unknown


@pytest.mark.parametrize(("axes", "is_folded"), [([0, 1], True), ([1, 0], False)])
def test_a_batch_norm_is_folded_only_along_the_columns_of_a_matmul(axes, is_folded):
    weight = 'R.const((1, 2), "float32", [1e-30, 1e-30])'
    product = f"R.permute_dims(R.matmul(R.broadcast_to(x, shape=[2, 1]), {weight}), axes={axes})"
    mean, variance = (f'R.const((2,), "float32", {each})' for each in ([0.0, 0.0], [1e36, 4e36]))
    expression = f"R.batch_norm({product}, {mean}, {variance})"
    bounds = bounds_of(Contract(**RESCALED), "float32", expression, (1e30, 0, 0))
    assert (bounds.contains(np.zeros((2, 2), "float32")) == is_folded).all()


def test_an_ordinary_folded_factor_costs_a_few_ulps():
    expression = f"R.multiply(R.add({conv(0.3)}, {const(0.7)}), {const(1.7)})"
    bounds = bounds_of(Contract(**RESCALED), "float32", expression, (1.1, 0, 0))
    assert bounds.radius < 2e-6


def test_attention_weights_in_16_bits():
    """exp(-1) rounds to 94 / 256, and then the two values cancel."""
    one, two = (f'R.Tensor((1, {count}, 1, 1), "bfloat16")' for count in (1, 2))
    module = parse(
        f"@R.function\ndef main(q: {one}, k: {two}, v: {two}):\n    return R.attention(q, k, v)"
    )
    inputs = [np.array(x, "bfloat16").reshape(1, -1, 1, 1) for x in ([1], [0, -1], [-94, 256])]
    strict, loose = (
        Reference(module, Contract(half_attention_weights=each))(*inputs) for each in (False, True)
    )
    zero = np.zeros((1, 1, 1, 1), "bfloat16")
    assert not strict.contains(zero)
    assert loose.contains(zero)
    assert not loose.contains(zero + 2)


def test_a_relaxation_at_the_edges_leaves_ordinary_values_exact():
    edges = Contract(
        loses_nan=frozenset({"maximum"}), loses_overflow=frozenset({"sum"}), subnormals=False
    )
    greatest = bounds_of(edges, "float32", "R.maximum(x, y)", (1, 2, 0))
    total = bounds_of(edges, "int32", "R.sum(R.broadcast_to(x, shape=[2]))", (7, 0, 0))
    assert (greatest.lo, greatest.hi, total.lo, total.hi) == (2, 2, 14, 14)


def test_other_nans_are_kept():
    contract = Contract(loses_nan=frozenset({"multiply"}), equal_nans=True)
    slopes = "R.leaky_relu(x, alpha=0.5)", "R.prelu(x, y)"
    for expression in (*slopes, "R.equal(x, y)", "R.not_equal(x, x)"):
        assert not bounds_of(contract, "float32", expression, (np.nan, 2, 0)).unknown


def test_only_a_reciprocal_is_fused():
    contract = Contract(fused_reciprocal=True)
    assert bounds_of(contract, "float32", "R.multiply(R.divide(x, y), z)", (2, 3, 5)).is_exact


@pytest.mark.parametrize(
    ("dtype", "factor", "x"),
    [
        ("float32", EIGHTH, 8),
        ("float32", "z", 3e38),
        ("float16", EIGHTH.replace("32", "16"), 60000),
    ],
)
def test_a_scale_is_late_only_if_constant_and_wide_and_matters_only_at_the_edges(dtype, factor, x):
    expression = f"R.matmul(R.multiply(R.flatten(x), {factor}), R.flatten(y))"
    strict, loose = (
        bounds_of(Contract(late_scales=each), dtype, expression, (x, 2, 0.125))
        for each in (False, True)
    )
    assert np.allclose((loose.lo, loose.hi), (strict.lo, strict.hi), rtol=1e-6)


@given(st.integers(0, 10**6), st.sampled_from([each[0] for each in EXAMPLES.values()][:-1]))
def test_a_relaxation_only_widens(seed, fields):
    case = generate_case(seed, ops=4)
    try:
        strict, loose = (
            Reference(case.module, contract)(*case.arrays()[0])
            for contract in (Contract(), replace(Contract(), **fields))
        )
    except NoResultError:
        return
    for narrow, wide in zip(leaves(strict), leaves(loose), strict=True):
        assert (wide.contains(narrow.sample()) | narrow.unknown).all()


def test_gathering_small_whole_numbers_is_exact():
    expression = f"R.subtract({const(7)}, R.multiply(R.subtract(x, {const(3)}), {const(2)}))"
    bounds = bounds_of(Contract(reassociation=True), "float32", expression, (5, 0, 0))
    assert bounds.lo == bounds.hi == 3


def test_an_overflow_that_is_undefined_spoils_a_kernels_maximum():
    module = parse("""
    @T.prim_func
    def largest(a: T.Buffer((1, 1), "int32"), out: T.Buffer((1,), "int32")):
        for i, k in T.grid(1, 1):
            with T.block("out", spatial=[i], reduce=[k]):
                with T.init():
                    out[i] = T.int32(2)
                out[i] = T.maximum(out[i], T.abs(a[i, k]))

    @R.function
    def main(x: R.Tensor((1, 1), "int32")):
        y = R.call_tir(largest, (x,), out=R.Tensor((1,), "int32"))
        return y
    """)
    least = np.array([[-(2**31)]], "int32")
    assert not Reference(module, Contract())(least).contains(least[0]).any()
    assert Reference(module, Contract(wrapping=False))(least).contains(least[0]).all()


@pytest.mark.parametrize(
    ("op", "x"), [("floor", 1e-40), ("ceil", -1e-40), ("round", 1e-40), ("relu", -1e-40)]
)
def test_a_subnormal_that_counts_as_zero_may_come_back_unchanged(op, x):
    def allows(contract, value):
        return bounds_of(contract, "float32", f"R.{op}(x)", (value, 0, 0)).contains(
            np.float32(value)
        )

    assert allows(Contract(subnormals=False), x)
    assert not allows(Contract(), x)
    assert not allows(Contract(subnormals=False), x * 1e3)


@pytest.mark.parametrize(
    ("product", "x", "right"),
    [("R.selu(x)", 3.4e38, -5.7238344e37), ("R.integer_power(x, exponent=2)", 2e19, -1e38)],
)
def test_a_function_that_ends_in_a_product_may_be_fused_before_it_overflows(product, x, right):
    def allows(contract):
        bounds = bounds_of(contract, "float32", f"R.subtract(y, {product})", (x, 3e38, 0))
        return bounds.contains(np.float32(right))

    assert allows(Contract(fused_multiply_add=True))
    assert not allows(Contract())
