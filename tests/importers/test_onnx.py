"""What the ONNX importer makes of a sound model."""

import io

import numpy as np
import pytest

from fuzzir import format_case, parse_case
from fuzzir_compiler import ir
from fuzzir_oracles import Reference

onnx = pytest.importorskip("onnx")

from importers.onnx_models import compiled, imported, parsed, refusal, result_of  # noqa: E402

HEADS = """
    g (float[batch, length, 8] x) => (float[batch, length, 2, 4] y)
    <int64[1] zero = {0}, int64[1] two = {2}, int64 last = {-1}, int64 heads = {2}> {
        shape = Shape(x)
        rows = Slice(shape, zero, two)
        width = Gather(shape, last)
        each = Div(width, heads)
        features = Unsqueeze(each, zero)
        parted = Concat<axis = 0>(rows, two, features)
        y = Reshape(x, parted)
    }"""


def operators(case):
    return [b.value.op for b in case.module.main.body if isinstance(b.value, ir.OpCall)]


def test_shape_arithmetic_leaves_one_reshape_of_symbolic_sizes():
    (binding,) = imported(HEADS).module.main.body
    assert (binding.name, str(binding.type)) == ("y", "float32[batch, length, 2, 4]")


def test_topk_gives_values_and_indices():
    case = imported("""
        g (float[3, 2] x) => (float[2, 2] values, int64[2, 2] indices) <int64[1] k = {2}> {
            values, indices = TopK<axis = 0, largest = 0>(x, k)
        }""")
    values, indices = Reference(case.module)(np.float32([[5, 1], [3, 4], [4, 2]]))
    assert (values.lo.tolist(), indices.lo.tolist()) == ([[3, 1], [4, 2]], [[1, 0], [2, 2]])


def test_sizes_serve_as_data_at_every_length():
    case = imported("""
        g (float[n] x) => (float[3, n] y)
        <int64 zero = {0}, int64 one = {1}, int64[1] three = {3}, int64[1] free = {-1}> {
            size = Size(x)
            places = Range(zero, size, one)
            counted = Cast<to = 1>(places)
            real = Cast<to = 1>(size)
            root = Sqrt(real)
            row = Div(counted, root)
            shape = Shape(x)
            wanted = Concat<axis = 0>(three, shape)
            rank = Shape(wanted)
            ones = ConstantOfShape<value = int64[1] {1}>(rank)
            is_free = Equal(wanted, free)
            sizes = Where(is_free, ones, wanted)
            y = Expand(row, sizes)
        }""")
    executable = compiled(parse_case(format_case(case)))
    for n in (1, 9):
        expected = np.tile(np.arange(n) / np.sqrt(n), (3, 1))
        np.testing.assert_allclose(executable(np.zeros(n, "float32")), expected, rtol=1e-6)


def test_sizes_are_fixed_when_a_branch_depends_on_them():
    model = """
        g (float[n] x) => (float[n] y) <int64 three = {3}> {
            size = Size(x)
            is_long = Greater(size, three)
            y = If(is_long) <
                then_branch = a () => (float[n] r) { r = Neg(x) },
                else_branch = b () => (float[n] r) { r = Abs(x) }>
        }"""
    assert operators(imported(model, x=np.ones(4))) == ["negative"]
    short = imported(model, x=np.ones(3))
    assert operators(short) == ["abs"] and "fixed at n=3" in short.note


def test_a_size_that_the_exporter_wrote_in_is_found():
    model = "g (float[b, n] x) => (float[?, 7] y) <int64[1] s = {7}> { y = Expand(x, s) }"
    assert result_of(imported(model)).shape == (2, 7)


def test_unnamed_axes_are_not_taken_to_be_equal():
    model = "g (float[?] a, float[?] b) => (float[?] y) { y = Concat<axis = 0>(a, b) }"
    assert result_of(imported(model, a=[1], b=[2, 3])).tolist() == [1, 2, 3]


def test_axes_are_bound_and_data_stays_a_parameter():
    model = (
        "g (int64[2, 2] x, int64[1] axes) => (int64[?] y) { y = ReduceSum<keepdims = 0>(x, axes) }"
    )
    case = imported(model, x=[[1, 2], [3, 4]], axes=[1])
    assert [param.name for param in case.module.main.params] == ["x"]
    assert operators(case) == ["sum"] and result_of(case).tolist() == [3, 7]
    assert (
        refusal(model) == "ReduceSum (node 'y'): its axes must be known: pass 'axes' with --inputs"
    )


def test_an_input_with_an_initialiser_is_a_weight_unless_it_is_given():
    model = "g (float[1] x, float[1] w) => (float[1] y) <float[1] w = {5}> { y = Add(x, w) }"
    assert result_of(imported(model, x=[1])).tolist() == [6]
    assert result_of(imported(model, x=[1], w=[2])).tolist() == [3]


def test_functions_are_inlined_with_their_attributes():
    case = imported(
        """
        g (float[2] x) => (float[2] y) { t = my.Outer<slope = 0.5>(x)  y = my.Inner(t) }
        <domain: "my", opset_import: ["": 21, "my": 1]>
        Outer <slope> (a) => (b) { b = my.Inner<leak: float = @slope>(a) }
        <domain: "my", opset_import: ["": 21]>
        Inner <leak: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @leak>(a) }""",
        x=[-8, 8],
    )
    assert result_of(case).tolist() == [-1, 8]


@pytest.mark.parametrize(
    ("node", "whole"),
    [
        ("LayerNormalization(x, w, w)", "layer_norm"),
        ("RMSNormalization(x, w)", "rms_norm"),
        ("GroupNormalization<num_groups = 2>(x, w, w)", "group_norm"),
        ("Attention<is_causal = 1>(x, x, x)", "attention"),
        ('Resize<mode = "linear">(x, , scales)', "resize2d"),
    ],
)
def test_operators_stay_whole(node, whole):
    graph = "g (float[1, 4, 4, 4] x, float[4] w) => (y) <float[4] scales = {1, 1, 2, 2}>"
    found = operators(imported(parsed(f"{graph} {{ y = {node} }}", 23)))
    assert whole in found and not {"multiply", "matmul", "add"} & set(found)


def test_an_old_opset_is_taken_only_where_nothing_has_changed():
    assert operators(imported(parsed("g (float[2] x) => (y) { y = Sin(x) }", 9))) == ["sin"]
    message = refusal(parsed("g (float[2, 2, 2] x) => (y) { y = Softmax(x) }", 11))
    assert message.startswith("opset 11 is not among 13 to") and "Softmax" in message


def test_external_data_is_read_from_beside_the_model(tmp_path):
    model = parsed("g (float[1] x) => (float[300] y) { y = Add(a, b) }")
    for name in "ab":
        array = np.arange(300, dtype="float32") * ord(name)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(
        model, tmp_path / "m.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    stored = onnx.load(tmp_path / "m.onnx", load_external_data=False)
    assert not stored.graph.initializer[1].raw_data
    assert result_of(imported(stored, tmp_path)).tolist() == list(range(0, 300 * 195, 195))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["encoder", "convnet"])
def test_exported_models_compute_what_torch_does_at_any_batch(name):
    torch = pytest.importorskip("torch")
    from importers import models

    (module, (x,)), file = getattr(models, name)(), io.BytesIO()
    names = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(module, (x,), file, dynamo=False, opset_version=17, **names)
    case = imported(onnx.load_from_string(file.getvalue()))
    x, weights = torch.cat([x, -x[:1]]), case.arrays()[0][1:]
    np.testing.assert_allclose(compiled(case)(x.numpy(), *weights), module(x).detach(), atol=1e-5)
