"""The backend's shortcuts give what its long ways do."""

import itertools
import mmap
from pathlib import Path

import numpy as np
import pytest

import fuzzir_compiler as compiler
from fuzzir_compiler import ir
from fuzzir_compiler.backend.nests import merged_nest

i, j, k = map(ir.var, "ijk")


def run(value: ir.Value, args: list[ir.Array], level: int) -> ir.Array:
    types = {name: ir.TensorData.of(x).type for name, x in zip(value.args, args, strict=True)}
    params = tuple(itertools.starmap(ir.Param, types.items()))
    body = (ir.Binding("y", ir.infer_type(value, types, ir.Module()), value),)
    module = ir.Module((ir.Function(ir.ENTRY, params, body, "y"),))
    options = compiler.Options(llvm_opt=level)
    return np.asarray(compiler.compile_module(module, options=options)(*args))


@pytest.mark.parametrize(
    ("shape", "read", "extents"),
    [
        ((2, 3, 4), (i, j, k), (1, 1, 24)),
        ((4,), (k,), (1, 6, 4)),
        ((2, 1, 3), (i, 0, j), (1, 6, 4)),
        ((3, 4), (j, k), (2, 1, 12)),
        ((2, 3, 5), (i, j, k), (1, 6, 4)),
        ((2, 4, 3), (i, k, j), (2, 3, 4)),
        ((2, 2, 3, 4), (i, 1, j, k), (2, 1, 12)),
        ((2, 3, 4), (i, 2 - j, k), (2, 3, 4)),
        ((2, 3, 3), (i, j, j), (2, 3, 4)),
    ],
)
def test_only_loops_that_run_along_memory_together_merge(
    shape: ir.Shape, read: ir.Shape, extents: ir.Shape
) -> None:
    x, y = ir.Buffer("x", shape, "int32"), ir.Buffer("y", (2, 3, 4), "int32")
    block = ir.Block("y", tuple("ijk"), (), (), (ir.Store("y", (i, j, k), x[read]),))
    (loop,) = ir.loop_nest((("i", 2), ("j", 3), ("k", 4)), block)
    assert isinstance(loop, ir.For)
    assert merged_nest(loop, {"x": x, "y": y}) == (
        tuple(zip("ijk", extents, strict=True)),
        (block,),
    )


@pytest.mark.parametrize("op", ["add", "multiply", "divide", "maximum", "less", "sqrt", "round"])
def test_every_float16_gives_at_level_0_what_it_does_at_level_2(op: str) -> None:
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    args = [x, np.random.default_rng(0).permutation(x)][: len(ir.OPERATORS[op].operands)]
    call = ir.op_call(op, ("a", "b")[: len(args)], {})
    plain, optimised = (run(call, args, level).astype(np.float32) for level in (0, 2))
    np.testing.assert_array_equal(plain, optimised)
    assert (np.isnan(plain) | (np.signbit(plain) == np.signbit(optimised))).all()


def test_a_float64_is_rounded_to_float16_once() -> None:
    x = np.array([1 + 2**-11 + 2**-40, 2**-25 + 2**-60, 65519.999999])
    halves = run(ir.op_call("cast", ("a",), {"dtype": "float16"}), [x], 0)
    assert halves.tolist() == [1 + 2**-10, 2**-24, 65504]


def test_code_outlives_its_linker_and_dropped_code_leaves_nothing_behind() -> None:
    def address_space() -> int:
        return int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE

    text = '@R.function\ndef main(x: R.Tensor((1,), "float16")):\n    return R.negative(x)'
    module, options = compiler.run_passes(compiler.parse_module(text)), compiler.Options(llvm_opt=0)
    first, sizes = compiler.Executable(module, options), []
    for _ in range(1000):
        compiler.Executable(module, options)
        sizes.append(address_space())
    assert first(np.float16([2])).tolist() == [-2]
    # One linker for all of them would grow by 7 MB.
    assert sizes[-1] - sizes[300] < 3 * 2**20
