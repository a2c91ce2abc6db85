"""The backend's shortcuts give what its long ways do."""

import itertools
import platform
import sys

import numpy as np
import pytest

import fuzzir_compiler as compiler
from fuzzir_compiler import ir
from fuzzir_compiler.backend import jit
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


@pytest.mark.parametrize("level", [0, 2])
def test_llvms_linker_takes_what_the_loader_declines(
    level: int, monkeypatch: pytest.MonkeyPatch
) -> None:
    call, x = ir.op_call("gelu", ("a",), {}), np.linspace(-3, 3, 7, dtype=np.float16)
    with monkeypatch.context() as patch:
        if (sys.platform, platform.machine()) == ("linux", "x86_64"):
            patch.delattr(jit, "_link")
        loaded = run(call, [x], level)
    monkeypatch.setattr(jit, "load", lambda image, resolve: None)
    np.testing.assert_array_equal(run(call, [x], level), loaded)


@pytest.mark.parametrize("by_linker", [False, True])
def test_modules_linked_together_each_keep_their_own_code(
    by_linker: bool, monkeypatch: pytest.MonkeyPatch
) -> None:
    def unlinked(ops: list[str], cpu: str) -> compiler.Executable:
        calls = "".join(f"    v{n + 1} = R.{op}(v{n})\n" for n, op in enumerate(ops))
        head = '@R.function\ndef main(v0: R.Tensor((3,), "float16")):\n'
        module = compiler.parse_module(f"{head}{calls}    return v{len(ops)}")
        options = compiler.Options(llvm_opt=0, llvm_cpu=cpu)
        return compiler.Executable(
            compiler.run_passes(module, ["LegalizeOps"]), options, linked=False
        )

    many = [*["sin", "cos", "tanh", "abs", "exp", "log", "sqrt", "negative", "atan"] * 2, "erf"]
    programs = [(["exp"], "host"), ([], "host"), (["cos"], "generic"), (many, "host")]
    alone, together = ([unlinked(*each) for each in programs] for _ in range(2))
    for each in alone:
        each.link()
    cpus, compile_text = [], jit._compile
    monkeypatch.setattr(jit, "_compile", lambda *args: cpus.append(args[2]) or compile_text(*args))
    if by_linker:
        monkeypatch.setattr(jit, "load", lambda image, resolve: None)
    compiler.Executable.link_together(together)
    x = np.array([0.25, 1, 2], np.float16)
    for one, other in zip(alone, together, strict=True):
        other.link()
        np.testing.assert_array_equal(other(x), one(x))
    assert cpus == ["host", "generic"]
