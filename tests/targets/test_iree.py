"""IREE as a target: its operators, dynamic shapes, blame and reproducers."""

import itertools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from fuzzir import Case
from fuzzir.case.reader import load_case, parse_case
from fuzzir.export.program import flatten
from fuzzir.run.check import Checker
from fuzzir.targets import load_target
from fuzzir.triage.blame import find_blame
from fuzzir_compiler import ir
from fuzzir_oracles.judge import Status, expect, judge
from single_calls import single_call
from support import FOUNDING, case_of, fuzzir, parse, ramp

pytest.importorskip("iree.compiler", reason="IREE is not installed")
pytest.importorskip("torch_mlir", reason="torch-mlir is not installed")
pytestmark = pytest.mark.slow

IREE = load_target("iree")
STRUCTURED = """
@R.function
def SECRET_helper(SECRET_t: R.Tuple(R.Tensor((SECRET_m,), "float32"))):
    return R.tanh(SECRET_t[0])

@R.function
def main(SECRET_x: R.Tensor((2, SECRET_n), "float32")):
    SECRET_c = R.const((2, 1), "float32", [1.5, -2.0])
    SECRET_y = SECRET_helper((R.reshape(R.add(SECRET_x, SECRET_c), shape=[2 * SECRET_n]),))
    return (SECRET_y, (SECRET_x, SECRET_c), SECRET_y)
"""


@pytest.fixture(scope="module")
def checker():
    with Checker(IREE) as checker:
        yield checker


def _call(expression, x, **options):
    text = f'@R.function\ndef main(x: R.Tensor({x.shape}, "{x.dtype}")):\n    return {expression}'
    return case_of(text, x, target="iree").with_options(options)


def _at_sizes(text, *arrays):
    return Case(parse(text), tuple((ir.TensorData.of(x),) for x in arrays), target="iree")


def _blame(checker, case):
    verdict = checker.check(case)
    assert verdict.failure
    blame = find_blame(checker, case, verdict)
    return verdict.failure.kind, blame


def _meets_open_bug(step):
    """inductor-attention-mask-rank, iree-int32-index and iree-unit-dims-strided-window."""
    if mask := step.attributes.get("mask"):
        return mask.rank < 2
    if step.operator == "take":
        return step.operands[-1].dtype == "int32"
    if ir.OPERATORS[step.operator].family != "image":
        return False
    moves = zip(step.result.shape[2:], step.attributes.get("strides") or (), strict=False)
    return any(size == 1 < stride for size, stride in moves)


def _taken_call(name, dtype):
    for seed in itertools.count():
        module, inputs = single_call(name, dtype, seed, empty_axes=False)
        if not any(_meets_open_bug(s) or IREE.why_unsupported(s) for s in flatten(module).steps):
            return module.main, inputs
    raise AssertionError


def _side_by_side(calls):
    """One compilation serves many operators."""
    functions, params, body, inputs = [], [], [], []
    for number, (function, arrays) in enumerate(calls):
        own = [ir.Param(f"x{number}_{n}", p.type) for n, p in enumerate(function.params)]
        functions.append(replace(function, name=f"f{number}"))
        call = ir.Call(f"f{number}", tuple(p.name for p in own))
        body.append(ir.Binding(f"y{number}", function.types()[function.result], call))
        params += own
        inputs += map(ir.TensorData.of, arrays)
    types, names = zip(*((b.type, b.name) for b in body), strict=True)
    body.append(ir.Binding("all", ir.TupleType(types), ir.MakeTuple(names)))
    main = ir.Function("main", tuple(params), tuple(body), "all")
    return Case(ir.Module((*functions, main)), (tuple(inputs),), target="iree")


EXPORTED = [
    (name, next(d for d in ("float32", "int32", "bool") if d in operator.dtypes))
    for name, operator in ir.OPERATORS.items()
    # Eager alone checks the export of the later ones, since each batch takes seconds.
    if name != "isfinite" and operator.since_format < 3
]
BATCHES = [EXPORTED[start : start + 14] for start in range(0, len(EXPORTED), 14)]


@pytest.mark.parametrize("batch", BATCHES, ids=lambda batch: f"{batch[0][0]}-{batch[-1][0]}")
def test_operators_keep_the_bounds_of_the_reference(checker, batch):
    """This tests the export, so it allows for iree-hyperbolic-formulas-cancel.fzr."""
    case = _side_by_side([_taken_call(*each) for each in batch])
    approximated = IREE.contract.approximated | {"sinh", "asinh", "atanh"}
    contract = replace(IREE.contract, approximated=approximated)
    verdict = judge(expect(case.module, case.arrays(), contract), checker.run(case))
    assert verdict.status == "pass", verdict


def test_every_dtype_goes_in_and_comes_out(checker):
    dtypes = [dtype for dtype in ir.DTYPES if dtype not in ir.WIDE_UNSIGNED]
    verdict = checker.check(_side_by_side([_taken_call("where", dtype) for dtype in dtypes]))
    assert verdict.status == "pass", verdict


def test_the_third_founding_report_passes():
    replay = fuzzir("replay", *sorted(FOUNDING.glob("3-*.fzr")), "--target", "iree")
    assert replay.returncode == 0, replay.stdout
    assert "unsupported" not in replay.stdout


def _run_script(case, ending, folder):
    (script := folder / "script.py").write_text(f"import numpy as np\n{IREE.script(case)}{ending}")
    return subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)


def test_one_compilation_of_the_third_founding_report_serves_every_size(tmp_path):
    case = replace(load_case(FOUNDING / "3-dynamic-layer-norm.fzr"), target="iree")
    ending = """
run = build()
for n in 4, 0, 1, 7:
    print(run(np.ones((2, 3, n), "float32"))[0].shape)
print(to_mlir(export((torch.ones(2, 3, 4),), id), id))
"""
    printed = _run_script(case, ending, tmp_path).stdout
    assert printed.count("iree-compile") == 1
    assert all(f"(2, 3, {n})" in printed for n in (4, 0, 1, 7))
    assert "%arg0: !torch.vtensor<[2,3,?],f32>" in printed


@pytest.mark.parametrize(
    "options", [{}, {"dialect": "raw", "all_axes_dynamic": True, "opt_level": 3, "cpu": "host"}]
)
def test_functions_tuples_sizes_and_constants_arrive(checker, options):
    case = _at_sizes(STRUCTURED, ramp(2, 3), ramp(2, 5)).with_options(options)
    assert checker.check(case).status == "pass"


def test_sizes_that_break_the_guards_of_the_export_get_their_own(checker):
    text = """
    @R.function
    def main(x: R.Tensor((n,), "float32")):
        return R.negative(R.strided_slice(x, axes=[0], begin=[0], end=[4], strides=[1]))
    """
    assert checker.check(_at_sizes(text, ramp(9), ramp(2))).status == "pass"


def test_no_name_from_the_case_reaches_the_script():
    assert "SECRET" not in IREE.script(_at_sizes(STRUCTURED, ramp(2, 3)))


def test_what_torch_mlir_calls_unimplemented_is_declined(checker):
    verdict = checker.check(_call("R.square(x)", np.int32([1, 2])))
    assert (verdict.status, verdict.reason) == ("unsupported", "iree: it takes no square on int32")


def test_what_the_importer_declines_is_no_finding(checker):
    case = _call("R.attention(x, x, x)", ramp(1, 1, 1, 2), all_axes_dynamic=True)
    verdict = checker.check(case)
    assert verdict.status == "unsupported"
    assert verdict.reason == "torch-mlir: Unimplemented call_function"


def test_an_operator_that_the_dialect_lacks_is_declined(checker):
    verdict = checker.check(_call("R.all(x, axes=[0, 1])", np.ones((2, 2), bool)))
    assert verdict.status == "unsupported"
    assert "aten.all.dims" in verdict.reason


def test_a_documented_polynomial_is_excused_and_a_formula_that_cancels_is_not(checker):
    x = np.float32([0.6265405, 1e-9])
    assert checker.check(_call("R.atan(x)", x)).difference
    assert checker.check(_call("R.atanh(x)", x)).status == "fail"


def test_a_blend_whose_difference_may_overflow_has_no_bound(checker):
    def bounds(size):
        x = np.float32([[[[-size, size]]]])
        case = _call('R.resize2d(x, size=[1, 1], method="linear")', x)
        return checker.expectation(case).results[0]

    assert bounds(3e38).unknown.all()
    assert not bounds(1e37).unknown.any()
    assert bounds(1e37).contains(np.zeros((1, 1, 1, 1), "float32")).all()


def test_a_missing_lowering_names_the_operator_and_not_its_constants(checker):
    text = '@R.function\ndef main(x: R.Tensor((n,), "float32")):\n    return R.rms_norm(x)'
    failure = checker.check(_at_sizes(text, ramp(2))).failure
    assert failure.signature == "failed to legalize torch.aten.rms_norm"


@pytest.mark.parametrize(
    ("expression", "x", "expected"),
    [
        ("R.abs(x)", np.uint8([255]), ("wrong-value", "torch-mlir")),
        (
            "R.max_pool1d(x, window=[2], strides=[2])",
            ramp(1, 1, 3),
            ("internal-error", "iree:global-optimization"),
        ),
        ("R.asinh(x)", np.float32([-1e6]), ("non-finite", "iree")),
        ("R.acos(x)", np.float64([1]), ("missing-lowering", "iree:link")),
        ("R.matmul(x, x)", np.ones((2, 2), "int8"), ("crash", "torch-mlir:linalg")),
        ('R.bitcast(x, dtype="int32")', np.ones((), "float32"), ("crash", "iree:input")),
    ],
)
def test_blame_names_the_stage(checker, expression, x, expected):
    assert _blame(checker, _call(expression, x)) == expected


@pytest.mark.parametrize(("value", "status"), [(-1e6, 1), (1.0, 0)])
def test_the_reproducer_runs_alone(checker, tmp_path, value, status):
    case = _call("R.asinh(x)", np.float32([value]))
    (tmp_path / "repro.py").write_text(IREE.reproducer(case, checker.expectation(case))["repro.py"])
    ran = subprocess.run(
        [sys.executable, "repro.py"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert ran.returncode == status, ran.stderr
    assert ("WRONG" if status else "right") in ran.stdout


def test_a_matmul_in_tiles_runs_on_the_threaded_driver(checker):
    case = _call("R.matmul(x, x)", ramp(33, 33), data_tiling=True, driver="local-task")
    assert checker.check(case).status == "pass"
    script = IREE.script(case)
    assert '"--iree-opt-data-tiling"' in script
    assert 'driver="local-task"' in script


def test_a_write_through_overlapping_windows_is_unsupported(checker):
    text = '''
format = 3
target = "iree"
original = torch("""
def forward(x):
    windows = aten.unfold.default(x, 1, 4, 2)
    y = aten.neg_.default(windows)
    return (y,)
""")
argument("x", tensor((1, 5), "float32", [1.0, 2.0, 3.0, 4.0, 5.0]))
'''
    verdict = checker.check(parse_case(text))
    assert verdict.status == Status.UNSUPPORTED and "internal overlap" in verdict.reason
