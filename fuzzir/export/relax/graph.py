"""A module as Relax, written with the BlockBuilder. Functions, tuples and sizes all stay."""

from collections.abc import Mapping
from dataclasses import replace

from fuzzir.errors import UnsupportedError
from fuzzir.export.literals import emit_array
from fuzzir.export.program import step_of
from fuzzir.export.relax.kernels import write_kernel
from fuzzir.export.relax.operators import RULES, Call, is_plain_call
from fuzzir.export.relax.text import emit_index, emit_shape, emit_type, indented, numbered
from fuzzir_compiler import ir
from fuzzir_compiler.ir.module import callees


def write_module(module: ir.Module, kernel_sizes: str) -> list[str]:
    """The kernels, and then `make_module()`. What main never calls is left out."""
    module = module.reachable_from(["main"])
    functions = _callees_first(module)
    names = numbered("kernel", module.kernel) | numbered("f", (f.name for f in functions))
    names["main"] = "main"
    values = [binding.value for function in functions for binding in function.body]
    inputs = {value.callee: len(value.args) for value in values if isinstance(value, ir.CallTIR)}
    kernels, body = [], ["bb = relax.BlockBuilder()"]
    for kernel in module.kernels:
        name = names[kernel.name]
        kernels += [*write_kernel(kernel, name, inputs[kernel.name], kernel_sizes), "", ""]
        body.append(f'{name}_gv = bb.add_func({name}, "{name}")')
    for function in functions:
        body += _FunctionWriter(module, function, names).lines()
    return [*kernels, "def make_module():", *indented([*body, "return bb.get()"])]


def _callees_first(module: ir.Module) -> list[ir.Function]:
    ordered: dict[str, ir.Function] = {}
    while len(ordered) < len(module.functions):
        waiting = module.function.keys() - ordered.keys()
        ready = [
            f for f in module.functions if f.name in waiting and waiting.isdisjoint(callees(f))
        ]
        if not ready:
            raise UnsupportedError("it takes no recursion")
        ordered |= {function.name: function for function in ready}
    return list(ordered.values())


def _needs_match_cast(binding: ir.Binding) -> bool:
    """Whether Relax may spell a symbolic size so that it cannot prove it equal to ours."""
    value = binding.value
    is_windowed = isinstance(value, ir.OpCall) and (
        value.op == "strided_slice" or ir.OPERATORS[value.op].family == "image"
    )
    return is_windowed and bool(ir.size_variables(binding.type))


def _is_fusable(function: ir.Function) -> bool:
    """Whether it is a group such as FuseOps makes, which is all that FuseTIR takes.

    Such a group is private, holds only tuples and kernel calls with no constants, and computes
    each of its results.
    """
    bindings, types = {binding.name: binding for binding in function.body}, function.types()
    values = {name: binding.value for name, binding in bindings.items()}

    def is_computed(name: str) -> bool:
        value = values.get(name)
        if isinstance(value, ir.OpCall):
            return is_plain_call(step_of(bindings[name], types, {}))
        return isinstance(value, ir.CallTIR) and bool(value.args)

    def is_tensor(name: str) -> bool:
        return isinstance(types[name], ir.TensorType)

    result = values.get(function.result)
    results = result.args if isinstance(result, ir.MakeTuple) else (function.result,)
    return (
        function.private
        and len(set(results)) == len(results)
        and all(is_computed(name) and is_tensor(name) for name in results)
        and all(isinstance(t, ir.TensorType) for t in function.param_types)
        and not any(map(_needs_match_cast, function.body))
        and all(
            is_computed(name) or isinstance(value, ir.MakeTuple | ir.GetItem)
            for name, value in values.items()
        )
    )


class _FunctionWriter:
    def __init__(self, module: ir.Module, function: ir.Function, callees: Mapping[str, str]):
        sizes = [*sorted(ir.size_variables(*function.param_types)), *function.size_params]
        self._sizes = numbered("n", sizes)
        self._function = ir.substitute_function(
            function, {old: ir.var(new) for old, new in self._sizes.items()}
        )
        self._module, self._callees, self._types = module, callees, self._function.types()
        self._names = numbered("x", (param.name for param in function.params))
        self._names |= numbered("v", (binding.name for binding in function.body))
        self._constants: dict[str, ir.Array] = {}

    def lines(self) -> list[str]:
        function, name = self._function, self._callees[self._function.name]
        lines = [f'{size} = T.Var("{size}", "int64")' for size in self._sizes.values()]
        params = {self._names[p.name]: emit_type(p.type) for p in function.params}
        if function.size_params:
            sizes = ", ".join(self._sizes[size] for size in function.size_params)
            params["sizes"] = f"relax.ShapeType([{sizes}])"
        lines += [f'{param} = relax.Var("{param}", {type_})' for param, type_ in params.items()]
        flags = ", private=True" * (function.private and name != "main")
        flags += ', attrs={"Primitive": True}' * (function.primitive and _is_fusable(function))
        body = [f"{self._names[b.name]} = {self._binding(b)}" for b in function.body]
        body.append(f"out = bb.emit_output({self._names[function.result]})")
        end = "bb.emit_func_output(out)" if name == "main" else f"{name} = bb.emit_func_output(out)"
        return [
            *lines,
            f'with bb.function("{name}", [{", ".join(params)}]{flags}):',
            *indented(["with bb.dataflow():", *indented(body), end]),
        ]

    def _binding(self, binding: ir.Binding) -> str:
        if isinstance(binding.value, ir.Constant):
            array = self._constants[self._names[binding.name]] = binding.value.data.array()
            return f'relax.const({emit_array(array)}, "{array.dtype}")'
        if _needs_match_cast(binding):
            return f"bb.match_cast({self._value(binding)}, {emit_type(binding.type)})"
        return f"bb.emit({self._value(binding)})"

    def _value(self, binding: ir.Binding) -> str:
        args = [self._names[arg] for arg in binding.value.args]
        match binding.value:
            case ir.OpCall(op=op) as call:
                if op not in RULES:
                    raise UnsupportedError(f"Relax has no {op}")
                return RULES[op](self._call(binding, call, args))
            case ir.Alias():
                return args[0]
            case ir.MakeTuple():
                return f"relax.Tuple([{', '.join(args)}])"
            case ir.GetItem(index=index):
                return f"{args[0]}[{index}]"
            case ir.View(shape=shape):
                return f"R.reshape({args[0]}, {emit_shape(shape)})"
            case ir.Call(callee=callee, sizes=sizes, gradient=False):
                args += [f"relax.ShapeExpr({emit_shape(sizes)})"] * bool(sizes)
                return f"{self._callees[callee]}({', '.join(args)})"
            case ir.CallTIR() as call:
                return self._call_tir(call, args)
        raise UnsupportedError("it takes no gradients")

    def _call(self, binding: ir.Binding, call: ir.OpCall, args: list[str]) -> Call:
        step, count = step_of(binding, self._types, {}), len(args) - len(call.keywords)
        optional = {
            role: replace(step.attributes[role], name=name)
            for role, name in zip(call.keywords, args[count:], strict=True)
        }
        operands = tuple(replace(x, name=n) for x, n in zip(step.operands, args, strict=False))
        step = replace(step, operands=operands, attributes={**step.attributes, **optional})
        return Call(step, tuple(args[:count]), self._constants)

    def _call_tir(self, call: ir.CallTIR, args: list[str]) -> str:
        buffers = self._module.kernel[call.callee].params[len(args) :]
        # Relax refuses an output with no dtype before it looks at the kernel, so that is filled in.
        outputs = [
            emit_type(ir.TensorType(out.shape, out.dtype or buffer.dtype))
            for out, buffer in zip(ir.tensors_in(call.out), buffers, strict=True)
        ]
        args += [f"T.int64({s})" if isinstance(s, int) else emit_index(s) for s in call.sizes]
        out = outputs[0] if len(outputs) == 1 else f"[{', '.join(outputs)}]"
        text = f"R.call_tir({self._callees[call.callee]}_gv, [{', '.join(args)}], {out})"
        is_lone_field = isinstance(call.out, ir.TupleType) and len(outputs) == 1
        return f"relax.Tuple([{text}])" if is_lone_field else text
