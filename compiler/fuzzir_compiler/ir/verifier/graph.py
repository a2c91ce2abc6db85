"""Checks of graph functions: scoping, types and call signatures."""

import graphlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from fuzzir_compiler.ir.errors import DiagnosticError
from fuzzir_compiler.ir.graph import (
    CallTIR,
    Function,
    OpCall,
    Value,
    attr_problem,
    sizes_given,
    sizes_used,
)
from fuzzir_compiler.ir.infer import infer_type
from fuzzir_compiler.ir.kernel import Kernel, stores_in
from fuzzir_compiler.ir.lifetimes import Output, byte_count, last_uses, sharing
from fuzzir_compiler.ir.module import Module, callees
from fuzzir_compiler.ir.ranges import Ranges
from fuzzir_compiler.ir.symbolic import Index
from fuzzir_compiler.ir.types import TensorType, Type, same_type, tensors_in
from fuzzir_compiler.ir.verifier.declarations import (
    check_names,
    check_numbers,
    check_type,
    sizes_in_scope,
)

Checks = Mapping[str, Callable[..., Any]]

MAX_CALL_DEPTH = 32


def check_module(module: Module) -> Iterator[str]:
    yield from check_names([*(f.name for f in module.functions), *(k.name for k in module.kernels)])
    calls = {f.name: module.function.keys() & callees(f) for f in module.functions}
    # Callees mostly come first, which rules out a cycle. So few functions cannot nest too deep.
    order = {name: position for position, name in enumerate(calls)}
    is_ordered = all(order[callee] < order[name] for name in calls for callee in calls[name])
    if is_ordered and len(calls) <= MAX_CALL_DEPTH:
        return
    depths: dict[str, int] = {}
    try:
        for name in graphlib.TopologicalSorter(calls).static_order():
            depths[name] = 1 + max((depths[callee] for callee in calls[name]), default=0)
    except graphlib.CycleError as error:
        yield f"functions may not be recursive: {' -> '.join(error.args[1])}"
    if max(depths.values(), default=0) > MAX_CALL_DEPTH:
        yield f"calls nest more than {MAX_CALL_DEPTH} deep"


def check_function(function: Function, module: Module, checks: Checks) -> Iterator[str]:
    sizes = sizes_in_scope(function)
    yield from check_names([*(p.name for p in function.params), *(b.name for b in function.body)])
    yield from check_names(function.size_params)
    types = {param.name: param.type for param in function.params}
    for name, type_ in types.items():
        yield from check_type(name, type_, sizes)
    # Names whose types are wrong. Checking their users would only repeat the problem.
    malformed = set()
    for binding in function.body:
        name, value = binding.name, binding.value
        label = f"the call_tir output {name}" if isinstance(value, CallTIR) else name
        if problems := list(check_type(label, binding.type, sizes)):
            yield from problems
            malformed.add(name)
        elif malformed.isdisjoint(value.args):
            if isinstance(value, CallTIR) and value.in_place:
                args = [types[arg] for arg in value.args if arg in types]
                yield from checks["verify.in_place"](value, args)
            try:
                inferred = infer_type(value, types, module, checks["verify.kernel_call"])
            except DiagnosticError as error:
                yield f"{name}: {error}"
            else:
                if not same_type(inferred, binding.type):
                    yield f"{name} is declared {binding.type}, but is {inferred}"
                yield from _check_numbers(value)
                if isinstance(value, CallTIR):
                    yield from _check_writes(module.kernel[value.callee], len(value.args))
        types[name] = binding.type
    for unbound in sorted(sizes_used(function.body) - sizes):
        yield f"no parameter binds the size {unbound}"
    if function.result not in types:
        yield f"returns {function.result!r}, which is not defined"


def _check_numbers(value: Value) -> Iterator[str]:
    yield from check_numbers(sizes_given(value))
    if isinstance(value, CallTIR):
        declared = [size for output in tensors_in(value.out) for size in output.shape]
        yield from check_numbers([*value.slots, *declared])
    elif isinstance(value, OpCall):
        yield from filter(None, itertools.starmap(attr_problem, value.attrs))


def check_in_place(
    call: CallTIR, args: Sequence[Type], describe: Callable[[Any], str] = str
) -> Iterator[str]:
    """The output needs an argument to live in. Whether it fits there is for `check_slots`."""
    dtypes = {arg.dtype for arg in args if isinstance(arg, TensorType)}
    if dtypes.isdisjoint(output.dtype for output in tensors_in(call.out)):
        listed = ", ".join(map(describe, args))
        yield f"{call.callee} cannot write {call.out} in place over its arguments ({listed})"


def _check_writes(kernel: Kernel, inputs: int) -> Iterator[str]:
    written = {store.buffer for store in stores_in(kernel.body)}
    for position, buffer in enumerate(kernel.params):
        if position < inputs and buffer.name in written:
            yield f"{kernel.name} writes to its input {buffer.name}"
        elif position >= inputs and buffer.name not in written:
            yield f"{kernel.name} never writes its output {buffer.name}"


def check_slots(function: Function) -> Iterator[str]:
    """For a function that is otherwise valid."""
    calls = [
        (n, b.name, b.value)
        for n, b in enumerate(function.body)
        if isinstance(b.value, CallTIR) and b.value.slots
    ]
    last_use = last_uses(function, sharing(function)) if calls else {}
    capacities: dict[int, Index] = {}
    tenants: dict[int, Output] = {}
    for position, name, call in calls:
        for index, (slot, type_) in enumerate(zip(call.slots, tensors_in(call.out), strict=True)):
            if not Ranges().proves(
                capacities.setdefault(slot, byte_count(type_)) - byte_count(type_)
            ):
                yield f"{name} may not fit in slot {slot}"
            if slot in tenants and (
                last_use[tenants[slot]] >= position + call.in_place or tenants[slot][0] == name
            ):
                yield f"{name} takes slot {slot} while {tenants[slot][0]} is still needed"
            tenants[slot] = name, index
