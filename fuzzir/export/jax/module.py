"""A module as Python functions that JAX can trace.

JAX compiles for fixed shapes, so a function is written once for each set of sizes that it runs at.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fuzzir.errors import UnsupportedError
from fuzzir.export.jax.layers import HELPERS
from fuzzir.export.jax.operators import expression
from fuzzir.export.literals import emit_array
from fuzzir.export.program import Tensor, sizes_in, step_of
from fuzzir_compiler import ir

HEAD = """\
import jax
import jax.numpy as jnp
from jax import lax

jax.config.update("jax_enable_x64", True)
"""

CALLS = {"inline": "{}", "jit": "jax.jit({})", "checkpoint": "jax.checkpoint({})"}
CONDITIONALS = {
    "cond": "lax.cond({test}, {then}, {otherwise}{args})",
    "switch": "lax.switch({test}.astype(jnp.int32), [{otherwise}, {then}]{args})",
}
_TURN = "{body}(state{args})"
LOOPS = {
    "fori_loop": f"lax.fori_loop(0, {{count}}, lambda _, state: {_TURN}, {{start}})",
    "unrolled_scan": (
        f"lax.scan(lambda state, _: ({_TURN}, None), {{start}}, length={{count}}, unroll=2)[0]"
    ),
    "while_loop": (
        "lax.while_loop(lambda left: left[0] > 0,"
        " lambda left: (left[0] - 1, {body}(left[1]{args})), ({count}, {start}))[1]"
    ),
}
Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Spelling:
    """Choices between ways to write one program: a key of each table above."""

    calls: str = "inline"
    conditionals: str = "cond"
    loops: str = "fori_loop"


def write_module(
    module: ir.Module, shapes: Sequence[Shapes], spelling: Spelling
) -> tuple[str, list[str]]:
    """The functions, which need `HEAD`, and the name of `main` for each set of input shapes."""
    writer = _Writer(module, spelling)
    entries = [writer.define(module.main, sizes_in(module.main, each)) for each in shapes]
    functions = "\n\n\n".join(writer.definitions)
    used = [source for name, source in HELPERS.items() if re.search(rf"\b{name}\(", functions)]
    return "\n\n\n".join([*used, functions]), entries


class _Writer:
    def __init__(self, module: ir.Module, spelling: Spelling) -> None:
        self._module, self._spelling = module, spelling
        self._names: dict[object, str] = {}
        # Callees come first.
        self.definitions: list[str] = []

    def define(self, function: ir.Function, sizes: Mapping[str, ir.Index]) -> str:
        """Its name in the script."""
        key = function.name, *sorted(sizes.items())
        if key not in self._names:
            stem = "main" if function is self._module.main else "f"
            self._names[key] = name = f"{stem}{len(self._names) or ''}"
            self.definitions.append(self._function(name, ir.substitute_function(function, sizes)))
        return self._names[key]

    def _function(self, name: str, function: ir.Function) -> str:
        names = {param.name: f"x{number}" for number, param in enumerate(function.params)}
        types = {names[param.name]: param.type for param in function.params}
        lines, numbers = [f"def {name}({', '.join(names.values())}):"], itertools.count()
        for binding in function.body:
            value = ir.with_args(binding.value, [names[arg] for arg in binding.value.args])
            text = self._value(replace(binding, value=value), types)
            names[binding.name] = result = f"v{next(numbers)}"
            types[result] = binding.type
            lines.append(f"{result} = {text}")
        if function.body and function.result == function.body[-1].name:
            lines[-1] = f"return {lines[-1].partition(' = ')[2]}"
        else:
            lines.append(f"return {names[function.result]}")
        return "\n    ".join(lines)

    def _value(self, binding: ir.Binding, types: Mapping[str, ir.Type]) -> str:
        args = binding.value.args
        match binding.value:
            case ir.OpCall():
                return _operator(binding, types)
            case ir.Constant(data=data):
                return f"jnp.asarray({emit_array(data.array())})"
            case ir.Alias():
                return args[0]
            case ir.MakeTuple():
                return f"({', '.join(args)}{',' if len(args) == 1 else ''})"
            case ir.GetItem(index=index):
                return f"{args[0]}[{index}]"
            case ir.View(shape=shape):
                return f"{args[0]}.reshape({shape})"
            case ir.Call(gradient=False) as call:
                return f"{self._callee(call, types)}({', '.join(args)})"
            case ir.Call() as call:
                return self._gradient(call, types)
            case ir.Cond() as cond:
                then, otherwise = (self._callee(call, types) for call in ir.calls_of(cond))
                form = CONDITIONALS[self._spelling.conditionals]
                return form.format(test=args[0], then=then, otherwise=otherwise, args=_rest(args))
            case ir.Loop(count=count) as loop:
                (body,) = (self._callee(call, types) for call in ir.calls_of(loop))
                form = LOOPS[self._spelling.loops]
                return form.format(body=body, count=count, start=args[0], args=_rest(args))
        raise UnsupportedError("it takes no hand-written kernels")

    def _callee(self, call: ir.Call, types: Mapping[str, ir.Type]) -> str:
        callee = self._module.function[call.callee]
        sizes = ir.match_call(callee, [types[arg] for arg in call.args], call.sizes)
        return CALLS[self._spelling.calls].format(self.define(callee, sizes))

    def _gradient(self, call: ir.Call, types: Mapping[str, ir.Type]) -> str:
        """The lambda's parameters hide the float arguments, and it captures the others."""
        *args, seed = call.args
        callee = self._callee(replace(call, args=tuple(args)), types)
        floats = {
            number: arg
            for number, arg in enumerate(args)
            if ir.is_float(ir.tensors_in(types[arg])[0].dtype)
        }
        if len(floats) < len(args):
            passed = (f"p{n}" if n in floats else arg for n, arg in enumerate(args))
            params = ", ".join(f"p{n}" for n in floats)
            callee = f"lambda {params}: {callee}({', '.join(passed)})"
        return f"jax.vjp({', '.join([callee, *floats.values()])})[1]({seed})"


def _rest(args: Sequence[str]) -> str:
    return "".join(f", {arg}" for arg in args[1:])


def _operator(binding: ir.Binding, types: Mapping[str, ir.Type]) -> str:
    call, step = binding.value, step_of(binding, types, {})
    assert isinstance(call, ir.OpCall)
    names = [leaf for arg in call.args for leaf in _leaf_names(arg, types[arg])]
    count = len(step.operands)
    operands = tuple(replace(x, name=n) for x, n in zip(step.operands, names, strict=False))
    optional: dict[str, Tensor] = {
        role: replace(step.attributes[role], name=name)
        for role, name in zip(call.keywords, names[count:], strict=True)
    }
    return expression(replace(step, operands=operands, attributes={**step.attributes, **optional}))


def _leaf_names(name: str, type_: ir.Type) -> list[str]:
    if isinstance(type_, ir.TensorType):
        return [name]
    return [f"{name}[{number}]" for number in range(len(type_.fields))]
