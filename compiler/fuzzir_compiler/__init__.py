"""A small tensor compiler: graph and kernel IRs, fusion, and native code through LLVM.

The names below are its public API. docs/compiler.md shows them in use.
"""

from fuzzir_compiler.backend.memory import GuardedMemory
from fuzzir_compiler.backend.runtime import Executable
from fuzzir_compiler.context import Options, ScheduleStep
from fuzzir_compiler.errors import ArgumentError, SettingsError, UnsupportedError
from fuzzir_compiler.ir import (
    DiagnosticError,
    FunctionBuilder,
    Module,
    ParseError,
    TensorType,
    TupleType,
    format_module,
    parse_module,
    var,
    verify,
)
from fuzzir_compiler.kernel.dag import format_dag
from fuzzir_compiler.pipeline import DEFAULT_PASSES, compile_module, run_passes

__all__ = [
    "DEFAULT_PASSES",
    "ArgumentError",
    "DiagnosticError",
    "Executable",
    "FunctionBuilder",
    "GuardedMemory",
    "Module",
    "Options",
    "ParseError",
    "ScheduleStep",
    "SettingsError",
    "TensorType",
    "TupleType",
    "UnsupportedError",
    "compile_module",
    "format_dag",
    "format_module",
    "parse_module",
    "run_passes",
    "var",
    "verify",
]
