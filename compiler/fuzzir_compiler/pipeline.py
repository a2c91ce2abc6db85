"""The compiler from end to end: verify, run the passes, make native code."""

from collections.abc import Callable, Mapping, Sequence

from fuzzir_compiler import ir, legalize
from fuzzir_compiler.backend.runtime import Executable
from fuzzir_compiler.context import Context, Options, Rules
from fuzzir_compiler.errors import InvalidIRError, RoundTripError, SettingsError
from fuzzir_compiler.graph import rewrite_reshape
from fuzzir_compiler.graph.annotate_patterns import annotate_patterns
from fuzzir_compiler.graph.eliminate_dead_code import eliminate_dead_code
from fuzzir_compiler.graph.fuse_ops import fuse_ops
from fuzzir_compiler.graph.fuse_tir import fuse_tir
from fuzzir_compiler.ir.text.source import unknown
from fuzzir_compiler.ir.verifier import CHECKS
from fuzzir_compiler.kernel.compact_buffers import compact_buffers
from fuzzir_compiler.legalize.legalize_ops import legalize_ops

# In their default order. Any order is legal, with repeats, so long as operators get legalized.
PASSES: Mapping[str, Callable[[ir.Module, Context], ir.Module]] = {
    "LegalizeOps": legalize_ops,
    "AnnotateTIROpPattern": annotate_patterns,
    "FuseOps": fuse_ops,
    "FuseTIR": fuse_tir,
    "RewriteDataflowReshape": rewrite_reshape.rewrite_dataflow_reshape,
    "DeadCodeElimination": eliminate_dead_code,
    "CompactBuffers": compact_buffers,
}
DEFAULT_PASSES = tuple(PASSES)

# The stages before and after the passes, and the one pass that cannot be left out.
VERIFY, CODEGEN, LEGALIZE = "Verify", "Codegen", "LegalizeOps"

RULES: Rules = {**PASSES, **CHECKS, **legalize.RULES, **rewrite_reshape.RULES}

_DEFAULTS = Options()


def run_passes(
    module: ir.Module,
    passes: Sequence[str] = DEFAULT_PASSES,
    options: Options = _DEFAULTS,
    *,
    rules: Rules = RULES,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> ir.Module:
    """Raises `DiagnosticError` for an invalid module. `on_stage` hears each stage as it starts."""
    _check_names(passes)
    on_stage(VERIFY)
    ir.verify(module, rules)
    if options.round_trip:
        _check_round_trip(module)
    for name in passes:
        on_stage(name)
        before = module
        module = rules[name](module, Context(options, rules))
        if module == before:
            continue
        if options.verify_each:
            try:
                ir.verify(module, rules, since=before)
            except ir.DiagnosticError as error:
                raise InvalidIRError(str(error)) from None
        if options.round_trip:
            _check_round_trip(_changed_part(module, before))
    return module


def compile_module(
    module: ir.Module,
    passes: Sequence[str] = DEFAULT_PASSES,
    options: Options = _DEFAULTS,
    *,
    rules: Rules = RULES,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> Executable:
    check_passes(module, passes)
    lowered = run_passes(module, passes, options, rules=rules, on_stage=on_stage)
    on_stage(CODEGEN)
    return Executable(lowered, options)


def check_passes(module: ir.Module, passes: Sequence[str]) -> None:
    """Raise `SettingsError` unless these passes can take the module to native code."""
    _check_names(passes)
    if LEGALIZE not in passes and set(module.operators()) - {"call_tir"}:
        raise SettingsError(f"the module has operators, so the passes must include {LEGALIZE}")


def _check_names(passes: Sequence[str]) -> None:
    for name in passes:
        if name not in PASSES:
            raise SettingsError(unknown("pass", name, PASSES))


def _changed_part(module: ir.Module, before: ir.Module) -> ir.Module:
    return ir.Module(
        tuple(f for f in module.functions if before.function.get(f.name) != f),
        tuple(k for k in module.kernels if before.kernel.get(k.name) != k),
    )


def _check_round_trip(module: ir.Module) -> None:
    try:
        same = ir.parse_module(ir.format_module(module)) == module
    except ir.ParseError as error:
        raise RoundTripError(f"the printed module does not parse: {error.cause}") from None
    if not same:
        raise RoundTripError("the printed module parses to a different one")
