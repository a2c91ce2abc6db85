"""An ONNX original is reduced to its plainest spelling, and the runtime's options reach scripts."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")

from fuzzir.case import Case  # noqa: E402
from fuzzir.case.original import onnx_edits, tensor_of  # noqa: E402
from fuzzir.case.original.graph import Edit, graph_of  # noqa: E402
from fuzzir.case.original.onnx_model import whole_model  # noqa: E402
from fuzzir.generate.draw import SeededDraw  # noqa: E402
from fuzzir.run.baselines import onnx_engine  # noqa: E402
from fuzzir.run.check import Checker  # noqa: E402
from fuzzir.targets import load_target  # noqa: E402
from fuzzir.targets.onnxruntime.errors import signature  # noqa: E402
from fuzzir.triage.reducer import Reducer  # noqa: E402
from fuzzir.triage.shrink import cost  # noqa: E402
from onnx_files import original_of  # noqa: E402
from support import ROOT, case_of, ramp  # noqa: E402

LOOP = """(int64 n, float[N, 2] x) => (float[N, 2] y, float[K, N, 2] z) <float three = {3}> {
    y, z = Loop(n, "", x) <body = b (int64 i, bool c, float[N, 2] v)
    => (bool d, float[N, 2] w, float[N, 2] r)
    { d = Identity(c) a = Abs(v) p = Pow(a, three) w = Add(p, x) r = Neg(w) }> }"""
SCAN = """(float[2] s, float[2, 1] x) => (float[2] y, float[1, 2] z) {
    y, z = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [1], body = b (float[2] v, float[2] e)
    => (float[2] w, float[2] r) { w = Add(v, e) r = Neg(w) }> }"""
BRANCH = """(bool c, float[2] x) => (float[2] y) { y = If(c) <
    then_branch = t () => (float[2] a) <float two = {2}> { a = Mul(x, two) },
    else_branch = e () => (float[2] b) { b = Abs(x) }> }"""


def results_of(original):
    onnx.checker.check_model(whole_model(original), full_check=True)
    results = onnx_engine.open_engine(original, False).run()
    return [each.values.tolist() for label, each in results.items() if label.startswith("output")]


def node_texts(originals):
    nodes = (whole_model(each).graph.node[0] for each in originals)
    return [(list(x.input), list(x.output), [each.name for each in x.attribute]) for x in nodes]


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize(
    ("graph", "inputs"),
    [
        (LOOP, {"n": 1, "x": [[1, -2]]}),
        (SCAN, {"s": [1, 2], "x": [[3], [5]]}),
        (BRANCH, {"c": True, "x": [1, -2]}),
    ],
    ids=["Loop", "Scan", "If"],
)
def test_a_body_that_runs_once_gives_the_same_inline(graph, inputs, opset):
    original = original_of(graph, opset, **inputs)
    inlined = next(onnx_edits.inline_body(original))
    assert onnx_edits.nesting(inlined) == (0, 0, 0)
    assert results_of(inlined) == results_of(original)
    assert cost(Case.of(inlined)) < cost(Case.of(original))


def test_a_subgraph_shrinks_within():
    original = original_of(LOOP, n=2, x=[[1, -2]])
    proposals = (whole_model(each) for each in onnx_edits.bypass_inner_node(original))
    bodies = [[x.op_type for x in each.graph.node[0].attribute[0].g.node] for each in proposals]
    assert ["Identity", "Pow", "Add", "Neg"] in bodies
    assert ["Identity", "Identity", "Neg"] in bodies


def test_a_well_formed_model_gives_way_to_no_malformed_one():
    graph = """(bool c, float[2] x) => (float[2] y) { y = If(c) <
        then_branch = t () => (float[2] a) <float two = {2}> { a = Mul(x, two) },
        else_branch = e () => (float[2] b) { b = Identity(x) }> }"""
    original = original_of(graph)
    proposals = list(onnx_edits.bypass_inner_node(original))
    (cheaper,) = (each for each in proposals if cost(Case.of(each)) < cost(Case.of(original)))
    assert "Identity (two)" not in cheaper.source
    assert any("Identity (two)" in each.source for each in proposals)


def test_an_output_follows_the_scales_that_reduction_changes():
    graph = '(float[1] x) => (float[3] y) <float[1] s = {3}> { y = Resize(x, "", s) }'
    view = graph_of(original_of(graph))
    x, scales = view.arguments
    arguments = x, replace(scales, data=tensor_of(np.float32([2])))
    assert "(float[2] y)" in view.edited(Edit([0], arguments, view.outputs)).source


def test_optional_attributes_and_operands_go_and_required_ones_stay():
    graph = """(float[1, 1, 3] x) => (float[1, 1, N] y)
        { y, i = MaxPool<kernel_shape = [2], strides = [2]>(x) }"""
    original = original_of(graph, x=ramp(1, 1, 3))
    (plainer,) = onnx_edits.drop_attributes(original)
    assert node_texts([plainer]) == [(["x"], ["y", "i"], ["kernel_shape"])]
    assert np.shape(results_of(plainer)) == (1, 1, 1, 2)
    assert node_texts(onnx_edits.drop_optional_ends(original))[0][1] == ["y"]
    clip = original_of("(float[2] x, float a, float b) => (float[2] y) { y = Clip(x, a, b) }")
    fewer = list(onnx_edits.drop_optional_ends(clip))
    assert [each[0] for each in node_texts(fewer)] == [["x", "a"], ["x", "", "b"]]
    assert [len(each.arguments) for each in fewer] == [2, 2]


def test_a_shape_that_is_given_at_run_time_becomes_a_constant():
    graph = "(float[4] x, int64[2] s) => (float[A, B] y) { y = Reshape(x, s) }"
    original = original_of(graph, x=ramp(4), s=[2, 2])
    (plainer,) = onnx_edits.make_settings_constant(original)
    assert "main (float[4] x) => (float[2,2] y)" in plainer.source
    assert cost(Case.of(plainer)) < cost(Case.of(original))


def test_reduction_ends_at_one_plain_node(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=":")
    monkeypatch.setenv("PLANTED", "pow")
    graph = """(float[N, 2] x, float e) => (float[N, 2] y)
        { a = LeakyRelu<alpha = 0.5>(x) p = Pow(a, e) y = Neg(p) }"""
    case = Case.of(original_of(graph, 13, x=ramp(3, 2) + 2, e=3))
    with Checker(load_target("planted_originals:OnnxCompiler")) as checker:
        reducer = Reducer(checker, case, checker.check(case))
        reducer.reduce_fully()
    model = whole_model(reducer.case.original)
    assert reducer.case.operators() == ["Pow"] and model.opset_import[0].version == 21
    assert [onnx.helper.printable_type(x.type) for x in model.graph.input] == ["FLOAT, 1x1"]


@pytest.fixture(scope="module")
def runtime():
    pytest.importorskip("onnxruntime")
    with Checker(load_target("onnxruntime")) as checker:
        yield checker


OPTIONS = {
    ("threads", 4): "intra_op_num_threads = 4",
    ("execution", "parallel"): "ORT_PARALLEL",
    ("saved", "onnx"): "model.onnx",
    ("saved", "ort"): "model.ort",
    ("memory", "no_pattern"): "enable_mem_pattern = False",
    ("memory", "no_arena"): "enable_cpu_mem_arena = False",
    ("memory", "no_reuse"): "enable_mem_reuse = False",
    ("second_run", True): "The next run",
}
MODULE = """
@R.function
def main(x: R.Tensor((2,), "float32")):
    y: R.Tensor((2,), "float32") = R.exp(x)
    return y
"""


@pytest.mark.parametrize(("option", "words"), OPTIONS.items())
def test_each_option_of_the_runtime_is_drawn_and_serves_both_kinds_of_case(runtime, option, words):
    assert runtime.target.options[option[0]][option[1]] > 0
    for plain in (Case.of(original_of(BRANCH, c=False, x=[1, -2])), case_of(MODULE, ramp(2))):
        case = plain.for_target("onnxruntime").with_options(dict([option]))
        assert words in runtime.target.source(case) and words not in runtime.target.source(plain)
        assert runtime.check(case).status == "pass"


def test_a_script_with_subgraphs_and_options_stands_alone(runtime, tmp_path):
    case = Case.of(original_of(LOOP, n=2, x=[[1, -2]])).with_options(dict(OPTIONS.keys()))
    (script,) = runtime.target.reproducer(case, runtime.expectation(case)).values()
    assert "import fuzzir" not in script and "from fuzzir" not in script
    for text, status in ((script, 0), (script.replace("Neg (", "Abs ("), 1)):
        (tmp_path / "repro.py").write_text(text)
        assert subprocess.run([sys.executable, "-I", tmp_path / "repro.py"]).returncode == status


def test_rewrites_that_round_to_other_steps_by_design_run_but_for_campaigns(runtime):
    graph = """(float[1] x) => (float[1] y) <float s = {0.0019}, float t = {0.0017}, uint8 z = {0}>
        { a = QuantizeLinear(x, s, z) b = DequantizeLinear(a, s, z)
          c = QuantizeLinear(b, t, z) y = DequantizeLinear(c, t, z) }"""
    case = Case.of(original_of(graph, x=[0.138]))
    assert runtime.check(case).status == "fail"
    assert runtime.check(runtime.target.with_settings(SeededDraw(0), case)).status == "pass"


def test_a_limit_that_the_runtime_states_is_no_finding(runtime):
    graph = "(float[1] x) => (int32[1] y) { y = Cast<to = 6, saturate = 0>(x) }"
    assert runtime.check(Case.of(original_of(graph, x=[1]))).status == "unsupported"


def test_an_error_has_one_signature_within_a_subgraph_and_outside():
    running = "Non-zero status code returned while running {} node. Name:'' Status Message: "
    inferring = "Node () Op (Scan) [TypeInferenceError] Graph attribute inferencing failed: "
    for outer, inner in (
        (running.format("Loop") + running.format("If"), running.format("Squeeze") + "No axes"),
        (inferring, "Node () Op (Optional) [TypeInferenceError] Input type is null."),
    ):
        assert signature(outer + inner) == signature(inner) != signature(outer + "Another")


def test_two_gaps_in_one_model_are_no_finding(runtime):
    graph = """(float[1, 1, 1] x, int8[1, 1] a, uint8[1, 1] b)
        => (float[1, 1, 1, 1] y, int8[1, 1] z)
        <float s = {0.5}, int8 i = {0}, uint8 u = {0}>
        { z = QLinearMatMul(a, s, i, b, s, u, s, i)
          y = RNN<hidden_size = 1, layout = 1>(x, x, x) }"""
    for level in ("off", "all"):
        case = Case.of(original_of(graph)).with_options({"level": level})
        assert runtime.check(case).status == "unsupported"


@pytest.mark.slow
def test_tvms_clean_refusals_are_no_findings():
    pytest.importorskip("tvm")
    graphs = {
        "(float[2] x, int64[1] k) => (float[1] y) { y = ReduceL1(x, k) }": {"k": [0]},
        "(double[2] x) => (double[2] y) { y = LayerNormalization(x, x) }": {},
    }
    with Checker(load_target("tvm")) as tvm:
        for graph, inputs in graphs.items():
            assert tvm.check(Case.of(original_of(graph, **inputs))).status == "unsupported"


@pytest.mark.slow
def test_iree_gets_a_small_float16_weight_as_an_exporter_stores_it():
    pytest.importorskip("iree.compiler")
    graph = "(float16[2] x) => (float16[2] y) <float16 w = {16384}> { y = Mul(x, w) }"
    with Checker(load_target("iree")) as iree:
        assert iree.check(Case.of(original_of(graph, x=[1, 2]))).status == "pass"


@pytest.mark.parametrize(("size", "is_malformed"), [(2, False), (1, True)])
def test_a_branch_that_is_not_taken_must_suit_the_constants_outside_it(size, is_malformed):
    graph = f"""(bool c, float[2] x) => (float[?] y) <int64[1] sizes = {{{size}}}> {{
        y = If(c) <then_branch = t () => (float[?] a) {{ a = Identity(x) }},
                   else_branch = e () => (float[?] b) {{ b = Split(x, sizes) }}> }}"""
    original = original_of(graph, c=np.array(True), x=ramp(2))
    assert onnx_edits.is_malformed(original) == is_malformed


@pytest.mark.parametrize(("declared", "is_malformed"), [("[?]", False), ("[?,?]", True)])
def test_a_rank_is_checked_after_a_reshape_of_an_old_opset(declared, is_malformed):
    nodes = "y = Reshape (x, s) z = Identity (y)"
    graph = f"(float[1, 2] x, int64[1] s) => (float{declared} z) {{ {nodes} }}"
    original = original_of(graph, opset=12, x=ramp(1, 2), s=np.int64([2]))
    assert onnx_edits.is_malformed(original) == is_malformed
