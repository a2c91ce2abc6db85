import dataclasses

import pytest
from hypothesis import given

import fuzzir_compiler as compiler
from fuzzir import load_case, strategies
from support import FOUNDING, ROOT, parse


def problems(module):
    with pytest.raises(compiler.DiagnosticError) as caught:
        compiler.verify(module)
    return caught.value.problems


def test_founding_report_1_gets_both_diagnostics():
    found = problems(load_case(FOUNDING / "1-as-reported.fzr").module)
    assert found[0] == (
        "kernel layer_norm: buffer total may be accessed out of bounds: "
        "axis 1 has size 64, and index c ranges over [0, 511]"
    )
    assert found[-1].endswith("the call_tir output normalized has no dtype")


def with_kernel(store, call="(x,)"):
    return parse(f"""
        @T.prim_func
        def copy(x: T.Buffer((n,), "float32"), out: T.Buffer(((n + 1) // 2,), "float32")):
            for i in range((n + 1) // 2):
                {store}

        @R.function
        def main(x: R.Tensor((m,), "float32"), k: R.Tensor((m,), "int32")):
            return R.call_tir(copy, {call}, out=R.Tensor(((m + 1) // 2,), "float32"))
    """)


def test_symbolic_bounds_are_proved_through_guards():
    compiler.verify(with_kernel("out[i] = T.if_then_else(2 * i + 1 < n, x[2 * i + 1], x[2 * i])"))


@pytest.mark.parametrize(
    ("store", "call", "cause"),
    [
        (
            "out[i] = x[2 * i + 1]",
            "(x,)",
            "buffer x may be accessed out of bounds: axis 0 has size n",
        ),
        ("out[i] = x[i - 1]", "(x,)", "index i - 1 ranges over [-1,"),
        ("out[i] = x[i, 0]", "(x,)", "buffer x has rank 1, not 2"),
        ("out[i] = x[j]", "(x,)", "j is not defined here"),
        ("out[i] = x[0 // i]", "(x,)", "divisor in 0 // i may not be positive"),
        ("out[i] = T.int32(1)", "(x,)", "buffer out holds float32, not int32"),
        ("x[i] = 1.0", "(x,)", "copy writes to its input x"),
        ("out[i] = x[i]", "(k,)", "parameter x of copy is float32[m], got int32[m]"),
        ("out[i] = x[i]", "(x, x)", "copy takes 2 arguments, got 3"),
    ],
)
def test_each_mistake_is_named(store, call, cause):
    assert cause in "\n".join(problems(with_kernel(store, call)))


@given(strategies.broken_cases())
def test_broken_modules_are_refused(case):
    assert problems(case.module)


@pytest.mark.parametrize(("old", "new"), [(", in_place=True", ""), ("return t", "return a, b")])
def test_a_slot_holds_one_live_tensor(old, new):
    text = compiler.format_module(load_case(ROOT / "tests/formats/case-1/lowered.fzr").module)
    assert "b takes slot 0 while a is still needed" in problems(parse(text.replace(old, new)))[0]


def test_an_index_that_would_wrap_before_a_min_is_refused():
    wrapping = "out[i] = x[min((i % 4) * 4611686018427400000, i)]"
    assert "may not fit in 64 bits" in problems(with_kernel(wrapping))[0]


def test_an_index_that_no_float_can_hold_draws_a_diagnostic():
    module = parse(f"""
    @T.prim_func
    def k(a: T.Buffer((2,), "float32"), b: T.Buffer((2,), "float32")):
        for i in range(1000000):
            b[0] = a[{"i * " * 60}i // 2 % 2]
    """)
    with pytest.raises(compiler.DiagnosticError, match="may not fit in 64 bits"):
        compiler.verify(module)


MARK = 7777


def with_number(node, number):
    """Built as a program would, since the parser refuses such numbers."""
    if isinstance(node, tuple):
        return tuple(with_number(each, number) for each in node)
    if dataclasses.is_dataclass(node):
        given = (each.name for each in dataclasses.fields(node) if each.init)
        return dataclasses.replace(
            node, **{n: with_number(getattr(node, n), number) for n in given}
        )
    return number if type(node) is int and node == MARK else node


@pytest.mark.parametrize(
    ("store", "call", "number"),
    [
        (f"for j in range({MARK}): out[i] = 1.0", "(x,)", -(2**64)),
        (f"out[i] = T.if_then_else(i < 0, x[{MARK}], 1.0)", "(x,)", 2**63),
        ("out[i] = 1.0", f"(x,), slots=[{MARK}]", 2**63),
    ],
)
def test_a_built_number_past_64_bits_is_refused(store, call, number):
    module = with_kernel(store.replace(": ", ":\n" + " " * 20), call)
    compiler.verify(module)
    assert "does not fit in 64 bits" in problems(with_number(module, number))[0]


@pytest.mark.parametrize(
    ("size", "value", "cause"),
    [(MARK, "x", "does not fit in 64 bits"), (2, f"R.tril(x, diagonal={MARK})", "below 2^62")],
)
def test_a_built_size_or_attribute_has_the_limit_that_text_has(size, value, cause):
    module = parse(f'@R.function\ndef main(x: R.Tensor(({size}, 2), "int8")):\n return {value}')
    assert cause in problems(with_number(module, 2**63))[0]


@pytest.mark.parametrize("number", [-(2**63), 1 - 2**63, 2**63 - 1])
def test_a_guard_at_either_end_of_64_bits_reads_back(number):
    block = f'with T.block("b", spatial=[i], where=[0 <= {MARK}]): out[i] = 1.0'
    compiler.verify(module := with_number(with_kernel(block), number))
    assert compiler.parse_module(compiler.format_module(module)) == module
