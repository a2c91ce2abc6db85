"""A walk of blind edits along the edge of what the verifier accepts.

Most edits are refused, which takes a moment. One that is accepted goes to the reference. If it is
invalid, the verifier is wrong. If not, the walk goes on from a module that no rule would have made.
A refusal that cannot rest on a failed proof must have a reason that the reference sees too.
"""

from collections.abc import Iterator
from dataclasses import replace

from fuzzir.case import Case
from fuzzir.generate.draw import Draw
from fuzzir.generate.edits import edits
from fuzzir_compiler import ir
from fuzzir_compiler.ir.graph import sizes_used
from fuzzir_compiler.ir.module import with_kernel
from fuzzir_compiler.ir.verifier.bounds import check_indexing
from fuzzir_compiler.ir.verifier.declarations import sizes_in_scope
from fuzzir_oracles.form import has_form
from fuzzir_oracles.judge import Expectation, expect

# An edit that breaks the rules of form costs far less than one that needs a proof or a run.
_EDITS, _WELL_FORMED = 36, 12
# Where there are kernels, since the reference takes long over irregular ones.
_MOST_KEPT = 2


def walk(draw: Draw, case: Case, expectation: Expectation) -> tuple[Case, Expectation]:
    kept, modules, arrays = 0, edited(draw, case.module), case.arrays()
    left = _WELL_FORMED
    for _ in range(_EDITS):
        if not left:
            break
        if (module := next(modules)) == case.module:
            continue
        left -= (is_formed := has_form(module, case.module))
        if is_refused(module, case.module):
            is_suspect = is_formed and _needs_no_proof(module, case.module)
            if is_suspect and not (found := expect(module, arrays)).problem:
                return replace(case, module=module), found
            continue
        found = expect(module, arrays)
        if found.defect:
            return replace(case, module=module, expect="refuse"), found
        if not found.problem:
            case, expectation = replace(case, module=module), found
            if (kept := kept + 1) == _MOST_KEPT and module.kernels:
                break
            modules = edited(draw, module)
    return case, expectation


def edited(draw: Draw, module: ir.Module) -> Iterator[ir.Module]:
    """Endless copies, each with one blind edit."""
    kernels = [edits(draw, kernel) for kernel in module.kernels]
    functions = [edits(draw, function) for function in module.functions]
    while True:
        if kernels and (not functions or draw.chance(0.8)):
            yield with_kernel(module, next(draw.choice(kernels)))
            continue
        new = next(draw.choice(functions))
        # The inputs are to stay as they are.
        if new.name != ir.ENTRY or new.params == module.main.params:
            new = _cut_short(new, module.main) if new.name == ir.ENTRY and draw.chance(0.5) else new
            changed = (new if f.name == new.name else f for f in module.functions)
            yield replace(module, functions=tuple(changed))


def _cut_short(new: ir.Function, old: ir.Function) -> ir.Function:
    """Up to the first change. What reads it would be refused, whether or not the change is."""
    for count, (binding, before) in enumerate(zip(new.body, old.body, strict=False), 1):
        if binding != before:
            return replace(new, body=new.body[:count], result=binding.name)
    return new


def _needs_no_proof(module: ir.Module, before: ir.Module) -> bool:
    """Whether one run shows it to be valid: all of it runs, at fixed sizes, with proved bounds."""
    kernels = [kernel for kernel in module.kernels if kernel is not before.kernel[kernel.name]]
    shapes = [size for k in module.kernels for b in k.buffers().values() for size in b.shape]
    return (
        not ir.variables(*shapes)
        and not any(sizes_in_scope(f) | sizes_used(f.body) for f in module.functions)
        and module.reachable_from([ir.ENTRY]).functions == module.functions
        and not any(any(check_indexing(kernel.body, kernel.buffers())) for kernel in kernels)
    )


def is_refused(module: ir.Module, before: ir.Module) -> bool:
    try:
        ir.verify(module, since=before)
    except Exception as error:  # If it is not a diagnostic, the compiler will show it.
        return isinstance(error, ir.DiagnosticError)
    return False
