"""Text at each limit that the parser states must be read, and text one past it must not."""

import math
from collections.abc import Callable, Sequence

from fuzzir.generate.draw import Draw
from fuzzir.targets.mini_text.typos import read_as_file
from fuzzir_compiler import ir


def check_limit(draw: Draw) -> str:
    what, limit, write = draw.choice(_LIMITS)
    if (module := _read(write(limit))) is None:
        return f"text at a limit is refused\n{what}: {limit}"
    if _read(ir.format_module(module)) != module:
        return f"text at a limit does not read back\n{what}: {limit}"
    is_refused = _read(write(limit + 1)) is None
    return "" if is_refused else f"text past a limit is read\n{what}: {limit + 1}"


def _read(text: str) -> ir.Module | None:
    try:
        return read_as_file(text)
    except ir.ParseError:
        return None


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
_LIMITS: Sequence[tuple[str, int, Callable[[int], str]]] = (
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
