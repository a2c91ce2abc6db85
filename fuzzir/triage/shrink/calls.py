"""Shrinkers of calls: to functions, and to kernels."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from fuzzir.case import Case
from fuzzir.triage.shrink.edits import splice, swept, with_function
from fuzzir_compiler import ir
from fuzzir_compiler.ir.module import with_kernel


def inline_call(case: Case) -> Iterator[Case | None]:
    for caller in case.module.functions:
        types = caller.types()
        for binding in caller.body:
            call = binding.value
            if (
                not isinstance(call, ir.Call)
                or call.gradient
                or call.callee not in case.module.function
            ):
                continue
            callee = case.module.function[call.callee]
            try:
                sizes = ir.match_call(callee, [types[arg] for arg in call.args], call.sizes)
            except (ir.DiagnosticError, KeyError):
                continue
            namer = ir.Namer(types)
            names = {param.name: arg for param, arg in zip(callee.params, call.args, strict=True)}
            names |= {inner.name: namer.fresh(inner.name) for inner in callee.body}
            inlined = ir.renamed(ir.substitute_function(callee, sizes), names)
            body = [*inlined.body, replace(binding, value=ir.Alias((inlined.result,)))]
            yield swept(case, with_function(case.module, splice(caller, binding.name, body)))


def map_calls(
    module: ir.Module, callee: str, change: Callable[[ir.Call | ir.CallTIR], ir.Value]
) -> ir.Module:
    def visit(binding: ir.Binding) -> ir.Binding:
        if isinstance(binding.value, ir.Call | ir.CallTIR) and binding.value.callee == callee:
            value = change(binding.value)
            return ir.Binding(
                binding.name, value.out if isinstance(value, ir.CallTIR) else binding.type, value
            )
        return binding

    functions = (replace(f, body=tuple(map(visit, f.body))) for f in module.functions)
    return replace(module, functions=tuple(functions))


def _without_argument(module: ir.Module, callee: str, position: int) -> ir.Module:
    return map_calls(
        module,
        callee,
        lambda call: replace(call, args=call.args[:position] + call.args[position + 1 :]),
    )


def drop_unused_parameter(case: Case) -> Iterator[Case | None]:
    module = case.module
    for function in module.functions:
        unused = ir.unread(function) if function.name != ir.ENTRY else set()
        for position, param in enumerate(function.params):
            if param.name in unused:
                params = tuple(other for other in function.params if other is not param)
                fewer = with_function(module, replace(function, params=params))
                yield swept(case, _without_argument(fewer, function.name, position))
    for kernel in module.kernels:
        used = {access.buffer for access in ir.accesses_in(kernel.body)}
        for position, buffer in enumerate(kernel.params):
            if buffer.name not in used:
                buffers = tuple(other for other in kernel.params if other is not buffer)
                fewer = with_kernel(module, replace(kernel, params=buffers))
                yield swept(case, _without_argument(fewer, kernel.name, position))


def drop_gradient(case: Case) -> Iterator[Case | None]:
    """Return the function's own result, in case that is what is wrong."""
    main = case.module.main
    for position, binding in enumerate(main.body):
        if isinstance(call := binding.value, ir.Call) and call.gradient and call.args:
            plain = ir.Call(call.callee, call.args[:-1], call.sizes)
            forward = ir.Binding(binding.name, main.types().get(call.args[-1], binding.type), plain)
            shorter = replace(main, body=(*main.body[:position], forward), result=binding.name)
            yield swept(case, with_function(case.module, shorter))
