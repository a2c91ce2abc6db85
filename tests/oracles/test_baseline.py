"""The baseline oracle, against NumPy's own runs of programs that are too deep for their bounds."""

import numpy as np
import pytest

from fuzzir_compiler import ir
from fuzzir_oracles import Contract, Kind, Reference, Status
from fuzzir_oracles.baseline import narrowed
from fuzzir_oracles.baseline.runs import Baseline
from fuzzir_oracles.contract import STRICT
from fuzzir_oracles.errors import TooLargeError, UndefinedError
from fuzzir_oracles.judge import expect, judge
from fuzzir_oracles.outcome import Returned, Run
from fuzzir_oracles.reference import graph
from support import case_of, parse

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(8, 32)).astype("float32")
W = (RANDOM.normal(size=(32, 32)) / 5).astype("float32")
LEAST = np.finfo("float32").min


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


NUMPY = {
    "relu": lambda x: np.maximum(x, 0),
    "softmax": softmax,
    "layer_norm": lambda x: (x - x.mean(-1)[:, None]) / np.sqrt(x.var(-1)[:, None] + 1e-5),
    "asin": np.arcsin,
    "prelu": lambda x, slope: np.where(x > 0, x, x * slope),
    "batch_norm": lambda x, mean, variance: (x - mean) / np.sqrt(variance + 1e-5),
    "argmax": lambda x: x.argmax(-1),
    "cast": lambda x, dtype: x.astype(dtype),
}


class Program:
    """Builds a module, and works out its values with NumPy on the way."""

    def __init__(self):
        self.build, self.values, self.inputs = ir.FunctionBuilder(), {}, []

    def __call__(self, op, *operands, **named):
        names = [x if isinstance(x, str) else self.given(x) for x in operands]
        name = self.build.op(op, *names, **named)
        function = NUMPY.get(op) or getattr(np, op)
        self.values[name] = function(*map(self.values.get, names), **named)
        return name

    def given(self, array):
        array = np.float32(array) if isinstance(array, float) else array
        name = self.build.param("x", ir.TensorType(array.shape, str(array.dtype)))
        self.values[name] = array
        self.inputs.append(np.asarray(array))
        return name

    def constant(self, array):
        name = self.build.emit(ir.Constant(ir.TensorData.of(array)))
        self.values[name] = array
        return name

    def stack(self, layer, layers=20, x=X):
        for _ in range(layers):
            x = layer(self, x)
        return x

    def expect(self, result, contract=STRICT):
        module = ir.Module((self.build.finish(result),))
        self.bounds = expect(module, [self.inputs], contract)
        self.expectation = narrowed(module, [self.inputs], self.bounds)
        return self.values[result]

    def verdict(self, result):
        return judge(self.expectation, Returned((Run(result, tuple(self.inputs)),)))


def dense(p, x):
    return p("tanh", p("matmul", x, W))


def masked_softmax(p, x):
    mask = np.where(np.arange(32) % 4, 0, LEAST).astype("float32")
    return p("add", x, p("softmax", p("add", p("matmul", x, W), mask)))


def cubed(p, x):
    """Its base is a rounding error, of either sign."""
    nothing = p("subtract", p("matmul", x, W), p("matmul", x, W))
    return dense(p, p("add", x, p("power", nothing, 3.0)))


def leaky_by_hand(p, x):
    x = p("matmul", x, W)
    return p("where", p("greater", x, 0.0), x, p("multiply", x, 0.5))


LAYERS = {
    "tanh": dense,
    "relu": lambda p, x: p("relu", p("matmul", x, W)),
    "vanishing": lambda p, x: p("matmul", x, W / 4),
    "residual": lambda p, x: p("add", x, dense(p, p("layer_norm", x))),
    "masked softmax": masked_softmax,
    "cubed": cubed,
    "where": leaky_by_hand,
}


@pytest.mark.parametrize("kind", LAYERS)
def test_twenty_layers_are_judged_to_a_thousandth(kind):
    p = Program()
    right = p.expect(p.stack(LAYERS[kind]))
    assert p.bounds.results[0].contains(right * np.float32(1.001)).all()
    passed = p.verdict(right)
    assert (passed.status, passed.decided) == (Status.PASS, right.size)
    failure = p.verdict(right * np.float32(1.001)).failure
    assert failure.message.endswith(", by the float64 baseline")
    assert failure.mistakes
    for value in (0, 12345, np.nan):
        kind = Kind.NON_FINITE if np.isnan(value) else Kind.WRONG_VALUE
        assert p.verdict(np.full_like(right, value)).failure.kind == kind


def test_a_chaotic_program_is_inconclusive_though_its_bounds_are_finite():
    p = Program()
    right = p.expect(p.stack(lambda p, x: p("sin", p("matmul", x, 8 * W))))
    assert p.verdict(right).status == p.verdict(-right).status == Status.INCONCLUSIVE
    assert p.verdict(right + 3).status == Status.FAIL


@pytest.mark.parametrize("jump", ["floor", "sign"])
def test_either_side_of_a_near_jump_is_right_and_other_rows_are_still_judged(jump):
    p = Program()
    x = p.stack(dense)
    offset = np.zeros_like(X)
    offset[0, 0] = p.values[x][0, 0] - 1e-7
    steps = p(jump, p("subtract", x, offset))
    right = p.expect(p("matmul", steps, W))
    for row, status in ((0, Status.PASS), (1, Status.FAIL)):
        other = p.values[steps].copy()
        other[row, 0] = -1 if row == 0 else other[row, 0] - 1
        assert p.verdict(other @ W).status == status
    assert right.size - 32 <= p.verdict(right).tight < right.size


def test_a_cast_that_only_wide_bounds_leave_undefined_is_judged():
    p = Program()
    right = p.expect(p("cast", p.stack(LAYERS["relu"], 40), dtype="int32"))
    assert isinstance(p.bounds.problem, UndefinedError)
    assert (p.verdict(right).status, p.verdict(right + 1).status) == (Status.PASS, Status.FAIL)


def test_terms_of_one_sign_may_come_before_the_others():
    p, row = Program(), np.repeat(np.float32([[0.7, -0.69]]), 2000, 1)
    p.expect(p("matmul", p.stack(lambda p, x: p("negative", x), 8, row), np.ones(4000, "float32")))
    in_order = row.cumsum(-1)[:, -1]
    assert abs(in_order - 20) > 0.01
    assert p.verdict(in_order).status == Status.PASS
    assert p.expectation.results[0].radius < p.bounds.results[0].radius


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_what_is_left_of_a_cancellation_is_rounded_at_its_own_size(dtype):
    def excess(p, x):
        return p("subtract", p("asin", x), x)

    p = Program()
    small = p.stack(excess, 2, p.given(np.array([0.755, 0, 0, 0], dtype)))
    p.expect(excess(p, p("subtract", p.values[small], small)))
    # One ulp in the first functions leaves this much, and the last function errs by an ulp of it.
    left = np.spacing(np.array([0.1, 0, 0, 0], dtype)) * (p.values[small] != 0)
    assert p.verdict(np.spacing(left) * (left != 0)).failure is None
    assert p.verdict(left * 1000).failure is not None


def test_a_function_that_underflows_may_give_zero():
    p = Program()
    step = p("sign", p("exp", -8e6))
    right = p.expect(p("prelu", step, step))
    assert right == 0
    assert p.verdict(right).failure is None
    assert p.verdict(np.array(2, "float32")).failure is not None


def test_a_flushed_operand_may_lose_a_product_that_a_later_step_saturates():
    text = """
    @R.function
    def main(x: R.Tensor((1, 1, 1, 1), "float32"), w: R.Tensor((1, 1, 2, 1), "float32")):
        y = R.conv2d(x, w, strides=[2, 3], padding=[1, 0])
        return R.rms_norm(y, weight=R.const((1,), "float32", [1.0]))
    """
    case = case_of(text, np.float32([[[[-2e-39]]]]), np.float32([[[[0], [-3e38]]]]))
    bounds = expect(case.module, case.arrays(), Contract(subnormals=False))
    (result,) = narrowed(case.module, case.arrays(), bounds).results
    assert result.lo <= 0 and 1 <= result.hi < bounds.results[0].hi


def test_a_contract_widens_what_rounding_explains():
    p, loose = Program(), Contract(tolerances=frozenset({("tanh", "float32", 1e-4)}))
    x = p.stack(dense)
    off = p.values[x] + np.float32(2e-4)
    p.expect(x)
    assert p.verdict(off).status == Status.FAIL
    p.expect(x, loose)
    assert p.verdict(off).status == Status.PASS


def test_what_a_contract_leaves_unspecified_stays_unjudged():
    p, x = Program(), X.copy()
    x[0, 0] = np.nan
    x = p.stack(dense, x=p("sign", x))
    other = p.expect(x, Contract(loses_nan=frozenset({"sign"}))).copy()
    other[0] = 0.5
    assert (p.verdict(other).status, p.verdict(other).decided) == (Status.PASS, 7 * 32)


def test_a_late_scale_may_keep_a_deep_product_from_overflowing():
    p = Program()
    x = p("multiply", p.stack(dense), 1e10)
    huge = p.constant(np.float32(1e36))
    with np.errstate(all="ignore"):
        result = p("matmul", p("multiply", x, huge), W * np.float32(1e-20))
    p.expect(result, Contract(late_scales=True))
    late = p.values[x] @ (W * np.float32(1e-20)) * np.float32(1e36)
    assert p.verdict(late).failure is None


@pytest.mark.parametrize(("size", "off"), [(1, 1.001), (1e-27, 2)])
def test_a_folded_batch_norm_may_round_the_weights_of_a_deep_product(size, off):
    p = Program()
    x, weight = p("multiply", p.stack(dense), 1 / size), W * np.float32(size)
    mean, variance = np.zeros(32, "float32"), np.full(32, 1e30, "float32")
    product = p("matmul", x, p.constant(weight))
    result = p("batch_norm", product, p.constant(mean), p.constant(variance))
    p.expect(result, Contract(rescaled=frozenset({"matmul"})))
    folded = p.values[x] @ (weight / np.sqrt(variance))
    assert p.verdict(folded).failure is None
    assert p.verdict(folded * np.float32(off)).failure


def test_a_short_program_passes_on_bounds_that_cancellation_widens():
    p, terms = Program(), np.float32([[1e8, 1, -1e8]])
    p.expect(p("matmul", terms, np.ones(3, "float32")))
    statuses = [p.verdict(np.float32([value])).status for value in (0, 1, 12345)]
    assert statuses == [Status.PASS, Status.PASS, Status.FAIL]


def _call(op, *arrays, **named):
    build = ir.FunctionBuilder()
    names = [build.param("x", ir.TensorType(x.shape, "float32")) for x in arrays]
    return Reference(ir.Module((build.finish(build.op(op, *names, **named)),)))(*arrays)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(
    ("op", "named"),
    [
        ("conv2d", {"padding": (1, 1), "algorithm": "winograd"}),
        ("conv2d", {"padding": (3, 0), "strides": (2, 1), "dilation": (2, 1)}),
        ("avg_pool2d", {"window": (5, 3), "padding": (2, 1), "strides": (3, 1)}),
        ("max_pool2d", {"window": (3, 3)}),
    ],
)
def test_an_image_that_is_too_large_gets_the_same_bounds_in_strips(monkeypatch, op, named, batch):
    shapes = [(batch, 2, 101, 6), (1, 2, 3, 3)][: 2 if op == "conv2d" else 1]
    arrays = [np.random.default_rng(1).normal(size=shape).astype("float32") for shape in shapes]
    whole = _call(op, *arrays, **named)
    monkeypatch.setattr(ir, "MAX_ELEMENTS", 20_000 if "algorithm" in named else 10_000)
    with pytest.raises(TooLargeError):
        _call(op, *arrays, **named)
    monkeypatch.setattr(graph, "MANY_TERMS", 0)
    strips = _call(op, *arrays, **named)
    np.testing.assert_allclose((strips.lo, strips.hi), (whole.lo, whole.hi), rtol=2e-7)


def test_an_infinity_in_a_large_product_leaves_only_its_row_unknown():
    x, y = np.ones((512, 512), "float32"), np.ones((512, 512), "float32")
    x[3, 5] = np.inf
    result = _call("matmul", x, y)
    assert np.flatnonzero(result.unknown.any(-1)).tolist() == [3]
    assert (np.delete(result.lo, 3, 0) == 512).all()


def test_both_sides_of_a_jump_from_zero_are_allowed_in_every_element():
    text = """
    @R.function
    def main(x: R.Tensor((4096,), "float32"), y: R.Tensor((4096,), "float32")):
        step = R.cast(R.bucketize(x, R.const((1,), "float32", [0.0])), dtype="float32")
        return R.divide(R.divide(step, y), y)
    """
    x, y = np.full(4096, np.nan, "float32"), np.geomspace(1, 1e6, 4096, dtype="float32")
    estimate = Baseline(parse(text))(x, y)
    assert estimate.contains(0 * y).all() and estimate.contains(1 / y / y).all()
