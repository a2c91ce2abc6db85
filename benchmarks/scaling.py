"""How the cost of compiling at LLVM level 0, and of generating, grows with a module's size."""

import statistics
import sys
import time
from collections.abc import Callable

from timing import side_by_side

import fuzzir_compiler as compiler
from fuzzir import generate_case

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


def main() -> None:
    small, large = ([random_module(ops, seed) for seed in range(5)] for ops in (100, 1000))
    met = [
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
