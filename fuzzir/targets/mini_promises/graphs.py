"""What the passes that tidy a graph must not leave behind."""

import math
from collections.abc import Iterator

from fuzzir.targets.mini_promises.plain import Step, has_fixed_sizes, kernel_calls, plain_nest, uses
from fuzzir_compiler import ir

# Well below the size at which inlining stops, and the size up to which constants are folded.
_SMALL_FUNCTION, _MOST_FOLDED = 100, 4096


def _calls(module: ir.Module) -> Iterator[tuple[ir.Function, ir.Binding, ir.Call]]:
    for function in module.functions:
        yield from ((function, b, b.value) for b in function.body if isinstance(b.value, ir.Call))


def dead_code(step: Step) -> Iterator[str]:
    module, called = step.after, set()
    for function in module.functions:
        read = uses(function)
        if any(binding.name not in read for binding in function.body):
            yield "an unused binding is left"
        called.update(ir.callees(function))
    if not called >= {*module.kernel, *(f.name for f in module.functions if f.private)}:
        yield "an unused function or kernel is left"


def repeats(step: Step) -> Iterator[str]:
    for function in step.after.functions:
        # Attributes are left out, since equal ones may be spelt in several ways.
        values = [
            (b.value, b.type)
            for b in function.body
            if not (isinstance(b.value, ir.OpCall) and b.value.attrs)
        ]
        if len(set(values)) < len(values):
            yield "a value is bound twice"


def calls(step: Step) -> Iterator[str]:
    for caller, _, call in _calls(step.after):
        is_group = call.gradient or step.after.function[call.callee].primitive
        if not is_group and len(caller.body) < _SMALL_FUNCTION:
            yield "a call is not inlined"


def unused_parameters(step: Step) -> Iterator[str]:
    for old in (function for function in step.before.functions if function.private):
        read = uses(old)
        if any(param.name not in read for param in step.after.function[old.name].params):
            yield "an unused parameter is left"


def unused_outputs(step: Step) -> Iterator[str]:
    users: dict[str, list[ir.Value | None]] = {}
    for caller, binding, call in _calls(step.before):
        found = users.setdefault(call.callee, [])
        found += [each.value for each in caller.body if binding.name in each.value.args]
        found += [None] * (binding.name == caller.result)
    for name, found in users.items():
        callee, fields = step.after.function[name], [u for u in found if isinstance(u, ir.GetItem)]
        if callee.private and fields and len(fields) == len(found):
            match callee.body[-1:]:
                case [ir.Binding(callee.result, _, ir.MakeTuple(args))]:
                    if len(args) > len({field.index for field in fields}):
                        yield "an unused output is left"


def parallel_matmuls(step: Step) -> Iterator[str]:
    for function in step.after.functions:
        matrices = {
            p.name
            for p in function.params
            if isinstance(p.type, ir.TensorType) and p.type.rank == 2
        }
        lefts = [
            b.value.args[0]
            for b in function.body
            if isinstance(b.value, ir.OpCall)
            and b.value.op == "matmul"
            and b.value.args[1] in matrices
        ]
        if len(set(lefts)) < len(lefts) and has_fixed_sizes(function):
            yield "matmuls of one tensor by several parameters are not combined"


def constant_calls(step: Step) -> Iterator[str]:
    for function in step.after.functions:
        constants = {b.name for b in function.body if isinstance(b.value, ir.Constant)}
        for _, call in kernel_calls(function) if constants else ():
            if not call.args or not constants.issuperset(call.args):
                continue
            nest = plain_nest(step.after.kernel[call.callee])
            if nest and math.prod(nest.shape) <= _MOST_FOLDED and has_fixed_sizes(function):
                nodes = ir.subexpressions(nest.value)
                if not any(isinstance(n, ir.Prim) and n.op in ir.DIVISIONS for n in nodes):
                    yield "a call on constants is not folded"


def unshared_storage(step: Step) -> Iterator[str]:
    for function in step.after.functions:
        read, made = uses(function), dict[str, ir.Type]()
        for binding, call in kernel_calls(function):
            if not call.slots:
                yield "an output has no slot"
            dying = [arg for arg in call.args if read[arg] == 1 and made.get(arg) == binding.type]
            if dying and not call.in_place and has_fixed_sizes(function):
                nest = plain_nest(step.after.kernel[call.callee])
                if nest and nest.is_map:
                    yield "an elementwise kernel does not run in place"
            made[binding.name] = binding.type
