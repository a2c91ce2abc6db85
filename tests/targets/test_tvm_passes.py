"""What fires in TVM, aiming at its passes, and the user's own."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from fuzzir import Case, format_case
from fuzzir.case.reader import load_case
from fuzzir.errors import UsageError
from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.focused import draw_focused
from fuzzir.run.check import Checker
from fuzzir.targets import load_target
from fuzzir.targets.rules import check_aim, check_own_passes, rules_of
from fuzzir.targets.tvm import pipeline
from fuzzir.targets.tvm.idle_passes import REASONS
from fuzzir.triage.blame import find_blame
from fuzzir_compiler import ir
from support import ROOT, case_of, fuzzir, parse, ramp

pytest.importorskip("tvm_ffi", reason="TVM is not installed")
pytestmark = pytest.mark.slow

CHEAP = {"llvm_opt": 0, "argument_checks": False}
EXAMPLE = "examples.tvm_pass:DropIdleTransposes"
LAYER = """
@R.function(private=True)
def scaled(x: R.Tensor((n, 3), "float32"), b: R.Tensor((3,), "float32")):
    return R.multiply(x, b)

@R.function
def main(x: R.Tensor((n, 2), "float32"), w: R.Tensor((3, 2), "float32"),
         b: R.Tensor((3,), "float32")):
    y = R.add(R.matmul(x, R.permute_dims(w, axes=[1, 0])), b)
    z = R.permute_dims(R.permute_dims(w, axes=[1, 0]), axes=[1, 0])
    return (scaled(y, b), R.pad(z, widths=[1, 1, 0, 0]))
"""
CONVOLUTION = """
@R.function
def main(x: R.Tensor((1, 2, 2, 3), "float32")):
    w = R.const((2, 2, 1, 1), "float32", [[[[1.0]], [[2.0]]], [[[-3.0]], [[0.5]]]])
    c = R.const((2,), "float32", [0.5, 4.0])
    return R.batch_norm(R.conv2d(x, w), c, c, weight=c, bias=c)
"""
OWN = """
import tvm
from tvm import relax, te, tirx

@tvm.transform.module_pass(opt_level=0)
def in_place(mod, _):
    mod["main"] = mod["main"].with_attr("seen", True)
    return mod

@tvm.transform.module_pass(opt_level=0)
def raises(mod, _):
    raise KeyError("oops")

@tvm.transform.module_pass(opt_level=0)
def leaves_too_much(mod, _):
    x = relax.Var("x", relax.TensorType([2], "uint8"))
    mod["more"] = relax.Function([x], relax.op.sign(x), x.ty).with_attr("global_symbol", "more")
    return relax.transform.Normalize()(mod)

@tirx.transform.prim_func_pass(opt_level=0)
def only_copies(*_):
    x = te.placeholder((3, 3))
    copy = te.create_prim_func([x, te.compute(x.shape, lambda i, j: x[i, j])])
    return copy.without_attr("global_symbol")

def rebuilds():
    return relax.transform.Normalize()

def no_pass():
    return 1
"""
OWN_NAMES = "in_place", "raises", "leaves_too_much", "only_copies", "rebuilds"


@pytest.fixture(scope="module")
def checker(tmp_path_factory):
    """It runs in a folder that holds the user's passes."""
    folder = tmp_path_factory.mktemp("own")
    (folder / "mine.py").write_text(OWN)
    (folder / "examples").symlink_to(ROOT / "examples")
    target = load_target("tvm", passes=[EXAMPLE, *(f"mine:{name}" for name in OWN_NAMES)])
    with pytest.MonkeyPatch.context() as patch, Checker(target) as checker:
        patch.chdir(folder)
        target.load()
        yield checker


def _layer(*passes, **options):
    """Its two sets of inputs differ in their sizes and in their weights."""
    sets = [(ramp(n, 2), ramp(3, 2) + n, ramp(3) - n) for n in (2, 3)]
    inputs = tuple(tuple(map(ir.TensorData.of, arrays)) for arrays in sets)
    case = Case(parse(LAYER), inputs, target="tvm", passes=passes or None)
    return case.with_options({**CHEAP, **options})


def _transpose(*passes):
    case = load_case(ROOT / "examples" / "transpose.fzr")
    return replace(case, passes=passes or None).with_options(CHEAP)


def _fired(checker, case):
    outcome = checker.run(case)
    verdict = checker.judge(case, outcome)
    assert verdict.status == "pass", verdict
    return set(outcome.fired)


def test_only_the_passes_that_change_the_module_fire(checker):
    case = _transpose("ExpandMatmulOfSum", "Normalize", "RemoveUnusedOutputs")
    fired = _fired(checker, case)
    assert {"LegalizeOps", "CallTIRRewrite", "tirx.FlattenBuffer"} <= fired
    assert fired.isdisjoint({*case.passes, "DispatchSortScan", "tirx.BF16ComputeLegalize"})
    assert fired <= rules_of(checker.target).keys()
    assert _fired(checker, case) == fired, "a build that is used again has fired the same"


@pytest.mark.parametrize(
    "name",
    [
        *pipeline.ON_MAIN,
        *pipeline.ON_KERNELS,
        *("LambdaLift", "FuseOpsByPattern", "FuseTransposeMatmul", "OptimizeLayoutTransform"),
        "s_tir.HoistExpression",
    ],
)
def test_a_pass_changes_the_module_and_keeps_its_results(checker, name):
    is_late = name in pipeline.ON_KERNELS or pipeline.is_tir(name)
    passes = ("LegalizeOps", name) if is_late else (name,)
    options = {"transposes": "layout_transform"} if name == "OptimizeLayoutTransform" else {}
    assert name in _fired(checker, _layer(*passes, **options))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("FoldBatchnormToConv2D", {}),
        ("DecomposeOpsForInference", {}),
        ("ConvertLayout", {"weight_layout": "OHWI"}),
        ("ConvertLayout", {"weight_layout": "HWIO"}),
    ],
)
def test_a_pass_rewrites_a_convolution_block(checker, name, options):
    case = case_of(CONVOLUTION, ramp(1, 2, 2, 3), target="tvm", passes=(name,))
    assert name in _fired(checker, case.with_options({**CHEAP, **options}))


def test_a_rewrite_that_only_tidies_a_conditional_does_not_fire(checker):
    text = """
    @R.function(private=True)
    def same(x: R.Tensor((2,), "float32")):
        return R.negative(x)

    @R.function
    def main(p: R.Tensor((), "bool"), x: R.Tensor((2,), "float32")):
        unused = R.abs(x)
        return R.cond(p, same, same, (x,))
    """
    passes = "ExpandMatmulOfSum", EXAMPLE, "DeadCodeElimination"
    for name in passes:
        case = case_of(text, True, ramp(2), target="tvm", passes=(name,))
        assert (name in checker.dry_run(case).fired) == (name == "DeadCodeElimination")


def test_a_dry_run_in_another_interpreter_fires_the_same(checker):
    case = _transpose(EXAMPLE)
    with Checker(load_target("tvm", python=sys.executable, passes=[EXAMPLE])) as other:
        assert other.dry_run(case).fired == checker.dry_run(case).fired
        assert EXAMPLE in other.run(case).fired


def test_a_dry_run_runs_the_tir_passes_only_under_tvms_own_pipelines(checker):
    fused = _transpose(*pipeline.FUSED)
    assert set(checker.dry_run(fused).fired) == _fired(checker, fused) - {"tirx.SkipAssert"}
    outcome = checker.dry_run(_layer("FuseTransposeMatmul"))
    assert "FuseTransposeMatmul" in outcome.fired
    assert not outcome.runs
    assert not any(map(pipeline.is_tir, outcome.fired))


def test_the_patterns_fire_each_rewrite_pass(checker):
    capabilities = checker.target.capabilities
    left = {name for name in pipeline.ON_OPERATORS if name != "DataflowUseInplaceCalls"}
    for seed in range(600):
        case, _ = draw_focused(SeededDraw(seed), *capabilities.own_generators, capabilities)
        if left.intersection(case.passes or ()):
            early = tuple(name for name in case.passes if name in left)
            left -= set(getattr(checker.dry_run(replace(case, passes=early)), "fired", ()))
        if not left:
            break
    assert not left


def test_no_pass_that_is_said_to_be_idle_changes_a_build(checker, monkeypatch):
    """A campaign does not look at those, and so would never tell."""
    monkeypatch.setattr("fuzzir.targets.tvm.adapter.REASONS", {})
    convolution = case_of(CONVOLUTION, ramp(1, 2, 2, 3), target="tvm")
    with Checker(load_target("tvm")) as watchful:
        for case in _layer(), _layer(*pipeline.FUSED), convolution.with_options(CHEAP):
            assert not _fired(watchful, case).intersection(REASONS)


def test_each_pass_that_can_fire_is_aimed_at_in_a_legal_place(checker):
    target, rules = checker.target, rules_of(checker.target)
    built = target.list_passes_of_build()
    assert {*pipeline.PASSES, *REASONS} <= rules.keys()
    for seed, name in enumerate(name for name, reason in rules.items() if not reason):
        case = target.aimed(
            SeededDraw(seed), target.with_settings(SeededDraw(seed), _layer()), [name]
        )
        target.check_settings(case)
        assert name in (*(case.passes or ()), *built, "Gradient")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("RewriteCUDAGraph", "only on code for a GPU"),
        ("ToMixedPrecision", "changes results on purpose"),
        ("UpdateParamType", r"needs arguments \(ty_func\)"),
        ("FuseOp", "FuseOps"),
    ],
)
def test_a_pass_that_cannot_be_aimed_at_is_refused_with_the_reason(checker, name, words):
    with pytest.raises(UsageError, match=words):
        check_aim(checker.target, [name], rules_of(checker.target))
    with pytest.raises(UsageError, match=words):
        checker.target.check_passes([name])


@pytest.mark.parametrize("passes", [("VMShapeLower",), ("BindParams", "LazyGetInput")])
def test_a_case_cannot_put_a_pass_where_it_is_illegal(checker, passes):
    with pytest.raises(UsageError):
        checker.target.check_passes(passes)


def test_a_pass_of_a_later_release_is_listed_and_run(checker, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    transform = sys.modules["tvm.relax.transform"]
    monkeypatch.setattr(transform, "Newer", lambda: transform.ToNonDataflow(), raising=False)
    with Checker(load_target("tvm")) as later:
        check_aim(later.target, ["Newer"], rules_of(later.target))
        assert "Newer" in _fired(later, later.target.aimed(SeededDraw(0), _transpose(), ["Newer"]))


def test_an_original_gets_the_options_of_the_build_and_reports_what_fired(checker):
    pytest.importorskip("onnx")
    from onnx_files import original_of

    original = original_of("(float[2] x) => (float[2] y) { y = Relu(x) }", x=[-1, 2])
    options = {"cpu": "host", "exec_mode": "compiled", "reload": True}
    case = replace(Case.of(original), target="tvm").with_options(options)
    script = checker.target.original_script(case)
    assert all(words in script for words in ("mcpu", 'exec_mode="compiled"', "export_library"))
    assert "LegalizeOps" in _fired(checker, case)
    assert "LegalizeOps" in checker.dry_run(case).fired


def test_a_failure_is_triaged_with_the_checks_of_arguments(checker):
    assert "disable_assert" in checker.target.script(_layer())
    assert "disable_assert" not in checker.target.script(checker.target.with_all_checks(_layer()))


def test_an_own_pass_fires_if_it_changes_the_module_even_in_place(checker):
    fired = _fired(checker, _transpose("mine:in_place", "mine:rebuilds"))
    assert "mine:in_place" in fired
    assert "mine:rebuilds" not in fired


@pytest.mark.parametrize(
    "passes",
    [
        ("Normalize", EXAMPLE, "LegalizeOps"),
        ("mine:raises",),
        ("mine:leaves_too_much",),
        ("LegalizeOps", "mine:only_copies"),
    ],
    ids=lambda passes: next(name for name in passes if ":" in name),
)
def test_an_own_pass_is_blamed_for_what_it_breaks(checker, passes):
    case, own = _transpose(*passes), next(name for name in passes if ":" in name)
    verdict = checker.check(case)
    assert verdict.failure
    assert find_blame(checker, case, verdict) == own
    assert own in checker.dry_run(case).fired
    assert set(checker.dry_run(case).fired) <= rules_of(checker.target).keys()


def test_a_stage_that_raises_and_is_no_pass_has_not_fired(checker):
    pytest.importorskip("onnx")
    from onnx_files import original_of

    # tvm-onnx-pow-mixed-dtypes.fzr, in corpora/upstream.
    text = "(float[2] x, int64[2] n) => (float[2] y) { y = Pow(x, n) }"
    case = Case.of(original_of(text, x=[1, 2], n=[2, 3])).for_target("tvm")
    assert checker.run(case).stage == "from_onnx"
    assert checker.dry_run(case).fired == ()


def test_a_search_drops_a_case_that_fails_without_the_pass_too(checker):
    text = '@R.function\ndef main(x: R.Tensor((2,), "uint8")):\n    return R.sign(x)'
    case = case_of(text, np.ones(2, "uint8"), target="tvm", passes=("mine:in_place",))
    assert "mine:in_place" not in checker.dry_run(case).fired


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("mine:no_pass", "of type int"),
        ("mine:absent", "AttributeError"),
        ("nowhere:x", "No module"),
    ],
)
def test_what_is_no_pass_is_the_users_mistake(checker, name, words):
    with pytest.raises(UsageError, match=words):
        check_own_passes(load_target("tvm", passes=[name]))


def test_the_reproducer_runs_an_own_pass(checker, tmp_path):
    case = _transpose(EXAMPLE)
    script = checker.target.reproducer(case, checker.expectation(case))["repro.py"]
    (tmp_path / "repro.py").write_text(script)
    run = subprocess.run([sys.executable, tmp_path / "repro.py"], capture_output=True, text=True)
    assert (run.returncode, "WRONG" in run.stdout) == (1, True), run.stderr


def test_pytest_and_bisect_run_an_own_pass_only_when_told_to(checker, tmp_path):
    (path := tmp_path / "case.fzr").write_text(format_case(_transpose(EXAMPLE)))
    command = sys.executable, "-m", "pytest", path, "--fuzzir-pass", EXAMPLE
    assert "wrong-value" in subprocess.run(command, capture_output=True, text=True).stdout
    bisect = "bisect", path, "--python", sys.executable
    assert "if you trust it" in fuzzir(*bisect).stderr
    assert "fails: wrong-value" in fuzzir(*bisect, "--pass", EXAMPLE).stdout
