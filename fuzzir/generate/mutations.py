"""Breaks a valid module by one change, so that a compiler must refuse it."""

from collections.abc import Callable
from dataclasses import replace

from fuzzir.case import Case
from fuzzir.generate.draw import Draw
from fuzzir_compiler import ir
from fuzzir_oracles.judge import Expectation, expect

_ATTEMPTS = 6


def break_case(draw: Draw, case: Case) -> tuple[Case, Expectation] | None:
    """Not every change makes a module invalid. None if the reference confirms none."""
    mutations: list[Callable[[Draw, ir.Module], ir.Module]] = [_shape, _dtype, _arity, _operand]
    if case.module.kernels:
        mutations += [_buffer_size] * 4
    # Drawn once, or the kinds that always succeed would crowd out the others.
    mutation = draw.choice(mutations)
    for _ in range(_ATTEMPTS):
        module = mutation(draw, case.module)
        if (expectation := expect(module, case.arrays())).defect:
            return replace(case, module=module, expect="refuse"), expectation
    return None


def _change_binding(
    draw: Draw, module: ir.Module, change: Callable[[ir.Binding, list[str]], ir.Binding]
) -> ir.Module:
    """Change one call. `change` is also given the names in scope."""
    calls = [
        (function, position)
        for function in module.functions
        for position, binding in enumerate(function.body)
        if isinstance(binding.value, ir.OpCall | ir.CallTIR | ir.Call)
    ]
    function, position = draw.choice(calls)
    body = list(function.body)
    body[position] = change(
        body[position], list(function.types())[: len(function.params) + position]
    )
    changed = replace(function, body=tuple(body))
    return replace(
        module, functions=tuple(changed if f is function else f for f in module.functions)
    )


def _change_result(
    draw: Draw, module: ir.Module, change: Callable[[ir.TensorType], ir.TensorType]
) -> ir.Module:
    def declare(binding: ir.Binding, names: list[str]) -> ir.Binding:
        type_, value = ir.map_tensors(binding.type, change), binding.value
        value = replace(value, out=type_) if isinstance(value, ir.CallTIR) else value
        return ir.Binding(binding.name, type_, value)

    return _change_binding(draw, module, declare)


def _resized(draw: Draw, shape: ir.Shape, sizes: Callable[[ir.Index], ir.Shape]) -> ir.Shape:
    if not shape:
        return shape
    axis = draw.integer(0, len(shape) - 1)
    return (*shape[:axis], draw.choice(sizes(shape[axis])), *shape[axis + 1 :])


def _shape(draw: Draw, module: ir.Module) -> ir.Module:
    def change(type_: ir.TensorType) -> ir.TensorType:
        resized = _resized(draw, type_.shape, lambda size: (size + 1, 2 * size, 1))
        return replace(type_, shape=draw.choice((resized, resized, (*resized, 1), type_.shape[1:])))

    return _change_result(draw, module, change)


def _dtype(draw: Draw, module: ir.Module) -> ir.Module:
    return _change_result(draw, module, lambda t: replace(t, dtype=draw.choice((*ir.DTYPES, ""))))


def _with_args(binding: ir.Binding, args: list[str]) -> ir.Binding:
    return replace(binding, value=ir.with_args(binding.value, args))


def _arity(draw: Draw, module: ir.Module) -> ir.Module:
    def change(binding: ir.Binding, names: list[str]) -> ir.Binding:
        args = list(binding.value.args)
        return _with_args(binding, args[1:] if draw.chance(0.5) else [*names[-1:], *args])

    return _change_binding(draw, module, change)


def _operand(draw: Draw, module: ir.Module) -> ir.Module:
    """Pass something else: another shape, another dtype, or a tuple for a tensor."""

    def change(binding: ir.Binding, names: list[str]) -> ir.Binding:
        args = list(binding.value.args)
        if args:
            args[draw.integer(0, len(args) - 1)] = draw.choice(names)
        return _with_args(binding, args)

    return _change_binding(draw, module, change)


def _buffer_size(draw: Draw, module: ir.Module) -> ir.Module:
    kernel = draw.choice(module.kernels)
    chosen = draw.choice(kernel.scratch if kernel.scratch and draw.chance(0.7) else kernel.params)
    shape = _resized(draw, chosen.shape, lambda size: (size // 2, (size + 1) // 2, 1))

    def resize(buffers: tuple[ir.Buffer, ...]) -> tuple[ir.Buffer, ...]:
        return tuple(replace(b, shape=shape) if b is chosen else b for b in buffers)

    changed = replace(kernel, params=resize(kernel.params), scratch=resize(kernel.scratch))
    return replace(module, kernels=tuple(changed if k is kernel else k for k in module.kernels))
