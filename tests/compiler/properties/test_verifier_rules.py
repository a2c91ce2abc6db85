"""The verifier keeps the same rules as the oracles, also when it skips what is unchanged."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import fuzzir_compiler as compiler
from fuzzir import strategies
from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.invalid import break_case
from fuzzir_compiler import ir
from fuzzir_oracles.errors import InvalidModuleError
from fuzzir_oracles.form import check_form

HEAD = '@T.prim_func\ndef f(a: T.Buffer((4,), "int64"), out: T.Buffer((4,), "int64")):\n '


@pytest.mark.parametrize(
    ("body", "is_valid"),
    [
        ("for i in T.unroll(1): out[i] = 0", True),
        ("for i in T.unroll(0): out[i] = 0", False),
        ("for i in T.vectorized(4): out[i] += a[3 - i]", True),
        ("for i in T.vectorized(3): out[i + 1] = out[i]", False),
        ("for i in T.vectorized(3): out[0] = a[i]", False),
        ("for i in range(4): out[i] = T.index(j)", False),
        ("for i in range(4):\n  for i in range(4): out[i] = 0", False),
        ("for i in range(4): out[i] = T.add(a[i])", False),
        ("for i in range(4): out[i] = a[i] < 0", False),
        ("for i in range(0): out[i, i] = 0", False),
        ("for i in range(j): pass", False),
        ("for i in range(2):\n  for i in range(2): pass", False),
    ],
)
def test_the_rules_of_form_and_the_verifier_agree(body, is_valid):
    module = ir.parse_module(HEAD + body)
    for check, error in ((check_form, InvalidModuleError), (ir.verify, ir.DiagnosticError)):
        if is_valid:
            check(module)
        else:
            with pytest.raises(error):
                check(module)


def test_a_loop_around_nothing_may_not_divide_by_zero():
    with pytest.raises(ir.DiagnosticError, match="the divisor in 4 // i may not be positive"):
        ir.verify(ir.parse_module(HEAD + "for i, j in T.grid(2, 4 // i): pass"))


def test_an_index_of_another_dtype_is_refused():
    out = ir.Buffer("out", (), "int32")
    block = ir.Block("out", (), (), (), (ir.Store("out", (), ir.IndexValue(1, "int32")),))
    with pytest.raises(compiler.DiagnosticError, match="an index is int64"):
        compiler.verify(ir.Module((), (ir.Kernel("f", (out,), (), (block,)),)))


@given(strategies.cases(max_ops=3), st.integers(0, 999))
def test_a_second_look_sees_a_new_mistake(case, seed):
    broken = break_case(SeededDraw(seed), case)
    assume(broken)
    with pytest.raises(ir.DiagnosticError):
        ir.verify(broken[0].module, since=case.module)
