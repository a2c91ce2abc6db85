"""XLA as a target. JAX runs only in workers, since a process that has started it cannot fork."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from fuzzir.export.jax.module import CALLS, CONDITIONALS, LOOPS
from fuzzir.export.jax.operators import RULES
from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.single_calls import draw_single_call
from fuzzir.run.check import Checker
from fuzzir.targets import install_command, load_target
from fuzzir.targets.identities import may_be_by_design
from fuzzir.targets.rules import rules_of
from fuzzir.targets.xla.errors import why_declined
from fuzzir.targets.xla.options import OPTIMISATIONS, OPTIONS
from fuzzir.triage.blame import find_blame
from fuzzir_compiler import ir
from fuzzir_oracles import Reference
from fuzzir_oracles.outcome import Failure, Kind
from support import case_of, ramp

if install_command("xla"):
    pytest.skip("JAX is not installed", allow_module_level=True)

XLA = load_target("xla")
STRUCTURED = """
@R.function(private=True)
def SECRET_scaled(x: R.Tensor((n,), "float32"), k: R.Tensor((), "int32")):
    return R.multiply(R.tanh(x), R.cast(k, dtype="float32"))

@R.function(private=True)
def shifted(x: R.Tensor((n,), "float32"), k: R.Tensor((), "int32")):
    return R.add(x, R.const((), "float32", [0.5]))

@R.function
def main(SECRET_x: R.Tensor((SECRET_n,), "float32"), k: R.Tensor((), "int32")):
    is_large = R.greater(k, R.const((), "int32", [2]))
    chosen = R.cond(is_large, SECRET_scaled, shifted, (SECRET_x, k))
    looped = R.loop(shifted, (chosen, k), count=SECRET_n + 1)
    return looped, R.grad(SECRET_scaled, (SECRET_x, k, chosen))
"""
LOG_OF_EXP = """
@R.function
def main(x: R.Tensor((2,), "float32")):
    return R.log(R.exp(x))
"""


@pytest.fixture(scope="module")
def checker():
    with Checker(XLA) as each:
        yield each


def structured():
    """Two sets of inputs, which differ in their sizes and in the branch that they take."""
    first = case_of(STRUCTURED, ramp(3), np.int32(3), target="xla")
    return replace(first, inputs=first.inputs + case_of(STRUCTURED, ramp(2), np.int32(1)).inputs)


def test_no_text_of_the_case_is_in_the_script():
    assert "SECRET" not in XLA.source(structured())


def test_each_spelling_can_be_drawn():
    for name, table in {"calls": CALLS, "conditionals": CONDITIONALS, "loops": LOOPS}.items():
        assert OPTIONS[name].keys() == table.keys()


@pytest.mark.slow
@pytest.mark.parametrize("choice", range(3))
def test_control_flow_and_gradients_pass_under_every_option(checker, choice):
    options = {name: [*values][choice % len(values)] for name, values in OPTIONS.items()}
    verdict = checker.check(structured().with_options(options))
    assert (verdict.status, verdict.tight) == ("pass", verdict.elements), verdict


@pytest.mark.slow
def test_each_operator_means_what_the_reference_says(checker):
    wrong = {}
    for name in RULES:
        dtypes = ir.OPERATORS[name].dtypes
        dtype = "float32" if "float32" in dtypes else dtypes[0]
        case = draw_single_call(SeededDraw(1), name, dtype, XLA.capabilities)
        if not (verdict := checker.check(case.with_options({"llvm_opt": 0}))).is_clean:
            wrong[name] = verdict
    assert not wrong


@pytest.mark.slow
def test_what_fired_is_among_the_passes_that_it_lists(checker):
    rules = rules_of(XLA)
    assert rules.keys() >= set(OPTIMISATIONS)
    case = case_of(LOG_OF_EXP, ramp(2))
    assert "algsimp" in checker.run(case).fired
    fired = checker.run(replace(case, passes=("fusion",))).fired
    assert "fusion" in fired and "algsimp" not in fired and rules.keys() >= set(fired)


@pytest.mark.slow
def test_an_overflow_that_the_simplifier_removes_is_no_finding(checker):
    verdict = checker.check(case_of(LOG_OF_EXP, np.float32([1, 100])))
    assert verdict.status == "inconclusive" and "by design" in verdict.reason


@pytest.mark.parametrize(
    ("values", "error", "is_by_design"),
    [([1, 100], 1, True), ([1, -80], 1, True), ([1, 2], 1e-6, True), ([0, np.inf], 1e-3, False)],
)
def test_only_rounding_and_range_excuse_the_simplifier(values, error, is_by_design):
    failure = Failure(Kind.WRONG_VALUE, "", error=error)
    assert may_be_by_design(case_of(LOG_OF_EXP, np.float32(values)), failure) == is_by_design


@pytest.mark.parametrize(("depth", "is_by_design"), [(8, True), (6, False)])
def test_a_chain_of_quotients_may_overflow_once_regrouped(depth, is_by_design):
    steps = "".join(f"    x{n + 1} = R.divide(x{n}, x{n})\n" for n in range(depth))
    text = f'@R.function\ndef main(x0: R.Tensor((), "float32")):\n{steps}    return x{depth}\n'
    failure = Failure(Kind.NON_FINITE, "", error=np.inf)
    assert may_be_by_design(case_of(text, np.float32(3)), failure) == is_by_design


def test_lgamma_may_lose_a_few_digits_near_its_roots():
    x = np.float32([2.2, 2.2])
    case = case_of(LOG_OF_EXP.replace("R.log(R.exp(x))", "R.lgamma(x)"), x)
    bounds = Reference(case.module, XLA.contract)(x)
    assert bounds.contains(np.float32([0.09694862, 0.09696])).tolist() == [True, False]


@pytest.mark.parametrize(
    ("message", "is_declined"),
    [
        ("Cannot do a non-empty jnp.take() from an empty axis.", True),
        ("attempt to get argmin of an empty sequence", True),
        ("index is out of bounds for axis 0 with size 0", True),
        ("index is out of bounds for axis 0 with size 3", False),
    ],
)
def test_an_index_into_an_empty_axis_is_unsupported(message, is_declined):
    assert bool(why_declined(IndexError(message), "trace")) == is_declined
    assert not why_declined(IndexError(message), "compile")


@pytest.mark.slow
def test_blame_names_the_pass():
    """Without its excuse, the simplifier's rewrite stands in for a bug."""
    target = load_target("xla")
    target.without_inexact_rewrites = lambda case, failure: None
    case = case_of(LOG_OF_EXP, np.float32([1, 100]))
    with Checker(target) as checker:
        assert find_blame(checker, case, checker.check(case)) == "algsimp"


@pytest.mark.slow
def test_a_reproducer_needs_no_fuzzir_and_tells_right_from_wrong(checker):
    case = case_of(LOG_OF_EXP, np.float32([1, 100]))
    for passes, status in ((None, 1), ((), 0)):
        files = XLA.reproducer(replace(case, passes=passes), checker.expectation(case))
        assert "import fuzzir" not in files["repro.py"]
        assert checker.run_script(files)[0] == status


@pytest.mark.slow
def test_a_program_that_has_started_jax_can_still_check_a_case():
    program = f"""
import jax, fuzzir, numpy as np
from support import case_of
jax.jit(abs)(1.0)
print(fuzzir.check_case(case_of({LOG_OF_EXP!r}, np.float32([1, 2])), target="xla").status)
"""
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", program], env=variables, capture_output=True)
    assert (done.stdout, done.stderr) == (b"pass\n", b"")
