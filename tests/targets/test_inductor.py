"""torch.compile itself, in one worker: a new one would build the precompiled header again."""

import os
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("torch")

from fuzzir.errors import UsageError
from fuzzir.export.literals import IMPORTS
from fuzzir.generate.draw import SeededDraw
from fuzzir.run.check import Checker
from fuzzir.run.check_batch import check_batch
from fuzzir.targets import load_target
from fuzzir.targets.inductor import kernels
from fuzzir.targets.inductor.cache import prune
from fuzzir.targets.inductor.location import raised_in
from fuzzir.triage.blame import find_blame
from fuzzir_compiler import ir
from fuzzir_oracles.judge import Status
from fuzzir_oracles.outcome import Failure, Kind
from support import case_of, ramp

pytestmark = pytest.mark.slow

STRUCTURED = """
@R.function(private=True)
def halves(t: R.Tensor((m, 4), "bfloat16")):
    return R.split(t, sections=2, axis=1)

@R.function
def main(x: R.Tensor((n, 4), "bfloat16")):
    parts = halves(x)
    scale = R.const((2,), "bfloat16", [0.5, -2.0])
    scaled = R.multiply(parts[1], scale)
    return (R.reshape(scaled, shape=[2 * n]), (x, scale), R.sum(parts[0], axes=[1]))
"""
CHANGE_THE_BUFFER = """
run, model = build(lambda stage: None)
(before,) = run(np.zeros(2, "float32"))
model.c0 += 1
(after,) = run(np.zeros(2, "float32"))
print("frozen:", np.array_equal(before, after))
"""
BUILD_KERNELS = """
import torch
from torch._inductor.async_compile import AsyncCompile


def kernels_that_set(*values):
    texts = (f'{_HEADER}\\nextern "C" void kernel(float* x) {{ *x = {each}; }}' for each in values)
    scope = {text: AsyncCompile().cpp_pybinding(["float*"], text) for text in texts}
    AsyncCompile().wait(scope)
    return scope.values()


_config().compile_threads = 1
share_files(True)
results = torch.zeros(3)
for number, kernel in enumerate(kernels_that_set(1, 2, 3)):
    kernel(results[number:])
print("results", results.tolist(), "from", len(_bindings().cache), "file")
try:
    kernel(results, results)
except RuntimeError as error:
    print("miscalled:", error)
try:
    kernels_that_set(4, "undeclared")
except Exception as error:
    print("refused alone:", "undeclared" in str(error) and "number1" not in str(error))
"""


def one_call(call, *arrays, **options):
    params = (f'{"xy"[at]}: R.Tensor({x.shape}, "{x.dtype}")' for at, x in enumerate(arrays))
    text = f"@R.function\ndef main({', '.join(params)}):\n    return R.{call}\n"
    return case_of(text, *arrays, target="inductor").with_options(options)


# The vector kernel works out exp(x) - 1.
SMALL_EXPM1 = one_call("expm1(x)", np.full(8, 1e-9, "float32"))
BATCH = (
    one_call('add(x, R.const((2,), "bfloat16", [0.5, 3.0]))', ramp(2, dtype="bfloat16")),
    SMALL_EXPM1,
    one_call("floor_divide(x, y)", np.int32([1]), np.int32([0])),
    one_call("negative(R.tile(R.abs(x), repeats=[1]))", ramp(5)),
)


@pytest.fixture(scope="module")
def checker():
    with Checker(load_target("inductor")) as checker:
        yield checker


def blame(checker, case):
    verdict = checker.check(case)
    assert verdict.failure
    return find_blame(checker, case, verdict)


def run_reproducer(checker, case):
    return checker.sandbox.run_script(checker.target.reproducer(case, checker.expectation(case)))


def test_functions_tuples_constants_and_symbolic_sizes(checker):
    options = {"dynamic": True, "freezing": True, "threads": 2}
    inputs = tuple((ir.TensorData.of(ramp(size, 4, dtype="bfloat16")),) for size in (3, 5))
    case = replace(case_of(STRUCTURED, target="inductor"), inputs=inputs).with_options(options)
    assert checker.check(case).status is Status.PASS


def test_a_lost_sign_of_zero_is_a_bug(checker):
    total = 'R.add(R.ceil(x), R.full(shape=(3,), value=0.0, dtype="float32"))'
    case = one_call(f'divide(R.const((), "float32", [1.0]), {total})', np.float32([-0.5] * 3))
    assert checker.check(case).status is Status.FAIL


def test_freezing_freezes_the_constants_of_its_own_case_alone(checker):
    """A frozen buffer has been folded into the kernel, which then misses a change to it."""
    case = one_call('add(x, R.exp(R.const((2,), "float32", [0.0, 1.0])))', np.float32([0, 0]))
    program = ""
    for freezing in (True, False):
        script = checker.target.script(case.with_options({"freezing": freezing}))
        program += script.replace("    return run", "    return run, model") + CHANGE_THE_BUFFER
    _, output = checker.sandbox.run_script({"repro.py": IMPORTS + program})
    assert re.findall(r"frozen: (\w+)", output) == ["True", "False"], output


def test_a_bfloat16_product_may_flush_subnormals(checker):
    tiny, large = (np.full((32, 32), 2.0**power, "bfloat16") for power in (-128, 100))
    assert not checker.check(one_call("matmul(x, y)", tiny, large)).failure


def test_more_shapes_than_dynamo_would_recompile_for(checker):
    text = '@R.function\ndef main(x: R.Tensor((n,), "int8")):\n    return R.flip(x, axes=[0])'
    inputs = tuple((ir.TensorData.of(ramp(size, dtype="int8")),) for size in range(2, 14))
    case = replace(case_of(text, target="inductor"), inputs=inputs)
    verdict = checker.check(case.with_options({"dynamic": False, "backend": "eager"}))
    assert verdict.status is Status.PASS


def test_a_program_that_eager_rejects_is_no_test(checker):
    verdict = checker.check(one_call("floor_divide(x, y)", np.int32([1]), np.int32([0])))
    assert verdict.status is Status.UNSUPPORTED
    assert "eager rejects" in verdict.reason


def test_the_vector_erf_is_a_contract_difference(checker):
    verdict = checker.check(one_call("erf(x)", np.full(8, 5e-7, "float32")))
    assert verdict.status is Status.PASS
    assert verdict.difference


def test_errors_with_one_cause_have_one_signature(checker):
    """Replicate padding of a reshaped intermediate fails an assertion."""
    failures = []
    for dtype, width in [("float32", 3), ("float64", 2)]:
        text = f"""
        @R.function
        def main(x: R.Tensor((2, 3), "{dtype}")):
            y = R.reshape(R.log1p(x), shape=[3, 2])
            return R.pad(y, widths=[{width}, 0, 0, 0], mode="replicate")
        """
        failures.append(checker.check(case_of(text, np.ones((2, 3), dtype))).failure)
    assert [each.stage for each in failures] == ["scheduler", "scheduler"]
    assert failures[0].signature == failures[1].signature
    assert "vr must not be None" in failures[0].signature


def test_blame_names_the_vector_kernel(checker):
    assert blame(checker, SMALL_EXPM1) == "vector_codegen"


def test_the_reproducer_fails_while_the_bug_lives(checker):
    status, output = run_reproducer(checker, SMALL_EXPM1)
    assert status == 1
    assert "output 0 is WRONG" in output


def test_the_reproducer_of_a_passing_case_passes(checker):
    case = one_call("negative(x)", ramp(3, dtype="bfloat16"), backend="aot_eager")
    assert "fuzzir" not in checker.target.script(case)
    status, output = run_reproducer(checker, case)
    assert status == 0
    assert "output 0 is right" in output


def test_no_name_from_the_case_reaches_the_script():
    text = """
    @R.function(private=True)
    def breakpoint(quit: R.Tensor((exit,), "float32")):
        __import__ = R.reshape(quit, shape=[1, exit])
        return __import__

    @R.function
    def main(eval: R.Tensor((globals,), "float32")):
        return breakpoint(eval)
    """
    script = load_target("inductor").script(case_of(text, ramp(2), note="secret"))
    for name in ("breakpoint", "quit", "exit", "__import__", "eval", "globals", "secret"):
        assert name not in script


def test_the_settings_for_blame_are_never_drawn():
    target = load_target("inductor")
    drawn = {
        name
        for seed in range(2000)
        for name, _ in target.with_settings(SeededDraw(seed), SMALL_EXPM1).options
    }
    usual = {"dynamic", "freezing", "vectorize", "threads", "cpp_wrapper", "max_autotune"}
    assert drawn == {*usual, "kernel_files", "pre_grad_fusion", "post_grad_fusion"}


@pytest.mark.parametrize(
    ("frames", "place"),
    [
        ("_refs/__init__.py:expand __init__.py:_check __init__.py:_check_with", "expand"),
        ("_inductor/ir.py:realize _inductor/ir.py:__init__ _inductor/ir.py:<lambda>", "realize"),
        ("_inductor/lowering.py:cat _subclasses/meta_utils.py:meta_tensor", "cat"),
        ("_dynamo/eval_frame.py:_fn _inductor/output_code.py:__call__", ""),
        ("_functorch/_aot_autograd/runtime_wrappers.py:_runtime_wrapper x.py:forward", ""),
        ("nn/modules/module.py:_call_impl", ""),
    ],
)
def test_a_place_is_no_wrapper_and_no_check(frames, place):
    pairs = (each.split(":") for each in frames.split())
    stack = "".join(f'  File "/x/torch/{file}", line 1, in {name}\n' for file, name in pairs)
    assert raised_in(stack, "lowering").partition(" (")[0] == place


def test_a_batch_is_compiled_without_dynamo_and_keeps_its_members_apart(checker, monkeypatch):
    """Only the member that is wrong runs alone."""
    members = [(each, checker.expectation(each, quickly=True)) for each in BATCH]
    runs, run = [], checker.sandbox.call

    def noted(method, case, **limits):
        runs.append((method, dict(case.options).get("front_end")))
        return run(method, case, **limits)

    monkeypatch.setattr(checker.sandbox, "call", noted)
    checked = check_batch(checker, members)
    statuses = [each.verdict.status for each in checked]
    assert statuses == [Status.PASS, Status.FAIL, Status.UNSUPPORTED, Status.PASS]
    assert [each for each in runs if each[0] == "run"] == [("run", "make_fx"), ("run", None)]
    assert checked[1].case == SMALL_EXPM1
    assert ["remove_noop_ops" in checked[n].outcome.fired for n in (0, 3)] == [False, True]


@pytest.mark.parametrize("option", [{"freezing": True}, {"dynamic": True}, {"backend": "eager"}])
def test_no_setting_is_lost_on_the_cheap_route(option):
    case = SMALL_EXPM1.with_options(option)
    assert load_target("inductor").on_cheap_route(case) == case


def test_kernels_share_a_file_and_one_that_does_not_compile_fails_alone(checker):
    script = Path(kernels.__file__).read_text() + BUILD_KERNELS
    _, output = checker.sandbox.run_script({"repro.py": script})
    assert "results [1.0, 2.0, 3.0] from 1 file" in output, output
    assert "miscalled: the kernel takes 1 arguments" in output
    assert "refused alone: True" in output


def test_an_unknown_backend_is_refused():
    with pytest.raises(UsageError, match="backend must be one of"):
        load_target("inductor").check_settings(SMALL_EXPM1.with_options({"backend": 'x")'}))


def test_pruning_keeps_the_newest_kernels_and_what_is_expensive(tmp_path):
    names = ["precompiled_headers/a.h.gch", "ab/probe.so", "ab/old.main.so", "cd/new.main.so"]
    for age, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (age, age))
    prune(tmp_path, kept=1)
    assert [name for name in names if not (tmp_path / name).exists()] == ["ab/old.main.so"]


def test_pruning_removes_a_header_that_was_never_finished(tmp_path):
    headers = tmp_path / "precompiled_headers"
    (headers / "half.h_CxxBuild").mkdir(parents=True)
    for name in ("half.h.gch", "whole.h.gch"):
        (headers / name).touch()
    prune(tmp_path)
    assert [path.name for path in headers.iterdir()] == ["whole.h.gch"]


@pytest.mark.parametrize(
    ("failing", "stage"),
    [
        ({"eager", "aot_eager", "aot_eager_decomp_partition", "inductor"}, "dynamo"),
        ({"aot_eager", "inductor"}, "aot_autograd"),
        ({"aot_eager_decomp_partition", "inductor"}, "decomposition"),
        ({"inductor"}, "lowering_or_codegen"),
    ],
)
def test_the_first_backend_that_fails_is_blamed(monkeypatch, failing, stage):
    target = load_target("inductor")
    monkeypatch.setattr(target, "refine_blame", lambda guilty, *_: guilty.name)
    monkeypatch.setattr("fuzzir.triage.blame.is_same_failure", lambda _, other: bool(other.failure))

    def check(case):
        fails = target.settings(case)["backend"] in failing
        return SimpleNamespace(failure=Failure(Kind.WRONG_VALUE, "wrong") if fails else None)

    case = one_call("negative(x)", ramp(3))
    assert blame(SimpleNamespace(target=target, check=check), case) == stage
