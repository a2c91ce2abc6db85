"""Generated torch programs: valid, defined, varied, of one meaning in any spelling, and reduced."""

import re
import subprocess
import sys
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from fuzzir import format_case, parse_case  # noqa: E402
from fuzzir.case import Case  # noqa: E402
from fuzzir.case.original import Argument, Original, tensor_of  # noqa: E402
from fuzzir.case.original.aten_syntax import Spelling  # noqa: E402
from fuzzir.case.original.graph import operators_of  # noqa: E402
from fuzzir.export.literals import IMPORTS  # noqa: E402
from fuzzir.export.torch.original import model_source  # noqa: E402
from fuzzir.generate.draw import SeededDraw  # noqa: E402
from fuzzir.generate.originals import Dialect, Feature  # noqa: E402
from fuzzir.generate.originals.torch.arguments import Style  # noqa: E402
from fuzzir.generate.originals.torch.builder import Builder  # noqa: E402
from fuzzir.generate.originals.torch.operands import Operands  # noqa: E402
from fuzzir.generate.originals.torch.rules import FAMILIES, add_call  # noqa: E402
from fuzzir.run.baselines.estimate import estimate  # noqa: E402
from fuzzir.run.baselines.torch_engine import TorchEngine  # noqa: E402
from fuzzir.run.baselines.torch_writer import evaluate, write  # noqa: E402
from fuzzir.run.check import Checker  # noqa: E402
from fuzzir.targets import load_target  # noqa: E402
from fuzzir.targets.inductor import errors as inductor_errors  # noqa: E402
from fuzzir.targets.iree.errors import explain_error  # noqa: E402
from fuzzir.targets.scripted import define  # noqa: E402
from fuzzir.triage.reducer import Reducer  # noqa: E402
from fuzzir.triage.shrink import aten  # noqa: E402
from fuzzir_oracles.contract import STRICT  # noqa: E402
from fuzzir_oracles.errors import UndefinedError  # noqa: E402
from fuzzir_oracles.outcome import Unsupported  # noqa: E402

pytestmark = pytest.mark.slow
EVERYTHING = Dialect("torch", 1, frozenset(get_args(Feature)))


def program(lines, subgraphs="", **arrays):
    body = "".join(f"    {line}\n" for line in lines)
    arguments = tuple(Argument(name, tensor_of(np.asarray(x))) for name, x in arrays.items())
    return Original("torch", f"{subgraphs}def forward({', '.join(arrays)}):\n{body}", arguments)


def results_of(original):
    return {k: (x.dtype, x.values) for k, x in TorchEngine(original).run().items()}


def assert_one_meaning(original):
    if plain := next(aten.plainer_spellings(original)):
        np.testing.assert_equal(*map(results_of, (plain, original)), err_msg=original.source)


@pytest.fixture(scope="module")
def programs():
    return [each for seed in range(40) if (each := write(EVERYTHING, SeededDraw(seed)))]


def test_a_seed_gives_one_program_which_its_file_keeps(programs):
    assert write(EVERYTHING, SeededDraw(0)) == programs[0]
    for case in map(Case.of, programs[:10]):
        assert parse_case(format_case(case)) == case


def test_programs_have_every_feature(programs):
    text = "\n".join(each.source for each in programs)
    wanted = [*(f"{each}(" for each in (Spelling.FUNCTION, Spelling.METHOD, Spelling.OPERATOR))]
    wanted += ["as_module(", "_foreach_", "out=", "copy_", "higher_order.", "sym_size", "dtype="]
    assert [each for each in wanted if each not in text] == []
    arguments = [each for original in programs for each in original.arguments]
    for field in ("strides", "storage", "requires_grad", "dynamic_axes"):
        assert any(getattr(each, field) for each in arguments), field


def test_a_target_gets_only_the_features_that_it_takes():
    for original in filter(
        None, (write(replace(EVERYTHING, features=frozenset()), SeededDraw(n)) for n in range(8))
    ):
        assert not re.search(r"higher_order|_\.\w+\(|out=|sym_size|after_break", original.source)
        assert not any(x.strides or x.storage or x.requires_grad for x in original.arguments)


def test_no_spelling_changes_what_a_program_does(programs):
    for original in programs:
        assert_one_meaning(original)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_every_rule_gives_a_valid_call_of_one_meaning(family):
    def call_of(rule, seed):
        builder = Builder(draw := SeededDraw(seed), evaluate)
        o = Operands(builder, Style.drawn(draw, frozenset()))
        return add_call(o, rule) and builder.original([each.name for each in builder.values])

    for number, rule in enumerate(dict.fromkeys(FAMILIES[family])):
        calls = (call_of(rule, 100 * number + seed) for seed in range(40))
        original = next(filter(None, calls), None)
        assert original, rule.operator
        assert_one_meaning(original)


@pytest.mark.parametrize(
    ("line", "written"),
    [
        ("as_operator(aten.sub.Tensor(x, -2))", "y = x - -2"),
        ("as_operator(aten.pow.Scalar(-2, x))", "y = (-2) ** x"),
        ("as_operator(aten.slice.Tensor(x, -1, 1, None, 2))", "y = x[..., 1::2]"),
        ("as_operator(aten.fill_.Scalar(x, 3))", "x[...] = 3"),
        ("as_method(aten.sum.default(x, dtype=torch.float64))", "x.sum(dtype=torch.float64)"),
        ("as_function(aten.silu_.default(x))", "torch.nn.functional.silu(x, inplace=True)"),
        ("as_module(aten.elu.default(x, 0.5))", "torch.nn.ELU(0.5)"),
        # A case can reach no function or method that the tables lack.
        ("as_function(aten.manual_seed.default(1))", "y = aten.manual_seed.default(1)"),
        ("as_function(aten.dropout.default(x, 0.0, True))", "functional.dropout(x, 0.0, True)"),
        (
            "as_function(aten.einsum.default(equation='a,a->', tensors=[x, x]))",
            "y = torch.einsum('a,a->', x, x)",
        ),
        (
            "as_function(aten.batch_norm.default(x, None, None, x, x, False, 0.1, 0.5, False))",
            "functional.batch_norm(x, x, x, None, None, False, 0.1, 0.5)",
        ),
        (
            "as_function(aten.batch_norm.default(x, None, None, x, x, True, 0.1, 0.5, False))",
            "torch.batch_norm(x, None, None, x, x, True, 0.1, 0.5, False)",
        ),
        ("as_method(aten.numpy.default(x))", "y = aten.numpy.default(x)"),
    ],
)
def test_a_script_has_the_spelling(line, written):
    assert written in model_source(program([f"y = {line}", "return (y,)"], x=np.float32([1, 2])))


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["y = aten.to.dtype(x, torch.uint8)"], "cannot hold"),
        (["e = aten.expand.default(x, [2, 3])", "y = aten.fill_.Scalar(e, 1)"], "share memory"),
        (
            [
                "e = aten.expand.default(x, [2, 3])",
                "s = aten.select.int(e, 0, 1)",
                "y = aten.neg_.default(s)",
            ],
            "writes through",
        ),
        (["t = aten.flip.default(i, [0])", "y = aten.bitwise_left_shift.Tensor(t, i)"], "shifts"),
        (
            [
                "y = ops.quantized_decomposed.quantize_per_tensor.default("
                "x, 0.5, 0, 9, 2, torch.uint8)"
            ],
            "quant_min",
        ),
        (
            [
                "a = aten.slice.Tensor(i, 0, 0, 3, 2)",
                "b = aten.slice.Tensor(i, 0, 2, 5, 2)",
                "y = aten.add_.Tensor(b, a)",
            ],
            "also reads",
        ),
    ],
)
def test_what_torch_leaves_undefined_is_not_judged(lines, words):
    original = program([*lines, "return (y,)"], x=np.float32([-1, 2, 3]), i=np.arange(5) * 20)
    problem = estimate(TorchEngine(original), STRICT, is_thorough=False).problem
    assert isinstance(problem, UndefinedError)
    assert words in str(problem)


@pytest.mark.parametrize(
    "call",
    ["index_put.default(x, [i], v)", "scatter.src(x, 0, i, v)", "index_copy.default(x, 0, i, v)"],
)
def test_any_write_to_a_repeated_index_may_win(call):
    arrays = {"x": np.zeros(3, "int64"), "i": np.array([0, 0, 0, 1]), "v": np.array([5, 1, 9, 7])}
    original = program([f"y = aten.{call}", "return (y,)"], **arrays)
    bounds = estimate(TorchEngine(original), STRICT, is_thorough=True).expected["output 0"].bounds
    assert bounds.lo[0] <= 1
    assert bounds.hi[0] >= 9


def test_a_cancellation_in_any_tensor_of_a_foreach_call_is_allowed_for():
    lines = ["r = aten._foreach_addcmul.Scalar([a, x], [a, x], [a, x], 5)", "y = r[1]"]
    original = program([*lines, "return (y,)"], a=np.float32([1]), x=np.float32([-0.2]))
    bounds = estimate(TorchEngine(original), STRICT, is_thorough=True).expected["output 0"].bounds
    assert 1.5e-8 < bounds.hi[0] < 1e-6


def test_an_interpolation_may_read_a_neighbour_that_has_no_weight():
    line = "y = aten.upsample_linear1d.vec(x, [3], True, None)"
    original = program([line, "return (y,)"], x=np.float32([[[1, np.inf, 2]]]))
    bounds = estimate(TorchEngine(original), STRICT, is_thorough=True).expected["output 0"].bounds
    assert bounds.contains(np.float32([[[np.nan, np.inf, np.nan]]])).all()


def test_a_log_of_a_sum_near_one_may_err_by_an_ulp_of_one():
    lines = ["y = aten.logaddexp2.default(a, b)", "return (y,)"]
    original = program(lines, a=np.float32([-1e-8]), b=np.float32([-200]))
    bounds = estimate(TorchEngine(original), STRICT, is_thorough=True).expected["output 0"].bounds
    assert 0 < bounds.hi[0] < 1e-5


def test_a_loop_that_never_ends_has_no_baseline():
    functions = "def graph_a(p):\n    return True\n\ndef graph_b(q):\n    return (q,)\n\n"
    lines = ["v = higher_order.while_loop(graph_a, graph_b, (x,), ())", "y = v[0]", "return (y,)"]
    original = program(lines, functions, x=np.float32(1))
    assert "turns" in str(estimate(TorchEngine(original), STRICT, is_thorough=False).problem)


BRANCHES = """\
def graph_a(p):
    q = aten.neg.default(p)
    r = as_method(aten.cumsum.default(q, 0, dtype=torch.float64))
    return (r,)

def graph_b(s):
    t = aten.sin.default(s)
    return (t,)

"""


def test_reduction_leaves_the_plainest_call(monkeypatch):
    monkeypatch.setenv("PLANTED", "cumsum")
    lines = [
        "u = as_operator(aten.mul_.Tensor(x, 2))",
        "v = as_python(higher_order.cond(c, graph_a, graph_b, (u,)))",
        "w = v[0]",
        "return (w, u)",
    ]
    case = Case.of(program(lines, BRANCHES, x=np.float64([1, 2, 3]), c=True))
    with Checker(load_target("planted_originals:TorchCompiler")) as checker:
        reducer = Reducer(checker, case, checker.check(case))
        reducer.reduce_fully()
    reduced = reducer.case.original
    assert operators_of(reduced) == ["cumsum"]
    assert not re.search("as_|dtype|graph_", reduced.source)
    assert [each.data.dtype for each in reduced.arguments] == ["float32"]


@pytest.mark.slow
def test_a_reproducer_with_a_break_a_module_and_a_python_branch_stands_alone(tmp_path):
    lines = [
        "u = as_module(aten.relu.default(x))",
        "b = after_break(aten.add_.Tensor(x, u))",
        "v = as_python(higher_order.cond(c, graph_a, graph_b, (b,)))",
        "w = v[0]",
        "return (w,)",
    ]
    case = Case.of(program(lines, BRANCHES, x=np.float64([1, -2, 3]), c=False))
    case = replace(case, target="inductor", options=(("backend", "aot_eager"),))
    with Checker(load_target("inductor")) as checker:
        assert checker.check(case).status == "pass"
        script = checker.target.reproducer(case, checker.expectation(case))["repro.py"]
    assert "import fuzzir" not in script
    (tmp_path / "repro.py").write_text(script)
    ran = subprocess.run([sys.executable, "repro.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, "output 0 is right" in ran.stdout) == (0, True), ran.stderr


def test_a_branch_that_torch_mlir_says_it_lacks_is_no_finding():
    words = "Higher-order operation 'cond' not implemented in the FxImporter"
    assert isinstance(explain_error(NotImplementedError(words), "torch-mlir"), Unsupported)


def test_a_write_that_autograd_bans_after_a_loop_is_no_finding():
    loop = (
        "def graph_a(i, p):\n    a = aten.lt.Scalar(i, 3)\n    return a\n"
        "def graph_b(j, q):\n    k = aten.add.Tensor(j, 1)\n    r = aten.sin.default(q)\n"
        "    return (k, r)\n"
    )
    lines = [
        "v = higher_order.while_loop(graph_a, graph_b, (n, x), ())",
        "w = v[1]",
        "t = aten.permute.default(w, [1, 0])",
        "u = aten.mul_.Tensor(t, 2)",
        "return (u,)",
    ]
    original = program(lines, loop, x=np.ones((2, 1), "float32"), n=np.int64(1))
    x, n = original.arguments
    original = replace(original, arguments=(replace(x, requires_grad=True), n))
    script = define(IMPORTS + model_source(original))
    tensors = script["make_tensors"](original.arrays())
    with pytest.raises(RuntimeError) as raised:
        script["observe"](script["Model"](tensors), tensors, print)
    verdict = inductor_errors.explain_error(raised.value, Case.of(original), "run")
    assert verdict == Unsupported("autograd bans this write to a result of torch's control flow")
