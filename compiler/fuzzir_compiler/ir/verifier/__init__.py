"""The verifier: a table of named checks, each of which yields the problems that it finds."""

from collections.abc import Iterable

from fuzzir_compiler.ir.errors import DiagnosticError
from fuzzir_compiler.ir.infer import match_call
from fuzzir_compiler.ir.kernel import Kernel, stores_in
from fuzzir_compiler.ir.module import Module, callees
from fuzzir_compiler.ir.verifier import bounds, graph, kernel
from fuzzir_compiler.ir.verifier.graph import Checks

CHECKS: Checks = {
    "verify.module": graph.check_module,
    "verify.function": graph.check_function,
    "verify.kernel_call": match_call,
    "verify.in_place": graph.check_in_place,
    "verify.slots": graph.check_slots,
    "verify.kernel": kernel.check_kernel,
    "verify.param_bounds": bounds.check_param_bounds,
    "verify.scratch_bounds": bounds.check_scratch_bounds,
}


def verify(module: Module, checks: Checks = CHECKS, *, since: Module | None = None) -> None:
    """Raise `DiagnosticError` with every problem. What is unchanged `since` is not looked at."""
    problems = list(checks["verify.module"](module))
    since = since or Module()
    # The names whose callers need no second look.
    settled = {f.name for f in module.functions if since.function.get(f.name) == f}
    for each in module.kernels:
        old = since.kernel.get(each.name)
        if old and (old.params, old.size_params) == (each.params, each.size_params):
            if old.body == each.body and old.scratch == each.scratch:
                settled.add(each.name)
                continue
            if _written_params(old) == _written_params(each):
                settled.add(each.name)
        # Bounds mean something only in a kernel that is well formed.
        found = list(checks["verify.kernel"](each)) or [
            *checks["verify.param_bounds"](each),
            *checks["verify.scratch_bounds"](each),
        ]
        problems += _placed(f"kernel {each.name}", found)
    for function in module.functions:
        if not settled.issuperset([function.name, *callees(function)]):
            found = list(checks["verify.function"](function, module, checks))
            found = found or list(checks["verify.slots"](function))
            problems += _placed(f"function {function.name}", found)
    if problems:
        raise DiagnosticError(problems)


def _written_params(each: Kernel) -> set[str]:
    return {store.buffer for store in stores_in(each.body)} & {p.name for p in each.params}


def _placed(place: str, problems: Iterable[str]) -> list[str]:
    return [f"{place}: {problem}" for problem in dict.fromkeys(problems)]
