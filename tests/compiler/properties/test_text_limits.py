"""Text at each limit that the parser states must be read, and text one past it must not."""

import math

import pytest

from fuzzir_compiler import ir
from support import read_as_file


def _function(value: str, shape: str = "") -> str:
    """With a shape nothing is inferred, so that only the text's own limits apply."""
    annotation = f': R.Tensor(({shape},), "int64")' if shape else ""
    return f"@R.function\ndef f():\n y{annotation} = {value}\n return y"


def _kernel(statement: str) -> str:
    return f'@T.prim_func\ndef f(out: T.Buffer((), "int64")):\n {statement}'


def _index(text: str) -> str:
    return _kernel(f"out[()] = T.index({text})")


def _of_terms(count: int) -> str:
    rows = max(each for each in range(1, math.isqrt(count) + 1) if count % each == 0)
    sums = (" + ".join(f"n{at}" for at in range(terms)) for terms in (rows, count // rows))
    return _function("x", ", ".join(sums))


def _of_loops(count: int) -> str:
    names = ", ".join(f"i{depth}" for depth in range(count))
    return _kernel(f"for {names} in T.grid({'1, ' * count}): out[()] = 0")


# As docs/case-format.md states them. They are kept apart from the parser's, so as to check those.
LIMITS = (
    ("characters", 4 * 2**20, lambda n: "#" * n),
    ("loops", 24, _of_loops),
    # The function, the statement, the call and the number are a level each.
    ("nesting", 150, lambda n: _index("-" * (n - 4) + "1")),
    ("nesting over lines", 150, lambda n: _index("-\n" * (n - 4) + "1")),
    ("a size", 2**63 - 1, lambda n: _function("x", str(n))),
    ("a negative index", 2**63, lambda n: _index(f"-{n}")),
    ("an attribute", 2**62 - 1, lambda n: _function(f"R.triu(x, diagonal=-{n})", "1")),
    (
        "a range's end",
        2**62 - 1,
        lambda n: _function(f'R.arange(start={n - 1}, stop={n}, step=1, dtype="int64")'),
    ),
    ("a value", 2**64, lambda n: _function(f"R.full(value={n})", "1")),
    ("a run", 4096, lambda n: _function(f"R.flip(x, axes=[{'0, ' * n}])", "1")),
    ("an index's characters", 20_000, lambda n: _index("n" * n)),
    ("a chain", 128, lambda n: _index(" % ".join("ijk"[at % 3] for at in range(n + 1)))),
    ("a chain of numbers", 128, lambda n: _index("i" + " % 7 // 2" * (n // 2) + " % 5" * (n % 2))),
    ("factors", 127, lambda n: _index(" * ".join("i" * (n + 1)))),
    ("terms", 1024, _of_terms),
    ("rank", 8, lambda n: _function(f'R.const(({"1, " * n}), "int8", [0])')),
    ("elements", 2**26, lambda n: _function(f'R.const((0, {n}), "int8", [])')),
)


@pytest.mark.parametrize(("what", "limit", "write"), LIMITS, ids=[each[0] for each in LIMITS])
def test_the_limit_holds_on_both_sides(what, limit, write):
    module = read_as_file(write(limit))
    assert read_as_file(ir.format_module(module)) == module
    with pytest.raises(ir.ParseError):
        read_as_file(write(limit + 1))


def test_a_file_may_have_a_long_grid_of_plain_numbers():
    names, extents = [f"i{depth}" for depth in range(20)], [1, 2] * 10
    loop = f"for {', '.join(names)} in T.grid({', '.join(map(str, extents))}): out[()] = 0"
    module = read_as_file(f'@T.prim_func\ndef f(out: T.Buffer((), "int8")):\n {loop}')
    ((loops, _),) = ir.blocks_in(module.kernels[0].body)
    assert loops == tuple(zip(names, extents, strict=True))
