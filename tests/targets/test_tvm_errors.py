"""Which of TVM's errors are refusals, and what tells the others apart."""

from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("tvm_ffi", reason="TVM is not installed")

from fuzzir import load_case, parse_case
from fuzzir.campaign.replay import Overrides, Replayer
from fuzzir.case import Case
from fuzzir.run.check import Checker
from fuzzir.targets import load_target
from fuzzir.targets.tvm.errors import explain
from fuzzir.targets.tvm.refusals import why_declined, why_unsupported
from fuzzir.targets.tvm.regrouping import without_regrouping
from fuzzir_compiler import ir
from fuzzir_oracles.judge import Status
from fuzzir_oracles.outcome import Failure, Kind
from onnx_files import original_of
from support import ROOT, case_of


@pytest.fixture(scope="module")
def checker():
    with Checker(load_target("tvm")) as checker:
        yield checker


def model(graph, **inputs):
    return Case.of(original_of(graph, **inputs)).for_target("tvm")


def raised_by(function):
    try:
        function()
    except Exception as error:
        return error


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "body", "reason"),
    [
        ("int32", "y = ReduceL2(x)", "float dtype"),
        ("int32", "y = PRelu(x, x)", "float dtype"),
        ("int64", "y = Pow(x, x)", "only applies to float"),
        ("bool", "y = ReduceMax(x)", "min_value"),
        ("bool", "y = ReduceMin(x)", "max_value"),
        ("float", "y, i = MaxPool<kernel_shape = [1]>(x)", "Missing outputs"),
        ("int64", "c = Constant<value_int = 4>() y = Add(x, c)", "no value in Constant"),
    ],
)
def test_what_the_onnx_front_end_lacks_is_unsupported(checker, dtype, body, reason):
    graph = f"({dtype}[1, 1, 1] x) => ({dtype}[1, 1, 1] y) {{ {body} }}"
    verdict = checker.check(model(graph, x=[[[1]]]))
    assert verdict.status == Status.UNSUPPORTED and reason in verdict.reason


@pytest.mark.slow
def test_a_broadcast_of_a_symbolic_size_with_another_is_unsupported(checker):
    graph = "(float[n] x, float[2] z) => (float[2] y) { y = Add(x, z) }"
    verdict = checker.check(model(graph, x=[1], z=[1, 2]))
    assert verdict.status == Status.UNSUPPORTED and "broadcast" in verdict.reason


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "passes"),
    [
        ("y = MatMul(x, z)", None),
        ("s = Add(x, z) y = Reshape(s, shape)", None),
        ("s = Add(x, z) y = Add(s, z)", ("FoldConstant",)),
    ],
)
def test_so_is_a_broadcast_of_batches_and_what_reads_a_broadcast(checker, body, passes):
    graph = f"""(float[n, 1, 1] x, float[2, 1, 1] z) => (float[2, 1, 1] y)
    <int64[3] shape = {{-1, 1, 1}}> {{ {body} }}"""
    verdict = checker.check(replace(model(graph, x=[[[1]]], z=[[[1]], [[2]]]), passes=passes))
    assert verdict.status == Status.UNSUPPORTED and "broadcast" in verdict.reason


@pytest.mark.slow
def test_a_lowering_refuses_alike_when_another_pass_calls_on_it(checker):
    graph = "(int64[1] x) => (int64[1] y) { y = Pow(x, x) }"
    verdict = checker.check(replace(model(graph, x=[1]), passes=("FoldConstant",)))
    assert verdict.status == Status.UNSUPPORTED and "only applies to float" in verdict.reason


@pytest.mark.slow
@pytest.mark.parametrize(
    ("result", "reason"),
    [
        ("(float[1, 1] y) { y = EyeLike<dtype = 1>(x) }", "dtype mismatch"),
        ("(int64[N] y) { y = Reshape(x, s) }", "no tensor for a shape"),
        (
            "(int64[1, 2] y) <float[1] i = {1}, int64 n = {2}, int64[2] v = {0, 1}>"
            "{ y = OneHot(i, n, v) }",
            "integer indices",
        ),
    ],
)
def test_an_operand_or_attribute_that_is_refused_is_unsupported(checker, result, reason):
    verdict = checker.check(model(f"(int64[1, 1] x, int64[1] s) => {result}", x=[[1]], s=[1]))
    assert verdict.status == Status.UNSUPPORTED and reason in verdict.reason


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("aten.index_put.default(x, [i], x)", "an index for each axis"),
        ("aten.scatter.src(x, 0, i, x)", "as many updates as indices"),
        ("aten.neg_.default(windows)", "windows that may overlap"),
    ],
)
def test_a_write_that_the_torch_front_end_refuses_is_unsupported(checker, call, reason):
    pytest.importorskip("torch")
    text = f'''
format = 3
target = "tvm"
original = torch("""
def forward(x, i):
    windows = aten.unfold.default(x, 1, 4, 2)
    y = {call}
    return (y,)
""")
argument("x", tensor((1, 5), "float32", [1.0, 2.0, 3.0, 4.0, 5.0]))
argument("i", tensor((1, 1), "int64", [0]))
'''
    verdict = checker.check(parse_case(text))
    assert verdict.status == Status.UNSUPPORTED and reason in verdict.reason


@pytest.mark.parametrize(("dtype", "is_refusal"), [("bool", True), ("float32", False)])
def test_a_mask_is_the_only_index_that_index_put_may_refuse(dtype, is_refusal):
    def convert():
        raise TypeError(
            "IndexPut requires each index tensor to have integer dtype. "
            f"However, index tensor 0 has dtype=T.{dtype}"
        )

    assert bool(why_declined(raised_by(convert), "from_exported_program")) == is_refusal


@pytest.mark.slow
def test_a_pattern_whose_group_would_depend_on_itself_is_unsupported(checker):
    text = """
    @R.function
    def main(x: R.Tensor((1,), "int32"), bias: R.Tensor((), "int32")):
        product = R.matmul(x, x)
        alias = product
        return R.add(alias, bias)
    """
    case = case_of(text, np.int32([1]), np.int32(1), target="tvm")
    verdict = checker.check(replace(case, passes=("FuseOpsByPattern",)))
    assert verdict.status == Status.UNSUPPORTED and "depend on itself" in verdict.reason


def chain_of_products(first):
    text = """
    @R.function
    def main(x: R.Tensor((1,), "float64"), a: R.Tensor((1, 2), "float64"),
             b: R.Tensor((2,), "float64")):
        y = R.matmul(x, a)
        return R.matmul(y, b)
    """
    inputs = np.array([first]), np.array([[0.0, 3.0]]), np.array([0.0, 3.0])
    return replace(case_of(text, *inputs, target="tvm"), passes=("AdjustMatmulOrder",))


@pytest.mark.slow
def test_a_nan_that_only_one_grouping_of_products_makes_is_no_finding(checker):
    verdict = checker.check(chain_of_products(-np.inf))
    assert verdict.status == Status.INCONCLUSIVE and "by design" in verdict.reason


def test_regrouping_does_not_excuse_a_gross_error_on_plain_values():
    failure = Failure(Kind.WRONG_VALUE, "its only element is 9.0, expected 18.0", error=0.5)
    assert without_regrouping(chain_of_products(2.0), failure) is None


def test_a_broadcast_of_fixed_sizes_that_nothing_lowers_is_no_refusal():
    original = original_of("(float[2] x) => (float[2] y) { y = Add(x, x) }", x=[1, 2])
    error = RuntimeError("CodeGenVM cannot emit this Relax operator.\nOffending call:\nR.add(x, x)")
    assert not why_unsupported(error, "codegen", original)


@pytest.mark.slow
def test_a_result_is_not_wrong_where_the_model_may_be_invalid(checker):
    """A box has four numbers, which onnx's evaluator does not check."""
    pytest.importorskip("onnxruntime")
    graph = """(float[1, 1, 1] b, float[1, 1, 1] s) => (int64[N, 3] y) <int64[1] n = {1}>
    { y = NonMaxSuppression(b, s, n) }"""
    verdict = checker.check(model(graph, b=[[[1]]], s=[[[-0.01]]]))
    assert verdict.status == Status.INCONCLUSIVE and "int64[0, 3]" in verdict.reason


@pytest.mark.slow
def test_the_gradient_of_a_take_needs_a_vector_of_indices(checker):
    text = """
    @R.function(private=True)
    def forward(x: R.Tensor((1,), "float32"), i: R.Tensor((), "int64")):
        return R.take(x, i)

    @R.function
    def main(x: R.Tensor((1,), "float32"), i: R.Tensor((), "int64"), g: R.Tensor((), "float32")):
        return R.grad(forward, (x, i, g))
    """
    case = case_of(text, np.float32([1]), np.int64(0), np.float32(1), target="tvm")
    verdict = checker.check(case)
    assert verdict.status == Status.UNSUPPORTED and "not a vector" in verdict.reason


def test_only_the_lookup_of_a_converter_is_a_refusal():
    convert_map, attributes = {}, {}
    lookup = raised_by(lambda: convert_map["addmv.default"])
    assert "no converter for 'addmv.default'" in why_declined(lookup, "from_exported_program")
    assert not why_declined(raised_by(lambda: attributes["axis"]), "from_exported_program")


@pytest.mark.parametrize("name", ["ewise_fma", "nn.pixel_shuffle"])
def test_each_operator_that_nothing_lowers_has_its_own_signature(name):
    text = f"CodeGenVM cannot emit this Relax operator directly.\nOffending call:\nR.{name}(x)"
    failure = explain(RuntimeError(text), "codegen", ir.Module())
    assert (failure.kind, failure.signature) == (Kind.MISSING_LOWERING, f"relax.{name}")


@pytest.mark.parametrize(
    ("message", "names"),
    [
        ('GlobalVar I.GlobalVar("{}") is not defined.', ("main_gv", "main_gv1", "helper")),
        ("DataflowVar {} is not defined.", ("lv", "lv1")),
        ("Invalid layout {}", ("DEB<C", "A@")),
    ],
)
def test_a_name_or_a_layout_is_no_part_of_a_signature(message, names):
    errors = (ValueError(message.format(name)) for name in names)
    assert len({explain(error, "", ir.Module()).signature for error in errors}) == 1


def test_two_bare_assertions_in_one_file_are_two_errors():
    # pytest would give an `assert` a message.
    def check_rank():
        raise AssertionError  # the rank

    def check_dtype():
        raise AssertionError  # the dtype

    first, second = (explain(raised_by(x), "", ir.Module()) for x in (check_rank, check_dtype))
    assert first.signature != second.signature


@pytest.mark.parametrize(
    "error",
    [
        AttributeError("module 'tvm.relax.op' has no attribute 'reverse_sequence'"),
        TypeError("affine_grid() got an unexpected keyword argument 'align_corners'"),
        TypeError("Mismatched type on argument #2 when calling: `relax.op.one_hot(0: ir.RelaxExpr"),
    ],
)
def test_a_call_that_an_older_release_lacks_is_a_bug_only_when_a_pass_makes_it(error):
    def fail():
        raise error

    assert "this release" in why_unsupported(raised_by(fail), "BlockBuilder", None)
    assert not why_unsupported(raised_by(fail), "LegalizeOps", None)


def test_a_known_bug_of_a_front_end_waits_for_its_framework(checker, monkeypatch):
    """The extra `tvm` brings no torch, and the corpus has torch programs."""
    monkeypatch.setattr("fuzzir.targets.is_installed", lambda package: package != "torch")
    path = ROOT / "corpora/upstream/tvm-torch-clamp-integer.fzr"
    _, verdict = checker.check_in_depth(load_case(path))
    assert (verdict.status, verdict.reason[:24]) == (Status.UNSUPPORTED, "its original needs torch")
    with Replayer(Overrides()) as replayer:
        assert replayer.replay(path).word == "skipped"
