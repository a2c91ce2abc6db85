"""Which of ONNX Runtime's errors are refusals, and which are one bug."""

import numpy as np
import pytest

pytest.importorskip("onnxruntime", reason="ONNX Runtime is not installed")

from fuzzir.case import Case
from fuzzir.run.check import Checker
from fuzzir.targets import load_target
from fuzzir.targets.onnxruntime.errors import explain, stated_limit
from fuzzir.targets.onnxruntime.location import node_named_in
from fuzzir.targets.target import Switch
from fuzzir.triage.investigation import Investigator, Knowledge
from fuzzir.triage.triage import as_bug
from fuzzir_oracles.judge import Status
from fuzzir_oracles.outcome import Failure, Kind
from onnx_files import original_of
from support import case_of

IMAGE = "(float[1, 1, 1, 1] x) => (float[A, B, C, D] y)"
PIXEL = [[[[1]]]]


@pytest.fixture(scope="module")
def checker():
    with Checker(load_target("onnxruntime")) as checker:
        yield checker


def model(graph, opset=21, **inputs):
    return Case.of(original_of(graph, opset, **inputs)).for_target("onnxruntime")


def call(expression, **arrays):
    params = (f'{name}: R.Tensor({x.shape}, "{x.dtype}")' for name, x in arrays.items())
    text = f"@R.function\ndef main({', '.join(params)}):\n    return {expression}"
    return case_of(text, *arrays.values(), target="onnxruntime")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("graph", "opset", "reason"),
    [
        (IMAGE + "{ y = LRN<size = 2>(x) }", 21, "LRN requires size_ % 2 == 1"),
        (IMAGE + "{ y = LRN<size = 1, beta = 0.0>(x) }", 21, "LRN requires beta_ > 0"),
        (
            IMAGE + '<int64[8] p = {1, 0, 0, -1, 0, 0, 0, 0}> { y = Pad<mode = "edge">(x, p) }',
            21,
            "zero effective input extent",
        ),
        (
            "(float16[1, 1, 1, 1] x) => (bool y) { o = Optional(x) y = OptionalHasElement(o) }",
            28,
            "no kernel that gives optional(tensor(float16))",
        ),
    ],
    ids=["even size", "zero exponent", "cropped away", "optional"],
)
def test_a_limit_of_a_kernel_is_unsupported(checker, graph, opset, reason):
    verdict = checker.check(model(graph, opset, x=PIXEL))
    assert verdict.status == Status.UNSUPPORTED and reason in verdict.reason


def test_a_dtype_that_the_saved_format_lacks_is_unsupported():
    said = "Unsupported tensor data type '<unknown>' for tensor 'w'. Invalid ORT format model."
    assert "Unsupported tensor data type" in explain(said, "saved model", lambda: said).reason


def test_an_attribute_that_a_kernel_fails_to_read_is_no_limit():
    check = "Elu(const onnxruntime::OpKernelInfo&) info.GetAttr(name, &x).IsOK() was false."
    assert not stated_limit(check)


@pytest.mark.slow
def test_a_module_meets_a_stated_limit_as_a_model_does(checker):
    x, box = np.float32(PIXEL), np.float32([[0, 0, -np.inf, 0]])
    verdict = checker.check(call("R.roi_align(x, b, n, size=[1, 1])", x=x, b=box, n=np.int64([0])))
    assert verdict.status == Status.UNSUPPORTED and "must be finite" in verdict.reason


@pytest.mark.slow
@pytest.mark.parametrize("reduction", ["maximum", "minimum"])
@pytest.mark.parametrize(
    ("operator", "status"), [("scatter_nd", Status.UNSUPPORTED), ("scatter_elements", Status.PASS)]
)
def test_only_one_scatter_compares_float16(checker, operator, reduction, status):
    expression = f'R.{operator}(x, i, x, reduction="{reduction}")'
    case = call(expression, x=np.float16([[1]]), i=np.int64([[0]]))
    assert checker.check(case).status == status
    assert (checker.target.objection(case) is None) == (status == Status.PASS)


def test_a_missing_kernel_elsewhere_leaves_an_optimisers_error_as_it_is():
    missing = "Could not find an implementation for QuantizeLinear(28) node"
    alone = explain("Unexpected data type", "session", lambda: "")
    assert explain("Unexpected data type", "session", lambda: missing) == alone


@pytest.mark.slow
def test_a_wrong_shape_is_one_finding_whichever_node_trips_over_it(checker):
    """The runtime's automatic padding leaves out the dilation."""
    head = "(float[1, 1, 4] x) => (float[A, B, C] y)"
    pool = 'MaxPool<kernel_shape = [2], dilations = [2], auto_pad = "SAME_UPPER">(x)'

    def tripped(body, *bugs):
        case = model(head + body, x=[[[1, 2, 3, 4]]])
        assert checker.check(case).failure.kind == Kind.INTERNAL_ERROR
        return investigated(checker, case, *bugs)

    found = tripped(f"{{ p = {pool} y = Add(p, x) }}").triaged
    assert (found.failure.kind, found.case.operators()) == (Kind.WRONG_TYPE, ["MaxPool"])
    reshaped = f"<int64[3] s = {{1, 2, 2}}> {{ p = {pool} y = Reshape(p, s) }}"
    assert tripped(reshaped, as_bug(found, "pool")).known_id == "pool"


def investigated(checker, case, *bugs):
    investigator, knowledge = Investigator(checker, checker), Knowledge(bugs, {})
    return investigator.investigate(
        case, checker.check(case), knowledge, lambda _: (), lambda: False
    )


def test_the_folder_of_a_saved_model_is_no_part_of_its_error():
    def failure(folder):
        said = f"Load model from {folder}/model.onnx failed:This is an invalid model."
        return explain(said, "saved model", lambda: said)

    assert failure("/tmp/tmpab_c") == failure("/var/my files/tmpxyz")


def test_an_error_of_shape_inference_names_its_node():
    inner = "Node () Op (BitCast) [ShapeInferenceError] BitCast requires the same bit-width"
    assert node_named_in(f"Node () Op (If) [TypeInferenceError] failed: {inner}") == "BitCast"


@pytest.mark.parametrize(
    ("expression", "stage", "blame"),
    [
        ("R.abs(x)", "extended/BiasGeluFusion", "kernel"),
        ("R.matmul(R.permute_dims(x, axes=[1, 0]), x)", "extended/BiasGeluFusion", "extended"),
        ("R.matmul(R.permute_dims(x, axes=[1, 0]), x)", "extended/MatmulTransposeFusion", None),
        ('R.multiply(R.divide(R.const((), "float32", [1.0]), x), x)', "basic/DivMulFusion", None),
    ],
    ids=["nothing fired", "another fired", "a transformer fired", "a rule fired"],
)
def test_only_an_optimiser_that_fired_is_blamed(checker, expression, stage, blame):
    switch = Switch(stage, call(expression, x=np.float32([[1, 2], [3, 4]])))
    failure = Failure(Kind.WRONG_VALUE, "")
    assert checker.target.refine_blame(switch, failure, checker) == (blame or stage)


@pytest.mark.slow
def test_unwritten_results_are_one_steady_finding(checker):
    """The runtime's integer products write nothing if the inner axis is empty."""
    x, image = np.zeros((1, 0), "uint8"), np.zeros((1, 0, 1, 1), "int8")
    found = investigated(checker, call("R.matmul_integer(x, y)", x=x, y=x.T)).triaged
    assert (found.bucket.blame, found.flaky) == ("kernel", False)
    assert checker.sandbox.run_script(found.reproducer)[0] == 1
    other = call("R.conv_integer2d(x, x)", x=image).with_options({"saved": "onnx"})
    assert investigated(checker, other, as_bug(found, "product")).known_id == "product"


@pytest.mark.slow
def test_reduction_leaves_a_spare_result_unused(checker):
    """The runtime writes a running mean over the given one, unless the model returns it."""
    graph = """(float[2, 1] x, float[1] m) => (bool[2, 1] y) <float[1] c = {2}> {
        a = Exp(x)
        b, mean, variance = BatchNormalization<training_mode = 1>(a, c, c, m, m)
        y = IsNaN(b)
    }"""
    found = investigated(checker, model(graph, x=[[1], [2]], m=[1])).triaged
    assert found.failure.kind == Kind.CHANGED_INPUT
    assert found.case.operators() == ["BatchNormalization"]
