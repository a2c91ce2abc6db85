"""CombineParallelMatmuls: x @ a and x @ b become the two parts of x @ concat(a, b).

The matrices must have fixed widths, and be constants or be ready before the first product.
"""

import itertools
from dataclasses import replace

from fuzzir_compiler import ir
from fuzzir_compiler.context import Context, Rules

COMBINE = "parallel_matmuls.combine"


def combine_parallel_matmuls(module: ir.Module, context: Context) -> ir.Module:
    return replace(module, functions=tuple(_function(f, context) for f in module.functions))


def _siblings(function: ir.Function) -> list[list[ir.Binding]]:
    types = function.types()
    born = {b.name: n for n, b in enumerate(function.body) if not isinstance(b.value, ir.Constant)}
    groups: dict[str, list[ir.Binding]] = {}
    for binding in function.body:
        match binding.value:
            case ir.OpCall(op="matmul", args=(x, matrix)):
                group, shape = groups.setdefault(x, []), ir.tensors_in(types[matrix])[0].shape
                is_ready = not group or born.get(matrix, -1) < born[group[0].name]
                if len(shape) == 2 and isinstance(shape[1], int) and is_ready:
                    group.append(binding)
    return [group for group in groups.values() if len(group) > 1]


def _function(function: ir.Function, context: Context) -> ir.Function:
    if not (groups := _siblings(function)):
        return function
    types = function.types()
    names = ir.Namer(types)
    changed: dict[str, list[ir.Binding]] = {}

    def bind(bindings: list[ir.Binding], value: ir.Value) -> str:
        name = names.fresh("combined")
        types[name] = ir.infer_type(value, types, ir.Module())
        bindings.append(ir.Binding(name, types[name], value))
        return name

    for group in groups:
        made: list[ir.Binding] = []
        matrices = tuple(binding.value.args[1] for binding in group)
        widths = [ir.tensors_in(types[matrix])[0].shape[1] for matrix in matrices]
        joined = bind(made, ir.op_call("concat", [bind(made, ir.MakeTuple(matrices))], {"axis": 1}))
        product = bind(made, ir.OpCall("matmul", (group[0].value.args[0], joined)))
        cuts = {"sections": list(itertools.accumulate(widths))[:-1], "axis": -1}
        parts = bind(made, ir.op_call("split", [product], cuts))
        for index, binding in enumerate(group):
            changed[binding.name] = [
                *made * (index == 0),
                replace(binding, value=ir.GetItem((parts,), index)),
            ]
        context.fire(COMBINE)
    constants_first = sorted(function.body, key=lambda b: not isinstance(b.value, ir.Constant))
    return replace(
        function, body=tuple(new for old in constants_first for new in changed.get(old.name, [old]))
    )


STEPS: Rules = {}
