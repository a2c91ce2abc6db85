"""The mini compiler's code and compile time, beside TVM's and torch eager's, on one thread.

Needs the `torch` and `benchmarks` extras.
"""

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

os.environ.update(TVM_NUM_THREADS="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
import torch
import tvm
from timing import report, side_by_side
from tvm import relax

import fuzzir_compiler as compiler

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3

Shape = tuple[int, ...]
# Takes a way to call an operator by our name for it, and then the parameters.
Program = Callable[..., Any]


def ours(program: Program, shapes: Sequence[Shape]) -> compiler.Module:
    builder = compiler.FunctionBuilder()
    params = [builder.param("x", compiler.TensorType(shape, "float32")) for shape in shapes]
    return compiler.Module((builder.finish(program(builder.op, *params)),))


def theirs(program: Program, shapes: Sequence[Shape]) -> Any:
    builder = relax.BlockBuilder()
    params = [
        relax.Var(f"x{n}", relax.TensorType(shape, "float32")) for n, shape in enumerate(shapes)
    ]

    def op(name: str, *args: Any, **named: Any) -> Any:
        if name == "layer_norm":
            args += named.pop("weight"), named.pop("bias")
        maker = getattr(relax.op, name, None) or getattr(relax.op.nn, name)
        return builder.emit(maker(*args, **named))

    with builder.function("main", params):
        with builder.dataflow():
            result = builder.emit_output(program(op, *params))
        builder.emit_func_output(result)
    return builder.get()


def tvm_compile(module: Any, **settings: object) -> Any:
    """With TVM's default pipeline for the CPU, which fuses."""
    target = tvm.target.Target({"kind": "llvm", **settings})
    built = tvm.compile(module, target, relax_pipeline=relax.get_default_pipeline(target))
    return relax.VirtualMachine(built, tvm.cpu())["main"]


def race(program: Program, shapes: Sequence[Shape], eager: Callable[..., Any]) -> dict[str, float]:
    arrays = [np.random.default_rng(n).random(shape, "float32") for n, shape in enumerate(shapes)]
    executable = compiler.compile_module(ours(program, shapes))
    machine = tvm_compile(theirs(program, shapes))
    tensors, handles = list(map(torch.from_numpy, arrays)), list(map(tvm.runtime.tensor, arrays))
    for result in (executable(*arrays), machine(*handles).numpy()):
        np.testing.assert_allclose(result, eager(*tensors), rtol=1e-3, atol=1e-3)
    rivals = {
        "fuzzir": lambda: executable(*arrays),
        "TVM": lambda: machine(*handles),
        "torch": lambda: eager(*tensors),
    }
    return side_by_side(rivals, rounds=25, calls=5)


def norm_and_relu(op: Program, x: Any, weight: Any, bias: Any) -> Any:
    return op("relu", op("layer_norm", x, weight=weight, bias=bias, axes=[-2, -1]))


def ten_operators(op: Program, x: Any, w: Any, bias: Any) -> Any:
    hidden = op("relu", op("add", op("matmul", x, w), bias))
    gated = op("multiply", hidden, op("sigmoid", hidden))
    normal = op("layer_norm", gated, weight=bias, bias=bias, axes=[-1])
    moved = op("reshape", op("permute_dims", normal, axes=[1, 0]), shape=[4, -1])
    return op("tanh", op("softmax", moved, axis=-1))


def compile_times(rounds: int = 12) -> dict[str, float]:
    """Up to the first result, since TVM makes no machine code until then.

    Every compilation has new shapes, so that no cache of an earlier one can serve it.
    """
    shapes = [((4, 6), (6, width), (width,)) for width in range(2, 2 + 2 * rounds)]
    arrays = [[np.ones(shape, "float32") for shape in each] for each in shapes]
    mine = zip([ours(ten_operators, each) for each in shapes], arrays, strict=True)
    other = zip([theirs(ten_operators, each) for each in shapes], arrays, strict=True)

    def with_fuzzir() -> object:
        module, inputs = next(mine)
        return compiler.compile_module(module, options=compiler.Options(llvm_opt=0))(*inputs)

    def with_tvm() -> object:
        module, inputs = next(other)
        return tvm_compile(module, **{"opt-level": 0})(*map(tvm.runtime.tensor, inputs))

    return side_by_side({"fuzzir": with_fuzzir, "TVM": with_tvm}, rounds)


def main() -> None:
    torch.set_num_threads(1)
    # Or glibc may hand 8 MB results back to the system, and page faults decide the race.
    for setting, size in ((M_TRIM_THRESHOLD, 2**30), (M_MMAP_THRESHOLD, 2**25)):
        ctypes.CDLL(None).mallopt(setting, size)
    norm = race(
        norm_and_relu,
        [(1, 512, 64, 64), (64, 64), (64, 64)],
        lambda x, weight, bias: torch.layer_norm(x, (64, 64), weight, bias).relu(),
    )
    met = [report("layer_norm and relu", norm, *goal) for goal in (("TVM", 1), ("torch", 1.5))]
    matmul = race(lambda op, a, b: op("matmul", a, b), [(256, 256)] * 2, torch.matmul)
    met += [report("matmul", matmul, *goal) for goal in (("TVM", 1), ("torch", 4))]

    met.append(report("compiling 10 operators", compile_times(), "TVM", 0.1))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
