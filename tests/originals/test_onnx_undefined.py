"""The ONNX baseline judges all that the specification defines, and nothing else."""

import importlib
from math import erf, inf, nan

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

from onnx.backend.test.case import node as node_tests  # noqa: E402

from fuzzir.run.baselines import onnx_engine  # noqa: E402
from fuzzir.run.baselines.estimate import estimate  # noqa: E402
from fuzzir.run.baselines.onnx_definitions import DEFINITIONS  # noqa: E402
from fuzzir.run.baselines.onnx_nodes import NodeRunner  # noqa: E402
from fuzzir_oracles.contract import STRICT  # noqa: E402
from fuzzir_oracles.errors import TooLargeError, UndefinedError  # noqa: E402
from onnx_files import original_of  # noqa: E402

IMAGE = "(float[1, 1, N] x) => (float[1, 1, M] y)"
# Each with its inputs, and the first output. None stands for an element that may be anything.
OPEN = {
    "a cast out of range": (
        "(float[4] x) => (int8[4] y) { y = Cast<to = 3>(x) }",
        {"x": [127.5, 300, nan, -3]},
        [127, None, None, -3],
    ),
    "one that is thrown away": (
        """(float[2] x, bool[2] c) => (int64[2] y) <int64 n = {7}>
        { a = Cast<to = 7>(x) b = Add(a, n) y = Where(c, n, b) }""",
        {"x": [-inf, 2], "c": [True, False]},
        [7, 9],
    ),
    "one that spreads": (
        """(float[2, 2] x) => (bool[2] y) <int32 n = {0}, int64[1] k = {1}>
        { a = Cast<to = 6>(x) b = ReduceMin<keepdims = 0>(a, k) y = Less(b, n) }""",
        {"x": [[1, 2], [3, 1e20]]},
        [0, None],
    ),
    "one that is compared": (
        "(float[1] x) => (bool[1] y) <int32 n = {77}> { a = Cast<to = 6>(x) y = Equal(a, n) }",
        {"x": [nan]},
        [None],
    ),
    "overflow": (
        "(int8[2] x) => (int8[2] y) { y = Add(x, x) }",
        {"x": [63, 64]},
        [126, None],
    ),
    "overflow of a partial sum": (
        "(int32[2, 3] x) => (int32[2, 1] y) <int64[1] k = {1}> { y = ReduceSum(x, k) }",
        {"x": [[1, 2, 3], [2**30, 2**30, -5]]},
        [6, None],
    ),
    "an integer's fraction": (
        "(int32[2, 2] x) => (int32[2, 1] y) <int64[1] k = {1}> { y = ReduceMean(x, k) }",
        {"x": [[1, 3], [-1, -2]]},
        [2, None],
    ),
    "a wide shift": (
        '(uint8[2] x) => (uint8[2] y) { y = BitShift<direction = "RIGHT">(x, x) }',
        {"x": [1, 8]},
        [0, None],
    ),
    "NaN in an order": (
        "(float[2] x) => (float[2] y) <float c = {1}> { y = Max(x, c) }",
        {"x": [nan, 2]},
        [None, 2],
    ),
    "NaN in arithmetic": (
        "(float[2] x) => (float[2] y) { y = Neg(x) }",
        {"x": [nan, 2]},
        [nan, -2],
    ),
    "the sign of a zero": (
        "(float[2] x) => (float[2] y) { a = Relu(x) y = Reciprocal(a) }",
        {"x": [-1, 2]},
        [None, 0.5],
    ),
    "a formula that overflows": (
        """(float[1, 1, 1] x) => (float[1, 1, 1] y)
        { "", y = RNN<hidden_size = 1, activations = ["Softplus"]>(x, x, x) }""",
        {"x": [[[10]]]},
        [None],
    ),
    "powers beyond the dtype's range": (
        f"{IMAGE} {{ y = LpPool<kernel_shape = [2], strides = [2], ceil_mode = 1>(x) }}",
        {"x": [[[3, 4, 3e21, 1, 1e-30, 0, 0, 0]]]},
        [5, None, None, 0],
    ),
    "two writes": (
        "(float[2] x, int64[2] i) => (float[2] y) { y = ScatterElements(x, i, x) }",
        {"x": [1, 2], "i": [1, -1]},
        [None, None],
    ),
    "two additions": (
        """(float[2] x, int64[2] i) => (float[2] y)
        { y = ScatterElements<reduction = "add">(x, i, x) }""",
        {"x": [1, 2], "i": [1, -1]},
        [1, 5],
    ),
    "the mean of nothing": (
        "(float[0] x) => (float[1] y) { y = ReduceMean(x) }",
        {"x": []},
        [None],
    ),
    "the sum of nothing": ("(float[0] x) => (float[1] y) { y = ReduceSum(x) }", {"x": []}, [0]),
    "a tie with a rule": (
        "(float[3] x) => (int64[2] y) <int64[1] k = {2}> { v, y = TopK(x, k) }",
        {"x": [1, 1, 1]},
        [0, 1],
    ),
    "no order": (
        "(float[3] x) => (int64[2] y) <int64[1] k = {2}> { v, y = TopK<sorted = 0>(x, k) }",
        {"x": [1, 2, 3]},
        [None, None],
    ),
    "a tie with no rule": (
        "(float[1, 1, 3] x) => (int64[1, 1, 2] y) { v, y = MaxPool<kernel_shape = [2]>(x) }",
        {"x": [[[1, 1, 2]]]},
        [None, 2],
    ),
    "a window of padding": (
        IMAGE + "{ y = MaxPool<kernel_shape = [2], dilations = [2], pads = [1, 1]>(x) }",
        {"x": [[[5]]]},
        [None],
    ),
    "a coordinate that rounds either way": (
        IMAGE + '<int64[3] s = {1, 1, 3}> { y = Resize(x, "", "", s) }',
        {"x": [[[1, 2]]]},
        [1, None, 2],
    ),
    "a coordinate that ties exactly": (
        IMAGE + '<int64[3] s = {1, 1, 1}> { y = Resize(x, "", "", s) }',
        {"x": [[[1, 2]]]},
        [1],
    ),
}
UNDEFINED = {
    "division by zero": ("(int32[2] x) => (int32[2] y) { y = Div(x, x) }", {"x": [1, 0]}),
    "overflows": (
        "(int32[1] x) => (int32[1] y) <int32 c = {-1}> { y = Mod(x, c) }",
        {"x": [-(2**31)]},
    ),
    "remainder of floats": ("(float[1] x) => (float[1] y) { y = Mod(x, x) }", {"x": [1]}),
    "among NaNs": ("(float[2] x) => (float[N] y) { y = Unique(x) }", {"x": [nan, 1]}),
    "out of range": (
        "(float[1] x) => (int64[1, N] y) { a = Cast<to = 6>(x) y = NonZero(a) }",
        {"x": [inf]},
    ),
    "number of windows": (
        IMAGE + "{ y = MaxPool<kernel_shape = [1], strides = [2], ceil_mode = 1>(x) }",
        {"x": [[[1, 2]]]},
    ),
    "scaled region": (
        IMAGE
        + """<float[6] r = {0, 0, 0, 1, 1, 0.5}, float[3] s = {1, 1, 2}>
        { y = Resize<coordinate_transformation_mode = "tf_crop_and_resize">(x, r, s) }""",
        {"x": [[[1, 2]]]},
    ),
    "says to stop": (
        """(int64 n, float x) => (float y) { y = Loop(n, "", x) <body = b (int64 i, bool c, float v)
        => (bool d, float w) { d = Not(c) w = Neg(v) }> }""",
        {"n": 2, "x": 1},
    ),
    "is empty": (IMAGE + "{ y = ConvTranspose<pads = [1, 1]>(x, x) }", {"x": [[[1]]]}),
}


def baselines_of(graph, inputs, opset=21):
    engine = onnx_engine.open_engine(original_of(graph, opset, **inputs), True)
    return estimate(engine, STRICT, is_thorough=False)


@pytest.mark.parametrize("name", OPEN)
def test_only_open_elements_and_what_they_reach_are_unknown(name):
    graph, inputs, expected = OPEN[name]
    baselines = baselines_of(graph, inputs)
    result = baselines.expected["output 0"]
    assert result.bounds.unknown.ravel().tolist() == [each is None for each in expected]
    known = result.plain.values[~result.bounds.unknown]
    np.testing.assert_array_equal(known, [each for each in expected if each is not None])
    assert not baselines.disagreements


@pytest.mark.parametrize("words", UNDEFINED)
def test_a_model_that_may_trap_or_has_no_one_shape_has_no_result(words):
    problem = baselines_of(*UNDEFINED[words]).problem
    assert isinstance(problem, UndefinedError) and words in str(problem)


@pytest.mark.parametrize(
    ("attributes", "shape", "is_defined"),
    [
        ("axis = 1", [], True),
        ("axis = 1", [1], True),
        ("axis = -2", [3], True),
        ("axis = 0, block_size = 2", [2, 1], True),
        ("axis = 1, block_size = 4", [3, 1], True),
        ("axis = 1, block_size = 4", [1, 1], False),
        ("axis = 0, block_size = 2", [1, 1], False),
        ("axis = 1", [3], False),
        ("axis = 0", [3, 1], False),
    ],
)
def test_scales_must_fit_the_axis_or_its_blocks(attributes, shape, is_defined):
    graph = f"""(uint8[3, 1] x, float{shape or ""} s) => (float[3, 1] y)
        {{ y = DequantizeLinear<{attributes}>(x, s) }}"""
    baselines = baselines_of(graph, {"x": [[1], [2], [3]], "s": np.full(shape, 0.5)})
    if is_defined:
        assert baselines.expected["output 0"].plain.values.tolist() == [[0.5], [1], [1.5]]
    else:
        assert isinstance(baselines.problem, UndefinedError)


@pytest.mark.parametrize("operator", ["LayerNormalization", "PRelu"])
@pytest.mark.parametrize(("shape", "is_defined"), [([1], True), ([1, 1], True), ([2, 1], False)])
def test_a_factor_must_not_broadcast_the_input(operator, shape, is_defined):
    graph = f"(float[1, 1] x, float{shape} s) => (float[N, 1] y) {{ y = {operator}(x, s) }}"
    problem = baselines_of(graph, {"x": [[1]], "s": np.ones(shape)}).problem
    assert problem is None if is_defined else isinstance(problem, UndefinedError)


@pytest.mark.parametrize(("scales", "is_defined"), [(2, True), (1, False)])
def test_a_zero_point_has_the_size_of_its_scale(scales, is_defined):
    graph = f"""(uint8[1, 2] x, float[{scales}] t) => (uint8[1, 2] y)
        <float s = {{1}}, uint8 z = {{0}}, uint8[2, 2] w = {{1, 1, 1, 1}}, uint8[2] v = {{0, 0}}>
        {{ y = QLinearMatMul(x, s, z, w, t, v, s, z) }}"""
    problem = baselines_of(graph, {"x": [[1, 2]], "t": np.ones(scales)}).problem
    assert problem is None if is_defined else isinstance(problem, UndefinedError)


@pytest.mark.parametrize(
    ("operator", "dtypes", "x", "w", "may_saturate"),
    [
        ("MatMulInteger", ("uint8", "int8"), [[255, 255]], [[127], [127]], True),
        ("ConvInteger", ("int8", "uint8"), [[[127, 127]]], [[[255, 255]]], True),
        ("MatMulInteger", ("uint8", "int8"), [[255, 255]], [[63], [65]], False),
        ("MatMulInteger", ("uint8", "uint8"), [[255, 255]], [[127], [127]], False),
    ],
)
def test_the_runtimes_sum_is_right_only_where_a_pair_of_products_may_saturate(
    monkeypatch, operator, dtypes, x, w, may_saturate
):
    pytest.importorskip("onnxruntime")
    honest, exact = NodeRunner.by_runtime, int(np.vdot(x, w))
    monkeypatch.setattr(NodeRunner, "by_runtime", lambda *given: [0 * honest(*given)[0] + 32767])
    graph = f"""({dtypes[0]}{list(np.shape(x))} x, {dtypes[1]}{list(np.shape(w))} w)
        => (int32{[1] * np.ndim(x)} y) {{ y = {operator}(x, w) }}"""
    result = baselines_of(graph, {"x": x, "w": w}).expected["output 0"]
    assert result.plain.values.item() == exact <= result.bounds.hi.item()
    assert (result.bounds.lo.item() <= 32767 <= result.bounds.hi.item()) == may_saturate


def test_a_later_turn_of_a_loop_is_checked_too():
    graph = """(int64 n, int8 x) => (int8 y) { y = Loop(n, "", x) <
        body = b (int64 i, bool c, int8 v) => (bool d, int8 w)
        { d = Identity(c) w = Add(v, v) }> }"""
    for turns, is_open in ((6, False), (7, True)):
        bounds = baselines_of(graph, {"n": turns, "x": 1}).expected["output 0"].bounds
        assert bounds.unknown == is_open


def test_an_endless_loop_is_given_up():
    graph = """(bool t, float x) => (float y) { y = Loop("", t, x) <
        body = b (int64 i, bool c, float v) => (bool c, float v) { }> }"""
    assert isinstance(baselines_of(graph, {"t": True, "x": 1}).problem, TooLargeError)


def test_the_definitions_overrule_the_runtime(monkeypatch):
    pytest.importorskip("onnxruntime")
    honest = NodeRunner.by_runtime
    monkeypatch.setattr(NodeRunner, "by_runtime", lambda *given: [y + 1 for y in honest(*given)])
    graph = '(float[1, 1, 1] x) => (float[1, 1, 1] y) { "", y = RNN<hidden_size = 1>(x, x, x) }'
    baselines = baselines_of(graph, {"x": [[[0.5]]]})
    assert not baselines.disagreements
    assert baselines.expected["output 0"].plain.values == pytest.approx(np.tanh(0.25))


def test_a_sequence_that_the_evaluator_makes_keeps_its_dtype():
    graph = """(float[2, 1] x) => (float[2, 1] y) <int64 one = {1}, int64 first = {0}>
        { s = SplitToSequence<axis = 1, keepdims = 0>(x, one) y = SequenceAt(s, first) }"""
    assert str(baselines_of(graph, {"x": [[1], [2]]}).expected["output 0"].plain) == "float32[2, 1]"


def test_an_old_softmax_takes_in_all_later_axes():
    graph = "(float[1, 2, 2] x) => (float[1, 2, 2] y) { y = Softmax(x) }"
    for opset, share in ((11, 0.25), (13, 0.5)):
        engine = onnx_engine.open_engine(original_of(graph, opset, x=np.ones((1, 2, 2))), False)
        assert (engine.run()["output 0"].values == share).all()


def test_erf_has_all_the_digits_of_float64():
    baselines = baselines_of("(double[1] x) => (double[1] y) { y = Erf(x) }", {"x": [0.3]})
    assert baselines.expected["output 0"].plain.values == erf(0.3) and not baselines.disagreements


def test_a_resize_may_round_its_coordinates():
    x = np.zeros((1, 1, 27))
    x[..., 24] = 1
    graph = IMAGE + '<float[3] s = {1, 1, 0.75}> { y = Resize<mode = "linear">(x, "", s) }'
    bounds = baselines_of(graph, {"x": x}).expected["output 0"].bounds
    # The coordinate is 24 1/6, and an ulp of it is 1.9e-6.
    assert bounds.lo[0, 0, 18] < 5 / 6 - 4e-6 and 5 / 6 + 4e-6 < bounds.hi[0, 0, 18] < 5 / 6 + 1e-4


def test_a_16_bit_result_may_be_rounded_for_only_one_of_its_readers():
    graph = """(float16[2] x) => (float16[2] y)
        { a = Softmax(x) b = Identity(a) y = Sub(b, a) }"""
    bounds = baselines_of(graph, {"x": [1, 2]}).expected["output 0"].bounds
    assert (bounds.lo < -1.3e-4).all() and (bounds.hi > 1.3e-4).all()
    single = baselines_of(graph.replace("float16", "float"), {"x": [1, 2]})
    assert (single.expected["output 0"].bounds.hi < 1e-30).all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_the_definitions_pass_onnxs_own_examples():
    for name in DEFINITIONS.keys() - {"Optional", "OptionalGetElement", "OptionalHasElement"}:
        importlib.import_module(f"{node_tests.__name__}.{name.lower()}")
    passed = set()
    for test in node_tests._NodeTestCases:
        node, *others = test.model.graph.node
        # They take the result's length for a fraction, against the text.
        is_contradicted = "scales" in test.name and "down" in test.name and "align" in test.name
        if (
            others
            or node.op_type not in DEFINITIONS
            or "Optional" in node.op_type
            or is_contradicted
        ):
            continue
        inputs, outputs = test.data_sets[0]
        operands = {
            x.name: np.asarray(y) for x, y in zip(test.model.graph.input, inputs, strict=True)
        }
        results = NodeRunner(test.model, uses_runtime=False).by_evaluator(node, operands)
        for result, expected in zip(results, outputs, strict=True):
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype), test.name
            wide = (x.astype("float64") for x in (result, expected))
            np.testing.assert_allclose(*wide, rtol=1e-3, atol=1e-5, err_msg=test.name)
        passed.add(node.op_type)
    assert len(passed) == len(DEFINITIONS) - 3
