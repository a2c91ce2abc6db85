"""LegalizeOps: replace each operator by a call of a kernel that its rule builds.

A rule is `rule(dag, result_type, *operands, **attributes)` and returns the output tensors. Equal
calls share one kernel. An operator that has no rule is declined with `UnsupportedError`. If a rule
returns None the operator stays, and the backend reports a missing lowering, which is a bug.
"""

from fuzzir_compiler import ir
from fuzzir_compiler.context import Context
from fuzzir_compiler.errors import UnsupportedError
from fuzzir_compiler.legalize.te import Dag


def legalize_ops(module: ir.Module, context: Context) -> ir.Module:
    legalizer = Legalizer(module, context)
    functions = tuple(map(legalizer.function, module.functions))
    return ir.Module(functions, module.kernels + tuple(filter(None, legalizer.kernels.values())))


class Legalizer:
    def __init__(self, module: ir.Module, context: Context) -> None:
        self.kernels: dict[object, ir.Kernel | None] = {}
        self._rules = context.rules
        self.names = ir.Namer([*module.function, *module.kernel])

    def function(self, function: ir.Function) -> ir.Function:
        types = function.types()
        names = ir.Namer(types)
        body: list[ir.Binding] = []
        for binding in function.body:
            call = binding.value
            kernel = None
            if isinstance(call, ir.OpCall):
                kernel = self._kernel(call, tuple([types[arg] for arg in call.args]), binding.type)
            if kernel is None:
                body.append(binding)
                continue
            args = []
            for arg in call.args:
                type_ = types[arg]
                if isinstance(type_, ir.TensorType):
                    args.append(arg)
                    continue
                # Kernels take tensors, so a tuple is passed field by field.
                for index, field in enumerate(type_.fields):
                    args.append(names.fresh(f"{arg}_{index}"))
                    body.append(ir.Binding(args[-1], field, ir.GetItem((arg,), index)))
            sizes = tuple(map(ir.var, kernel.size_params))
            lowered = ir.CallTIR(kernel.name, tuple(args), binding.type, sizes)
            body.append(ir.Binding(binding.name, binding.type, lowered))
        return function.around(body)

    def _kernel(
        self, call: ir.OpCall, types: tuple[ir.Type, ...], out: ir.Type
    ) -> ir.Kernel | None:
        key = call.op, repr(call.attrs), call.keywords, types, out
        kernel = self.kernels.get(key)
        if kernel is None:
            operator, rule = ir.OPERATORS[call.op], self._rules.get(f"legalize.{call.op}")
            if rule is None:
                raise UnsupportedError(f"the mini compiler takes no {call.op}")
            dag = Dag(ir.size_variables(*types, out), self._rules)
            tensors = [
                dag.placeholder(role, type_)
                if isinstance(type_, ir.TensorType)
                else [dag.placeholder("x", field) for field in ir.tensors_in(type_)]
                for role, type_ in zip(operator.operands + call.keywords, types, strict=True)
            ]
            operands, named = operator.arguments(call, tensors)
            made = rule(dag, out, *operands, **named)
            outputs = [made] if isinstance(made, ir.Buffer) else made
            kernel = self.kernels[key] = (
                dag.to_kernel(self.names.fresh(call.op), outputs) if outputs else None
            )
        return kernel
