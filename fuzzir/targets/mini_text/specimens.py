"""Every construct of the text form once, in definitions so short that many slips cost little."""

import itertools
from collections.abc import Iterator

from fuzzir.generate.draw import Draw
from fuzzir.targets.mini_text.slips import slips
from fuzzir_compiler import ir

_SLIPS = 12
_PAIR = 'R.Tuple(R.Tensor((n,), "int8"), R.Tensor((), "bool"))'


def _function(*lines: str) -> str:
    return "\n ".join([f"@R.function\ndef f(t: {_PAIR}):", *lines])


def _kernel(*lines: str) -> str:
    return "\n ".join(['@T.prim_func\ndef f(a: T.Buffer((n,), "int64")):', *lines])


# As a person may write it, and the same as the printer would.
_SPECIMENS = (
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


def check_specimen(draw: Draw) -> str:
    for short, full in draw.run_of(_SPECIMENS, 2):
        try:
            if ir.parse_module(short) != ir.parse_module(full):
                return f"two spellings of one module differ\n{short}"
        except ir.ParseError as error:
            return f"a valid text is refused\n{error}"
    return ""


def draw_specimen(draw: Draw) -> ir.Module:
    return ir.parse_module(draw.choice(_SPECIMENS)[1])


def mistyped_specimens(draw: Draw) -> Iterator[str]:
    for short, _ in draw.shuffled(_SPECIMENS)[:3]:
        yield from itertools.islice(slips(draw, short), _SLIPS)
