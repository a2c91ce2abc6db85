"""Compiles LLVM IR text, and links it into this process."""

import functools
import importlib.resources
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import llvmlite.binding as llvm

_HALF_SYMBOLS = (
    *("__truncdfhf2", "__truncsfhf2", "__extendhfsf2", "__extendhfdf2"),
    *("half_from_bits", "half_to_bits", "half_round"),
)
# A context is expensive to make, and keeps every constant that it has seen.
_MODULES_PER_CONTEXT = 32
# A linker keeps 11 kB of each library that it has linked, until the last of them is dropped.
_LIBRARIES_PER_LINKER = 128
_compiled, _linked = itertools.count(), itertools.count()


class Library:
    """Native code, which stays loaded for as long as this object lives."""

    def __init__(self, text: str, exports: Iterable[str], level: int, cpu: str) -> None:
        image = _compile(text, level, cpu)
        imports = {name: _half_library()[name] for name in _HALF_SYMBOLS if name.encode() in image}
        self._addresses = _link(image, exports, imports)

    def address(self, symbol: str) -> int:
        return int(self._addresses[symbol])


@functools.cache
def _machine(level: int, cpu: str) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    name, features = "", ""
    if cpu == "host" and level:
        name, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    elif cpu == "host":
        # Most passes hash the features again. Without a name, those that are absent need no word.
        features = ",".join(f"+{each}" for each, has in llvm.get_host_cpu_features().items() if has)
    return target.create_target_machine(name, features, level, "pic", "small", jit=True)


@functools.cache
def _preamble(level: int, cpu: str) -> str:
    machine = _machine(level, cpu)
    return f'target datalayout = "{machine.target_data}" target triple = "{machine.triple}" '


@functools.lru_cache(maxsize=1)
def _linker(turn: int) -> Any:
    return llvm.create_lljit_compiler(_machine(0, "host"))


@functools.cache
def _half_library() -> Any:
    text = (importlib.resources.files(__package__) / "half.ll").read_text(encoding="utf-8")
    image = _compile(text, 0, "generic")
    return _link(image, _HALF_SYMBOLS, {})


@functools.lru_cache(maxsize=1)
def _context(turn: int) -> Any:
    return llvm.create_context()


def _compile(text: str, level: int, cpu: str) -> bytes:
    machine, text = _machine(level, cpu), _preamble(level, cpu) + text
    with llvm.parse_assembly(text, _context(next(_compiled) // _MODULES_PER_CONTEXT)) as module:
        module.verify()
        if level:
            tuning = llvm.create_pipeline_tuning_options(speed_level=level)
            tuning.loop_vectorization = tuning.slp_vectorization = level >= 2
            tuning.loop_unrolling = tuning.loop_interleaving = level == 3
            with llvm.create_pass_builder(machine, tuning) as builder:
                passes = builder.getModulePassManager()
                passes.run(module, builder)
                passes.close()
        return bytes(machine.emit_object(module))


def _link(image: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> Any:
    builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
    for symbol, address in imports.items():
        builder.import_symbol(symbol, address)
    for symbol in exports:
        builder.export_symbol(symbol)
    number = next(_linked)
    return builder.link(_linker(number // _LIBRARIES_PER_LINKER), f"library{number}")
