"""DeadCodeElimination: drop unused bindings, then what no public function can reach."""

from fuzzir_compiler import ir
from fuzzir_compiler.context import Context


def eliminate_dead_code(module: ir.Module, context: Context) -> ir.Module:
    functions = tuple(f.around(ir.live_bindings(f)) for f in module.functions)
    public = [function.name for function in functions if not function.private]
    return module.with_functions(functions).reachable_from(public)
