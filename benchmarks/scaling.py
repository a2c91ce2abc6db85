"""How the cost of parsing, of compiling at LLVM level 0, and of generating grows with size.

With the argument `parsing`, only that is measured.
"""

import statistics
import sys
import time
from collections.abc import Callable

from timing import side_by_side

import fuzzir_compiler as compiler
from fuzzir import generate_case, parse_case

OPTIONS = compiler.Options(llvm_opt=0)


def random_module(ops: int, seed: int) -> compiler.Module:
    case = generate_case(seed, ops=ops)
    return case.module if case.expect == "pass" else random_module(ops, seed + 100)


def stacked(layers: int, layer: Callable[[compiler.FunctionBuilder, str], str]) -> compiler.Module:
    builder = compiler.FunctionBuilder()
    y = builder.param("x", compiler.TensorType((4, 4), "float32"))
    for _ in range(layers):
        y = layer(builder, y)
    return compiler.Module((builder.finish(y),))


def diamond(builder: compiler.FunctionBuilder, y: str) -> str:
    return builder.op("add", builder.op("sin", y), builder.op("cos", y))


def residual_block(builder: compiler.FunctionBuilder, y: str) -> str:
    hidden = builder.op("matmul", builder.op("layer_norm", y), y)
    return builder.op("add", y, builder.op("softmax", builder.op("gelu", hidden)))


def compare(
    label: str, small: list[compiler.Module], large: list[compiler.Module], most: float
) -> bool:
    def compiling(modules: list[compiler.Module]) -> Callable[[], object]:
        return lambda: [compiler.compile_module(module, options=OPTIONS) for module in modules]

    times = side_by_side({"small": compiling(small), "large": compiling(large)}, rounds=3)
    few, many = times["small"] / len(small), times["large"] / len(large)
    print(f"{label}: {many:.0f} ms against {few:.0f} ms, ratio {many / few:.1f}, goal {most:g}")
    return many / few <= most


def compare_generation(most: float) -> bool:
    """Generation includes the reference, which it runs as it goes."""

    def milliseconds(ops: int, seed: int) -> float:
        start = time.process_time()
        generate_case(seed, ops=ops)
        return (time.process_time() - start) * 1000

    turns = [(milliseconds(10, seed), milliseconds(100, seed)) for seed in range(150)]
    few, many = map(statistics.mean, zip(*turns, strict=True))
    print(f"generating 100 against 10: {many:.0f} ms against {few:.1f} ms, ", end="")
    print(f"ratio {many / few:.1f}, goal {most:g}")
    return many / few <= most


VECTOR, INPUT = 'R.Tensor((n,), "float32")', 'tensor((1,), "float32", [0])'
BUFFER = 'T.Buffer((n,), "float32")'


def case_text(lines: list[str], before: str = "", params: int = 1, value: str = INPUT) -> str:
    """Each of `lines` binds the next `y`, and `@` in it is the last."""
    body = "".join(f"    y{n + 1} = {line.replace('@', f'y{n}')}\n" for n, line in enumerate(lines))
    names = ["y0", *(f"p{n}" for n in range(1, params))]
    return (
        f"format = 1\n{before}@R.function\n"
        f"def main({', '.join(f'{name}: {VECTOR}' for name in names)}):\n"
        f"{body}    return y{len(lines)}\n"
        f"inputs({', '.join(f'{name}={value}' for name in names)})\n"
    )


def function_text(name: str, length: int = 1) -> str:
    body = "".join(f"    y{n + 1} = R.sin(y{n})\n" for n in range(length))
    return f"@R.function\ndef {name}(y0: {VECTOR}):\n{body}    return y{length}\n"


def kernel_text(name: str) -> str:
    loop = "    for i in range(n):\n        b[i] = a[i] + 1.0\n"
    return f"@T.prim_func\ndef {name}(a: {BUFFER}, b: {BUFFER}):\n{loop}"


# By what grows: the smaller count, and the text for a count.
FILES: dict[str, tuple[int, Callable[[int], str]]] = {
    "bindings": (500, lambda count: case_text(["R.add(@, y0)"] * count)),
    "parameters": (500, lambda count: case_text([], params=count)),
    "numbers of a literal": (
        30_000,
        lambda count: case_text([], value=f'tensor(({count},), "float32", {[-0.123456] * count})'),
    ),
    "kernels": (
        200,
        lambda count: case_text(
            [f"R.call_tir(k{n}, (@,), {VECTOR})" for n in range(count)],
            "".join(kernel_text(f"k{n}") for n in range(count)),
        ),
    ),
    "functions": (
        300,
        lambda count: case_text(
            [f"f{n}(@)" for n in range(count)],
            "".join(function_text(f"f{n}") for n in range(count)),
        ),
    ),
}


def compare_parsing(what: str, most: float) -> bool:
    """All that `parse_case` does, which includes measuring and verifying the module."""
    count, text_of = FILES[what]

    def milliseconds(text: str) -> float:
        start = time.process_time()
        parse_case(text)
        return (time.process_time() - start) * 1000

    small, large = text_of(count), text_of(10 * count)
    turns = [(milliseconds(small), milliseconds(large)) for _ in range(3)]
    few, many = map(statistics.median, zip(*turns, strict=True))
    print(f"parsing {10 * count:,} {what} against {count:,}: ", end="")
    print(f"{many:.0f} ms against {few:.0f} ms, ratio {many / few:.1f}, goal {most:g}")
    return many / few <= most


def main() -> None:
    met = [compare_parsing(what, 15) for what in FILES]
    if sys.argv[1:] == ["parsing"]:
        sys.exit(not all(met))
    small, large = ([random_module(ops, seed) for seed in range(5)] for ops in (100, 1000))
    met += [
        compare("1,000 random operators against 100", small, large, 15),
        compare(
            "1,000 in residual blocks against 100",
            [stacked(20, residual_block)],
            [stacked(200, residual_block)],
            15,
        ),
        compare("40 diamonds against 10", [stacked(10, diamond)], [stacked(40, diamond)], 6),
        compare_generation(12),
    ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
