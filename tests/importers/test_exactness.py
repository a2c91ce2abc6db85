"""Imports keep each operator's exact result at the edges of its dtype."""

import math

import numpy as np
import pytest

pytest.importorskip("onnx")
torch = pytest.importorskip("torch")

import fuzzir  # noqa: E402
from fuzzir_compiler import ir  # noqa: E402
from fuzzir_oracles import Reference  # noqa: E402
from fuzzir_oracles.bounded import leaves  # noqa: E402
from importers.onnx_models import imported, parsed, result_of  # noqa: E402
from importers.torch_checks import Lambda  # noqa: E402
from torch_eager import to_numpy, to_torch  # noqa: E402

ONNX_NAMES = {"float32": "float", "float64": "double"}
EXPONENTS = [0, 1, 2, 5, 39, 40, 64, 2**31 - 1, -1, -2, -3]


def edges(dtype):
    limits = torch.finfo(getattr(torch, dtype))
    sizes = [0, 0.1, 0.3, 0.7, 1, 3, 6, 1e12, 3.4e18, limits.max, limits.tiny / 4, math.inf]
    with np.errstate(over="ignore"):
        return np.array([*sizes, *(-float(each) for each in sizes), math.nan]).astype(dtype)


def spelled(array):
    """Tells the zeros apart, and no NaN from another."""
    return list(map(repr, np.ravel(array).tolist()))


def assert_exactly(case, *expected):
    """From the reference, with no slack, and from the mini compiler."""
    results = result_of(case)
    results = results if isinstance(results, tuple) else (results,)
    bounds = leaves(Reference(case.module)(*case.arrays()[0]))
    for wanted, result, each in zip(expected, results, bounds, strict=True):
        assert (result.dtype, spelled(result)) == (wanted.dtype, spelled(wanted))
        assert spelled(each.lo) == spelled(each.hi) == spelled(wanted)


def binary(node, x, y, opset=21):
    first, second = (ONNX_NAMES.get(each.dtype.name, each.dtype.name) for each in (x, y))
    inputs = f"{first}[{len(x)}, 1] x, {second}[{len(y)}] y"
    text = f"g ({inputs}) => ({first}[?, ?] z) {{ z = {node} (x, y) }}"
    return imported(parsed(text, opset), x=x[:, None], y=y)


def wrapped_power(base, exponent, dtype):
    if exponent < 0:
        return base ** (exponent % 2) if abs(base) == 1 else 0
    half = 2 ** (ir.bit_width(dtype) - 1)
    return (pow(base, exponent, 2 * half) + half) % (2 * half) - half


@pytest.mark.parametrize("dtype", ir.FLOATS)
def test_remainders_and_floored_quotients(dtype):
    x = edges(dtype)
    wide = x.astype("float32") if dtype in ir.HALVES else x
    with np.errstate(all="ignore"):
        cut, floored, quotient = (
            f(wide[:, None], wide).astype(dtype) for f in (np.fmod, np.mod, np.floor_divide)
        )
    assert_exactly(binary("Mod <fmod = 1>", x, x), cut)
    assert_exactly(binary("Mod", x, x, opset=28), floored)
    module = Lambda(lambda x, y: (x.fmod(y), x % y, x // y))
    case = fuzzir.from_torch(module, (to_torch(x[:, None].copy()), to_torch(x)))
    # In torch, a zero has the dividend's sign.
    assert_exactly(case, cut, np.where(cut == 0, cut, floored), quotient)


@pytest.mark.parametrize(
    ("dtype", "start", "limit", "delta", "count"),
    [
        ("float32", 0, 0.3, 0.1, 4),
        ("float64", 0, 0.3, 0.1, 3),
        ("float32", 1, -1, 0.5, 0),
        ("float32", -1e-8, 2, 1, 3),
        ("float32", -3e38, 3e38, 3.1e38, 2),
        ("int64", 2**61 + 1, 2**61 - 6, -3, 3),
        ("int32", -(2**31), 2**31 - 1, 2**30, 4),
    ],
)
def test_range(dtype, start, limit, delta, count):
    name = ONNX_NAMES.get(dtype, dtype)
    text = f"g ({name} a, {name} b, {name} c) => ({name}[?] z) {{ z = Range (a, b, c) }}"
    a, b, c = np.array([start, limit, delta], dtype)
    assert_exactly(imported(text, a=a, b=b, c=c), a + np.arange(count).astype(dtype) * c)


@pytest.mark.parametrize(("dtype", "other"), [("int64", "int64"), ("int32", "int64")])
def test_integer_powers_wrap(dtype, other):
    bases = [0, 1, -1, 2, 3, -3, *ir.extremes(dtype)]
    expected = np.array([[wrapped_power(x, y, dtype) for y in EXPONENTS] for x in bases], dtype)
    x, y = np.array(bases, dtype), np.array(EXPONENTS, other)
    assert_exactly(binary("Pow", x, y), expected)
    case = fuzzir.from_torch(Lambda(torch.pow), (to_torch(x[:, None]), to_torch(y.astype(dtype))))
    assert_exactly(case, expected)


@pytest.mark.parametrize("kind", ["int64", "float"])
@pytest.mark.parametrize("exponent", [39, 0, -3])
@pytest.mark.parametrize("is_folded", [False, True])
def test_a_constant_exponent(kind, exponent, is_folded):
    known, given = ("int64[3] x = {3, -1, -3},", "") if is_folded else ("", "int64[3] x")
    text = f"g ({given}) => (int64[3] z) <{known} {kind} y = {{{exponent}}}> {{ z = Pow (x, y) }}"
    case = imported(text) if is_folded else imported(text, x=[3, -1, -3])
    assert_exactly(case, np.int64([wrapped_power(x, exponent, "int64") for x in (3, -1, -3)]))


def test_powers_of_mixed_dtypes():
    result = result_of(binary("Pow", np.int64([3, 2]), np.float32([39, 2.5, -1])))
    assert result.tolist() == [[3**39, 15, 0], [2**39, 5, 0]]
    result = result_of(binary("Pow", np.float32([-1, -2, 2]), np.int64([2**53 + 1, 2**53, 3])))
    assert result.tolist() == [[-1, 1, -1], [-math.inf, math.inf, -8], [math.inf, math.inf, 8]]


def test_folded_arithmetic_gives_sizes():
    text = """g () => (float[?] z) <int64[1] a = {3}, float[1] b = {3.4e18}, float[1] c = {3}> {
        rest = Mod <fmod = 1> (b, c)
        exponent = Cast <to = 7> (rest)
        shape = Pow (a, exponent)
        z = ConstantOfShape (shape) }"""
    assert result_of(imported(text)).shape == (9,)


@pytest.mark.parametrize(("dtype", "reach"), [("float32", 125), ("float64", 1021)])
def test_a_norm_outlasts_its_squares(dtype, reach):
    scales, name = np.array([[2.0**reach], [1], [2.0 ** (-reach - 20)]], dtype), ONNX_NAMES[dtype]
    text = f"""g ({name}[3, 2] x) => ({name}[3, 1] y, {name}[3, 2] z) <int64[1] axes = {{1}}> {{
        y = ReduceL2 (x, axes)
        z = LpNormalization (x) }}"""
    norms, units = result_of(imported(text, x=scales * [3, 4]))
    assert spelled(norms) == spelled(scales * 5)
    assert spelled(units) == spelled(np.array([0.6, 0.8] * 3, dtype))


F = torch.nn.functional
LIKE_TORCH = {
    "shifts": (
        lambda x: (x[:, None] << x, x[:, None] >> x, x << 70),
        torch.tensor([5, -1, 64, 63]),
    ),
    "powers": (lambda x: (x**100, x**0, 3**x), torch.tensor([39, -1, 3])),
    "hardsigmoid": (lambda x: (F.hardsigmoid(x),), torch.tensor([-2.9999998, -2.99])),
    "linspace": (
        lambda x: tuple(torch.linspace(0.5, 2**30 + 1, n, dtype=x.dtype) for n in (0, 1, 7)),
        torch.tensor([0]),
    ),
    "arange": (
        lambda x: (torch.arange(0, 0.3, 0.1), torch.arange(2**53, 2**53 + 3)),
        torch.ones(1),
    ),
    "scaled product": (
        lambda x: (torch.addmm(x, x, x, alpha=2**-10),),
        torch.full((1, 1), 512.0).half(),
    ),
}


@pytest.mark.parametrize(("function", "x"), LIKE_TORCH.values(), ids=LIKE_TORCH)
def test_torch_operators(function, x):
    results = result_of(fuzzir.from_torch(Lambda(function), (x,)))
    results = results if isinstance(results, tuple) else (results,)
    assert list(map(spelled, results)) == [spelled(to_numpy(each)) for each in function(x)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_logarithm_of_a_power_is_whole(dtype):
    twos, tens = (
        torch.tensor([b**k for k in range(n)], dtype=dtype) for b, n in [(2, 60), (10, 11)]
    )
    case = fuzzir.from_torch(Lambda(lambda x, y: (x.log2(), y.log10())), (twos, tens))
    assert [each.tolist() for each in result_of(case)] == [list(range(60)), list(range(11))]
