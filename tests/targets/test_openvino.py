"""OpenVINO as a target. Nothing here may import it plainly, since that starts its telemetry."""

import itertools
import os
import subprocess
import sys
import textwrap
from dataclasses import replace

import numpy as np
import pytest

from fuzzir import Case, load_case
from fuzzir.case.original import Argument, Original
from fuzzir.generate.capabilities import ALL_CALLS
from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.single_calls import draw_single_call
from fuzzir.run.check import Checker
from fuzzir.targets import install_command, is_installed, load_target
from fuzzir.targets.openvino import errors, habits, limits
from fuzzir.targets.rules import rules_of
from fuzzir.triage.blame import find_blame
from fuzzir.triage.causes import KnownBug, has_same_cause
from fuzzir.triage.survey import Survey
from fuzzir_compiler import ir
from fuzzir_oracles.outcome import Failure, Unsupported
from onnx_files import original_of
from support import ROOT, case_of, parse, ramp

if install_command("openvino"):
    pytest.skip("OpenVINO is not installed", allow_module_level=True)

import onnx

OPENVINO = load_target("openvino")
needs_torch = pytest.mark.skipif(not is_installed("torch"), reason="torch is not installed")
SYMBOLIC = """
@R.function
def main(SECRET_x: R.Tensor((2, SECRET_n), "float32")):
    SECRET_c = R.const((2, 1), "float32", [1.5, -2.0])
    SECRET_y = R.reshape(R.tanh(R.add(SECRET_x, SECRET_c)), shape=[2 * SECRET_n])
    return (SECRET_y, (SECRET_x, SECRET_c), SECRET_y)
"""
# Ends the process, with a status of its own, as soon as either module is looked for.
TRIPWIRE = """
import os, sys

class Tripwire:
    def find_spec(self, name, path=None, target=None):
        if name.startswith(("openvino_telemetry", "openvino.tools.ovc")):
            os._exit(77)

sys.meta_path.insert(0, Tripwire())
"""


@pytest.fixture(scope="module")
def checker():
    with Checker(OPENVINO) as checker:
        yield checker


def _call(expression, x, **options):
    text = f'@R.function\ndef main(x: R.Tensor({x.shape}, "{x.dtype}")):\n    return {expression}'
    return case_of(text, x, target="openvino").with_options(options)


def _model(graph, **inputs):
    return Case.of(original_of(graph, **inputs)).for_target("openvino")


def _torch_program():
    source = "def forward(unread, x):\n    y = aten.softmax.int(x, 1)\n    return (y,)\n"
    arguments = (
        Argument("unread", ir.TensorData.of(ramp(4))),
        Argument("x", ir.TensorData.of(ramp(2, 3, dtype="bfloat16")), dynamic_axes=(0,)),
    )
    return Case.of(Original("torch", source, arguments)).for_target("openvino")


def _python(folder, source):
    """With the tripwire, in that process and in any interpreter that it starts."""
    (folder / "sitecustomize.py").write_text(TRIPWIRE)
    (folder / "script.py").write_text(textwrap.dedent(source))
    path = os.pathsep.join([str(folder), *sys.path])
    command, environment = (
        [sys.executable, folder / "script.py"],
        {**os.environ, "PYTHONPATH": path},
    )
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def _blame_and_place(checker, case):
    verdict = checker.check(case)
    assert verdict.failure
    blame = find_blame(checker, case, verdict)
    return blame, OPENVINO.locate(case, verdict.failure, blame, checker)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shapes": "dynamic", "saved": "ir"},
        {"threads": 2, "second_run": True},
        {"saved": "blob", "snippets": False, "low_precision": False},
    ],
    ids=str,
)
def test_one_compilation_serves_every_size(checker, options):
    inputs = tuple((ir.TensorData.of(ramp(2, n)),) for n in (3, 1, 5))
    case = Case(parse(SYMBOLIC), inputs, target="openvino").with_options(options)
    assert checker.check(case).status == "pass"
    assert "SECRET" not in OPENVINO.script(case)


def test_float32_is_not_computed_in_16_bits(checker):
    x = np.linspace(1, 2, 64 * 64, dtype="float32").reshape(64, 64)
    assert checker.check(_call("R.matmul(x, x)", x)).status == "pass"


def test_bfloat16_reaches_it_in_inputs_and_in_constants(checker):
    case = _call('R.add(x, R.const((), "bfloat16", [1.5]))', ramp(5, dtype="bfloat16"))
    assert checker.check(case).status == "pass"
    model = _model("(bfloat16[2] x) => (bfloat16[2] y) {y = Neg(x)}", x=[1.5, -3])
    assert checker.check(model.with_options({"shapes": "static"})).status == "pass"


@pytest.mark.slow
@needs_torch
def test_a_torch_program_with_an_input_that_nothing_reads(checker):
    assert checker.check(_torch_program()).status == "pass"


@pytest.mark.parametrize("node", ["Identity(x)", "Dropout(x)", "Cast<to=1>(x)", "Sum(x)", "Neg(x)"])
def test_each_input_arrives_though_unread_or_passed_through(checker, node):
    graph = f"(float[3] idle, float[2] x) => (float[2] y, float[2] z) {{ y = {node} z = {node} }}"
    assert checker.check(_model(graph, idle=[1, 2, 3], x=[4, 5])).status == "pass"


def test_int64_is_judged_for_as_long_as_it_fits_in_int32(checker):
    assert checker.check(_call("R.add(x, x)", np.array([3, -7]))).status == "pass"
    graph = "(int64[2] x) => (bool[2] y) {z = Mul(x, x) y = Greater(z, x)}"
    large = np.array([2**16, 2**20])
    for case in (_call("R.multiply(x, x)", large), _model(graph, x=large * 2**10 * 4)):
        verdict = checker.check(case)
        assert verdict.status == "inconclusive"
        assert "does not fit in int32" in verdict.reason


def test_a_diagonal_is_an_int64(checker):
    def excuse(diagonal):
        case = _call(f"R.tril(x, diagonal={diagonal})", ramp(4, 1))
        return OPENVINO.why_excused(case, Failure("wrong-value", ""), checker.baselines.trace)

    assert not excuse(2**31 - 1)
    assert "does not fit in int32" in excuse(2**31)


def test_the_end_of_a_slice_excuses_nothing(checker):
    graph = f"""(float[1, 0] x) => (float[0, 1] y)
    <int64[1] s = {{0}}, int64 e = {{{2**63 - 1}}}> {{
        ends = Unsqueeze(e, s)
        z = Slice(x, s, ends)
        y = Transpose(z)
    }}"""
    wrong, trace = Failure("wrong-value", ""), checker.baselines.trace
    assert not OPENVINO.why_excused(_model(graph, x=[[]]), wrong, trace)
    read_elsewhere = graph.replace("y = Transpose(z)", "y = Transpose(z) other = Add(ends, s)")
    assert OPENVINO.why_excused(_model(read_elsewhere, x=[[]]), wrong, trace)


def test_float64_is_never_a_finding(checker):
    assert checker.check(_call("R.add(x, x)", np.array([0.1]))).status == "unsupported"
    verdict = checker.check(_model("(double[1] x) => (double[1] y) {y = Add(x, x)}", x=[0.1]))
    assert verdict.status == "inconclusive"
    assert "float64" in verdict.reason


def test_a_pair_that_quantises_to_16_bits_may_be_left_out(checker):
    graph = """(float[1] x) => (float[1] y) <float s = {0.25}, uint16 z = {0}> {
        q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)
    }"""
    wrong, trace = Failure("wrong-value", ""), checker.baselines.trace
    assert "16 bits" in OPENVINO.why_excused(_model(graph, x=[0.3]), wrong, trace)
    assert not OPENVINO.why_excused(_model(graph.replace("uint16", "uint8"), x=[0.3]), wrong, trace)


def test_float16_has_the_errors_of_the_float32_kernel(checker):
    assert not checker.check(_call("R.softplus(x)", np.array([-9], "float16"))).failure


def test_log_softmax_may_round_the_steps_of_its_formula(checker):
    case = _call("R.log_softmax(x)", np.array([-5, 0.9531], "bfloat16"), shapes="dynamic")
    assert checker.check(case).status == "pass"


@pytest.mark.parametrize("operator", ["add", "subtract"])
def test_constants_may_be_gathered_across_a_sum_that_cancels(checker, operator):
    small, one = 'R.const((2,), "float32", [0.0, 6e-8])', 'R.const((), "float32", [1.0])'
    case = _call(f"R.{operator}({small}, R.subtract({one}, x))", np.ones((), "float32"))
    assert checker.check(case).status == "pass"


def test_a_subnormal_constant_may_be_flushed(checker):
    case = _call('R.const((2,), "float32", [1e-45, 1.0])', ramp(1))
    assert "subnormal" in checker.check(case).reason


@pytest.mark.parametrize("as_module", [False, True])
def test_a_gelu_with_nearby_constants_may_be_fused(checker, as_module):
    def gelu(root):
        graph = f"""(float[1] x) => (float[1] y) <float c = {{0.044715}}, float one = {{1}},
            float half = {{0.5}}> {{
            root = Constant <value = float {{{root}}}> ()
            a = Mul(x, c) b = Mul(a, x) d = Add(b, one) e = Mul(x, root) f = Mul(e, d)
            t = Tanh(f) h = Mul(x, half) s = Add(t, one) y = Mul(h, s)
        }}"""
        case = _model(graph, x=[1])
        if not as_module:
            return case
        twin = checker.baselines.translation(case.original)
        return replace(case, module=twin.module, inputs=twin.inputs, original=None)

    assert "by design" in checker.check(gelu(0.8)).reason
    for root in (0.7978845608, 0.9):
        assert checker.check(gelu(root)).status == "pass"
        assert OPENVINO.without_inexact_rewrites(gelu(root), Failure("wrong-value", "")) is None


@pytest.mark.slow
def test_a_habit_is_one_cause_in_every_operator(checker):
    """Each of these is an open bug."""

    def bug(expression, *values, dtype="int32"):
        case = _call(expression, np.array(values, dtype), snippets=False)
        verdict = checker.check(case)
        place = OPENVINO.locate(case, verdict.failure, "CPU plugin", checker)
        return KnownBug("", case, verdict, "", pattern=Survey(case).pattern, location=place)

    causes = [
        [bug("R.max(x)", 2**24 + 1), bug("R.matmul(x, x)", 4097), bug("R.matmul(x, x)", 50_000)],
        [bug("R.add(x, x)", 100, dtype="int8"), bug("R.left_shift(x, x)", 7, dtype="uint8")],
        [bug('R.cast(x, dtype="bool")', -(2**31))],
        [
            bug("R.trunc_divide(x, R.flip(x, axes=[0]))", 5, -7, dtype="int8"),
            bug('R.trunc_divide(R.const((), "uint8", [2]), R.const((), "uint8", [3]))', 0),
            bug("R.right_shift(x, R.flip(x, axes=[0]))", 7, 2, dtype="uint8"),
        ],
    ]
    causes[0].append(bug('R.floor_mod(x, R.const((), "int32", [315]))', -(2**31)))
    causes[1].append(bug("R.subtract(x, x)", -128, dtype="int8"))
    bugs = [(number, each) for number, cause in enumerate(causes) for each in cause]
    for (ours, earlier), (theirs, later) in itertools.combinations(bugs, 2):
        assert has_same_cause(earlier, later) == (ours == theirs)


@pytest.mark.slow
def test_no_model_that_onnx_forbids_is_generated():
    def is_valid(case):
        try:
            model = onnx.parser.parse_model(OPENVINO.program_text(case))
            onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        except onnx.shape_inference.InferenceError:
            return False
        return True

    def first_call(*call):
        cases = (draw_single_call(SeededDraw(n), *call, everything) for n in itertools.count())
        return next(filter(None, cases))

    everything = replace(OPENVINO.capabilities, calls=ALL_CALLS)
    forbidden = [(op, dtype) for dtype, names in limits.FORBIDDEN.items() for op in names.split()]
    assert [call for call in forbidden if is_valid(first_call(*call))] == []
    assert [call for call in OPENVINO.capabilities.calls if not is_valid(first_call(*call))] == []


def test_a_missing_feature_is_unsupported(checker):
    missing = _model("(float[2, 2] x) => (float y) {y = Det(x)}", x=np.eye(2))
    assert checker.check(missing).reason.startswith("openvino: its front end has no rule for Det")


_PLUGIN_SAYS = (
    "Exception from src/inference/src/cpp/core.cpp:117:\n"
    "Check '!shape.rank().is_dynamic()' failed at src/plugins/intel_cpu/src/node.cpp:108:\n"
    "Unexpected: CPU plug-in doesn't support {} operation with dynamic rank. Operation name: {}\n"
)


def test_an_absent_operand_is_no_tensor_of_dynamic_rank():
    assert isinstance(errors.explain(_PLUGIN_SAYS.format("Squeeze", "y"), ""), Unsupported)
    first, second = (errors.explain(_PLUGIN_SAYS.format("NullNode", n), "") for n in ("a", "b_2"))
    assert first.signature == second.signature
    assert first.message.endswith("with dynamic rank. (node.cpp)")


@pytest.mark.parametrize(
    "message",
    [
        "Check 'x' failed at a/b.cpp:57:\nInput element type must be f32, f16",
        "[Pass] END: node: Softmax y (MatMul v[0]:f32[...]) -> (f32[...]) CALLBACK HAS THROWN: no",
        "log:\n-- getitem with a message:\nIndex: 1 is out of bounds\n-- scan with a message:\n",
    ],
)
def test_a_refusal_is_unsupported(message):
    assert isinstance(errors.explain(message, ""), Unsupported)


@pytest.mark.slow
def test_a_wrong_value_is_one_cause_whatever_is_fused(checker):
    """This is an open bug."""
    text = """
    @R.function
    def main(x: R.Tensor((1, n), "float32"), y: R.Tensor((1, n), "float32")):
        return R.prelu(x, R.{}(y))
    """

    def bug(operator, **fields):
        x, y = np.float32([[3, 5]]), np.float32([[7, 9]])
        case = case_of(textwrap.dedent(text).format(operator), x, y, target="openvino")
        pattern = Survey(case).pattern
        return KnownBug("", case, checker.check(case), "CPU plugin", pattern=pattern, **fields)

    found, later = bug("round", is_accepted=False), bug("softplus")
    assert has_same_cause(found, later)
    assert has_same_cause(found, replace(later, blame="ONNX front end or CPU plugin"))
    assert not has_same_cause(found, replace(later, blame="snippets"))
    assert not has_same_cause(bug("round", is_accepted=True), later)


@pytest.mark.slow
def test_a_wrong_shape_is_one_cause_whatever_is_fused(checker):
    """This is an open bug."""

    def bug(operator):
        constant = 'R.const((1, 2), "float32", [2.0, 3.0])'
        case = _call(f"R.{operator}(R.matmul(x, x), {constant})", ramp(1, 1), shapes="dynamic")
        return KnownBug("", case, checker.check(case), "", pattern=Survey(case).pattern)

    assert has_same_cause(bug("add"), bug("multiply"))
    assert not has_same_cause(bug("add"), replace(bug("multiply"), blame="transformations"))


def test_an_error_in_a_pass_is_blamed_on_it():
    message = (
        "Exception from src/core/src/pass/graph_rewrite.cpp:298:\n"
        "[ConvertNegative] END: node: opset1::Negative v0 (opset1::Parameter x0[0]:u8[7]) -> "
        "(u8[7]) CALLBACK HAS THROWN: Check 'in_t_range<ET>(value)' failed at "
        "src/core/src/op/constant.cpp:189:\n-1 assigned value out of range for u8\n"
    )
    assert (
        errors.explain(message, "").message
        == "-1 assigned value out of range for u8 (constant.cpp)"
    )
    assert errors.place_named_in(message) == "ConvertNegative (transformation)"


def test_what_fires_is_among_the_installed_passes(checker):
    rules = rules_of(OPENVINO)
    scaled = (
        'R.multiply(R.multiply(x, R.const((), "float32", [3.0])), R.const((), "float32", [5.0]))'
    )
    fired = checker.run(_call(scaled, ramp(4))).fired
    assert "LinOpSequenceFusion" in fired
    assert all(rules[name] == "" for name in fired)
    assert checker.run(_call(scaled, ramp(4) + 1)).fired == fired
    assert "LinOpSequenceFusion" not in checker.run(_call("R.abs(x)", ramp(4))).fired
    assert rules["SymbolicPropagation"]


@pytest.mark.slow
def test_blame(checker):
    """Each of these is an open bug."""
    transposed = _call("R.permute_dims(x, axes=[1, 0])", ramp(1, 0))
    assert _blame_and_place(checker, transposed) == (
        "transformations",
        "CommonFusions (transformation)",
    )
    saturated = _call("R.subtract(x, R.flip(x, axes=[0]))", np.array([1, 2], "uint8"))
    assert _blame_and_place(checker, saturated)[0] == "CPU plugin"
    uneven = _model(
        "(float[4] x) => (float[2] a, float[2] b) {a, b, c = Split <num_outputs = 3> (x)}",
        x=ramp(4),
    )
    assert _blame_and_place(checker, uneven) == (
        "ONNX front end",
        "Split (its rule in the front end)",
    )


def test_the_tripwire_works(tmp_path):
    source = "import importlib.util\nimportlib.util.find_spec('openvino_telemetry')"
    assert _python(tmp_path, source).returncode == 77


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["module", "onnx", pytest.param("torch", marks=needs_torch)])
def test_a_reproducer_stands_alone_and_starts_no_telemetry(checker, tmp_path, kind):
    make = {
        "module": lambda: _call("R.permute_dims(x, axes=[1, 0])", ramp(1, 0)),
        "onnx": lambda: _model("(float[2] x) => (float[2] y) {y = Abs(x)}", x=[1, -2]),
        "torch": _torch_program,
    }
    case = make[kind]()
    source = OPENVINO.reproducer(case, checker.expectation(case))["repro.py"]
    assert "import fuzzir" not in source
    ran = _python(tmp_path, source)
    assert (ran.returncode, "WRONG" in ran.stdout) == (
        (1, True) if kind == "module" else (0, False)
    )


@pytest.mark.slow
def test_a_worker_and_a_probe_start_no_telemetry(tmp_path):
    """The probe imports a build that was never installed, to ask for its version."""
    source = """
        from fuzzir.run.guest.packages import find_package
        print(find_package("a-build-with-no-metadata", "openvino")[0])
    """
    assert _python(tmp_path, source).stdout.startswith("20")
    source = """
        from fuzzir.targets import load_target
        print(len(load_target("openvino").list_rules()) > 100)
    """
    assert _python(tmp_path, source).stdout == "True\n"


@pytest.mark.slow
def test_a_process_that_has_used_the_plugin_can_check_a_case(tmp_path):
    """Its worker inherits a pool without threads, and so runs OpenVINO in another interpreter."""
    source = """
        import sys
        sys.modules["openvino.tools.ovc"] = None
        import numpy as np
        import openvino as ov
        from fuzzir import check_case
        from support import case_of

        core, x = ov.Core(), ov.opset13.parameter([2], np.float32)
        config = {"INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
        core.compile_model(ov.Model([ov.opset13.abs(x)], [x]), "CPU", config)([np.ones(2, "f")])
        text = '@R.function\\ndef main(x: R.Tensor((2,), "float32")):\\n    return R.abs(x)'
        print(check_case(case_of(text, np.ones(2, "f")), target="openvino").status)
    """
    assert _python(tmp_path, source).stdout == "pass\n"


@pytest.mark.slow
def test_an_error_that_one_thread_swallows_is_named(checker):
    """Each of these is an open bug."""

    def place(name):
        case = load_case(next((ROOT / "corpora/upstream").rglob(f"openvino-{name}.fzr")))
        return OPENVINO.locate(case, checker.check(case).failure, "CPU plugin", checker)

    assert place("one-thread-swallows-errors-c845aa") == habits.SWALLOWED_REFUSAL
    assert place("lrn-dynamic-channels").startswith("LRN (one thread swallows an error")
    assert "Primitive descriptor was not found" in place("lrn-dynamic-channels")
