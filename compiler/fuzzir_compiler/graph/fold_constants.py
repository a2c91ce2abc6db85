"""FoldConstants: run the kernel calls that read only constants, and keep their results.

They are compiled and run as any others are, so folding cannot round differently. Integer division
is left for run time, where a zero divisor is the program's problem and not the compiler's.
"""

from dataclasses import replace

from fuzzir_compiler import ir
from fuzzir_compiler.backend.memory import GuardedMemory
from fuzzir_compiler.backend.runtime import Executable
from fuzzir_compiler.context import Context
from fuzzir_compiler.graph.rewriting import with_body
from fuzzir_compiler.ir.graph import sizes_used

FOLD = "fold_constants.call"
_MAX_ELEMENTS = 4096


def fold_constants(module: ir.Module, context: Context) -> ir.Module:
    return replace(module, functions=tuple(_function(f, module, context) for f in module.functions))


def _can_fold(binding: ir.Binding, module: ir.Module) -> bool:
    value = binding.value
    if isinstance(value, ir.OpCall | ir.Call) or sizes_used([binding]):
        return False
    if not isinstance(value, ir.CallTIR):
        return True
    stores = ir.stores_in(module.kernel[value.callee].body)
    nodes = (node for store in stores for node in ir.subexpressions(store.value))
    return all(
        ir.product(t.shape) in range(_MAX_ELEMENTS + 1) for t in ir.tensors_in(binding.type)
    ) and not any(isinstance(node, ir.Prim) and node.op in ir.DIVISIONS for node in nodes)


def _function(function: ir.Function, module: ir.Module, context: Context) -> ir.Function:
    known: dict[str, ir.Binding] = {}
    for binding in function.body:
        if all(arg in known for arg in binding.value.args) and _can_fold(binding, module):
            known[binding.name] = binding
    calls = [binding for binding in known.values() if isinstance(binding.value, ir.CallTIR)]
    # A call without arguments is cheaper to fuse than to store, unless it lets another fold.
    if not any(call.value.args for call in calls):
        return function
    names = ir.Namer(function.types())
    gathered = ir.Binding(
        names.fresh("all"),
        ir.TupleType(tuple(c.type for c in calls)),
        ir.MakeTuple(tuple(c.name for c in calls)),
    )
    program = ir.Module(
        (ir.Function(ir.ENTRY, (), (*known.values(), gathered), gathered.name),), module.kernels
    )
    results = Executable(program, replace(context.options, llvm_opt=0))(memory=GuardedMemory())

    folded: dict[str, list[ir.Binding]] = {}
    for call, result in zip(calls, results, strict=True):
        context.fire(FOLD)
        if not isinstance(result, tuple):
            folded[call.name] = [replace(call, value=ir.Constant(ir.TensorData.of(result)))]
            continue
        data = [ir.TensorData.of(array) for array in result]
        fields = [ir.Binding(names.fresh(call.name), each.type, ir.Constant(each)) for each in data]
        folded[call.name] = [
            *fields,
            replace(call, value=ir.MakeTuple(tuple(f.name for f in fields))),
        ]
    return with_body(
        function, [new for old in function.body for new in folded.get(old.name, [old])], {}
    )
