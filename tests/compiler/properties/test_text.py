"""The parser reads what people write, and what the printer does, as it is meant."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzzir_compiler import ir
from indices import INDICES
from support import read_as_file

KERNEL = """\
@T.prim_func
def total(a: T.Buffer((3,), "int32"), out: T.Buffer((), "int32")):
    for k in range(3):
        with T.block("out", reduce=[k]):
            with T.init():
                out[()] = 0
            out[()] += a[k]
"""
_PAIR = 'R.Tuple(R.Tensor((n,), "int8"), R.Tensor((), "bool"))'


def _function(*lines: str) -> str:
    return "\n ".join([f"@R.function\ndef f(t: {_PAIR}):", *lines])


def _kernel(*lines: str) -> str:
    return "\n ".join(['@T.prim_func\ndef f(a: T.Buffer((n,), "int64")):', *lines])


# As a person may write it, and the same as the printer would.
SPECIMENS = (
    (_function("x, y = t", "return y"), _function("x = t[0]", "y = t[1]", "return y")),
    (_function("u = [t, t]", "return u"), _function("u = (t, t)", "return u")),
    (_function("return R.abs(t[0])"), _function("t1 = t[0]", "t2 = R.abs(t1)", "return t2")),
    (
        _function('c = R.const([2], dtype="int8", values=[1, -1])', "return c"),
        _function('c = R.const((2,), "int8", [1, -1])', "return c"),
    ),
    (
        _function('y = R.call_tir(k, [t], R.Tensor([2], "int8"), [n], [0], True)', "return y"),
        _function(
            'y = R.call_tir(k, (t,), out=R.Tensor((2,), "int8"), sizes=[n], slots=[0], '
            "in_place=True)",
            "return y",
        ),
    ),
    (
        _function("x = t[0]", "y = R.view(x, shape=[n, 1])", "return y"),
        _function("x = t[0]", 'y: R.Tensor((n, 1), "int8") = R.view(x, (n, 1))', "return y"),
    ),
    (
        _function("y: R.Tuple() = R.grad(g, [t], [1])", "z: R.Tuple() = g(sizes=(1,))", "return y"),
        _function(
            "y: R.Tuple() = R.grad(g, (t,), sizes=[1])", "z: R.Tuple() = g(sizes=[1])", "return y"
        ),
    ),
    (
        _function("y: R.Tuple() = R.layer_norm(t, bias=None)", "return y"),
        _function("y: R.Tuple() = R.layer_norm(t)", "return y"),
    ),
    (
        "@R.function(private=False)\ndef f(x: R.Tuple(), n: R.Size) -> R.Tuple():\n return x",
        "@R.function\ndef f(x: R.Tuple(), n: R.Size):\n t: R.Tuple() = x\n return t",
    ),
    (
        '@T.prim_func("opaque")\ndef f(n: T.Size) -> None:\n b = T.alloc_buffer([n], "bool")',
        '@T.prim_func(pattern="opaque")\ndef f(n: T.Size):\n b = T.alloc_buffer((n,), "bool")',
    ),
    (_kernel("a[0] -= 2"), _kernel("a[0] = a[0] - T.int64(2)")),
    (_kernel("a[0] = -a[1] % (1 + 2)"), _kernel("a[0] = T.negative(a[1]) % T.add(1, 2)")),
    (_kernel("a[min(n, 1)] = 2 * -n"), _kernel("a[min(n, 1),] = T.index(-2 * n)")),
    (
        _kernel('a[0] = T.if_then_else(n > 1, T.cast(n, "int64"), 0)'),
        _kernel('a[0] = T.if_then_else(T.index(n) > T.index(1), T.cast(n, "int64"), T.int64(0))'),
    ),
    (
        _kernel("for i in T.unroll(2): a[i] = 0"),
        _kernel("for i in T.unroll(2):", ' with T.block("a", spatial=[i]): a[i] = 0'),
    ),
    (
        _kernel("for i, j in T.grid(2, n): pass"),
        _kernel("for i in range(2):", " for j in range(n): pass"),
    ),
    (
        _kernel('with T.block("b", [], [k], [k < n]):', " with T.init(): a[0] = 0"),
        _kernel('with T.block("b", reduce=[k], where=[k + 1 <= n]):', " with T.init(): a[0] = 0"),
    ),
)


@pytest.mark.parametrize(("short", "full"), SPECIMENS, ids=range(len(SPECIMENS)))
def test_two_spellings_give_one_module(short, full):
    assert ir.parse_module(short) == ir.parse_module(full)


@given(INDICES)
def test_an_index_reads_back(pair):
    index, _ = pair
    (kernel,) = ir.parse_module(_kernel(f"a[{index}] = 0")).kernels
    assert ir.stores_in(kernel.body)[0].indices == (index,)


# The file reader takes 16 numbers or more by a way of its own.
@given(st.sampled_from(ir.NUMBERS), st.sampled_from([3, 20]), st.data())
def test_a_constant_keeps_any_bits(dtype, count, data):
    size = count * np.dtype(dtype).itemsize
    tensor = ir.TensorData((count,), dtype, data.draw(st.binary(min_size=size, max_size=size)))
    body = (ir.Binding("c", tensor.type, ir.Constant(tensor)),)
    module = ir.Module((ir.Function("f", (), body, "c"),))
    assert read_as_file(ir.format_module(module)) == module


@given(
    st.sampled_from([("int8", "128"), ("uint8", "-1"), ("int32", "0.5"), ("float32", "1e39")]),
    st.integers(0, 20),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_a_value_that_misfits_is_refused_where_it_stands(misfit, place, line_end):
    dtype, word = misfit
    before = f' return R.const((21,), "{dtype}", [{"1, " * place}'
    lines = "@R.function", "def f():", f"{before}{word}{', 1' * (20 - place)}])"
    with pytest.raises(ir.ParseError) as raised:
        read_as_file(line_end.join(lines))
    assert (raised.value.line, raised.value.column) == (3, len(before) + 1)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"int32")):', '"int32")) -> int:', "a kernel returns nothing"),
        ("reduce=[k]):", "reduce=[k]) as b:", "expected a loop, a block or a store"),
        ("T.init():", "T.init() as b:", "a block holds stores"),
        ("T.init():", "T.init(0):", "a block holds stores"),
    ],
)
def test_the_parser_passes_over_nothing(old, new, cause):
    with pytest.raises(ir.ParseError, match=cause):
        ir.parse_module(KERNEL.replace(old, new))


def test_a_kernel_may_say_that_it_returns_none():
    annotated = KERNEL.replace('"int32")):', '"int32")) -> None:')
    assert ir.parse_module(annotated) == ir.parse_module(KERNEL)
