"""Calls the mini compiler as a careless program may. Each mistake must draw its own error."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from fuzzir_compiler import ScheduleStep, errors, ir, pipeline
from fuzzir_compiler.backend.memory import Memory
from fuzzir_compiler.backend.runtime import Executable
from fuzzir_compiler.context import Options
from fuzzir_oracles.outcome import Failure, Kind, arrays_in
from fuzzir_oracles.reference.sizes import shape_value

# What is wrong, and the call.
_Mistake = tuple[str, Callable[[], object]]
_JUNK = "?", -1, 1.5, None


def check_misuse(
    module: ir.Module, executable: Executable, arrays: Sequence[ir.Array], stage: str
) -> Failure | None:
    """For a module that has compiled, and that runs on those arrays."""
    for error, mistakes in (
        (errors.SettingsError, _wrong_settings(module)),
        (errors.SettingsError, _passes_after_planning(executable.module)),
        (errors.ArgumentError, _wrong_arguments(executable, arrays)),
        (errors.MissingLoweringError, _unlowered(module)),
        (ValueError, _missing_sizes(module)),
    ):
        for mistake, call in mistakes:
            try:
                call()
            except error:
                continue
            return Failure(Kind.INVALID_ACCEPTED, f"{mistake} is accepted", stage)
    return None


def check_interface(module: ir.Module, lowered: ir.Module) -> Failure | None:
    """Only `main` is run, but a program may call any public function."""
    for old in (each for each in module.functions if not each.private):
        new = lowered.function.get(old.name)
        if not new or _interface(new) != _interface(old):
            return Failure(Kind.WRONG_TYPE, f"the public function {old.name} is gone or changed")
    return None


def _interface(function: ir.Function) -> object:
    """A pass may spell a size of the result in another way."""
    assert function.result_type
    result = ir.map_tensors(function.result_type, lambda t: ir.TensorType((1,) * t.rank, t.dtype))
    return function.private, function.param_types, function.size_params, result


def check_layout(
    executable: Executable, arrays: Sequence[ir.Array], memory: Memory
) -> Failure | None:
    """The same values must give the same result, however they lie in memory."""

    def bits(rearranged: Callable[[ir.Array], ir.Array]) -> list[bytes]:
        result = executable(*map(rearranged, arrays), memory=memory)
        return [x.tobytes() for x in arrays_in(result)]

    if bits(np.array) == bits(_strided) == bits(_swapped):
        return None
    return Failure(Kind.WRONG_VALUE, "strided or byte-swapped inputs give another result")


def _strided(array: ir.Array) -> ir.Array:
    return np.stack([array, np.zeros_like(array)], -1)[..., 0]


def _swapped(array: ir.Array) -> ir.Array:
    """NumPy cannot do this for bfloat16."""
    return array.astype(array.dtype.newbyteorder()) if array.dtype.kind in "if" else array


def _wrong_settings(module: ir.Module) -> Iterator[_Mistake]:
    for name in (*(field.name for field in dataclasses.fields(Options)), "?"):
        for junk in _JUNK:
            yield f"the option {name}={junk!r}", partial(Options.from_mapping, {name: junk})
    yield "a group of nothing", partial(Options, max_group_size=0)
    check, usual = partial(pipeline.check_passes, module), pipeline.DEFAULT_PASSES
    yield "an unknown pass", partial(check, (usual[0], "?", *usual[1:]))
    yield "an unknown primitive", partial(check, usual, [ScheduleStep("?")])
    yield f"a pass after {pipeline.PLAN_MEMORY}", partial(check, (*usual, pipeline.LEGALIZE))
    if set(module.operators()) - {"call_tir"}:
        yield "a pipeline that lowers nothing", partial(check, usual[:1])
    if module.has_gradients():
        yield f"a pass before {pipeline.GRADIENT}", partial(check, (pipeline.LEGALIZE, *usual))


def _passes_after_planning(lowered: ir.Module) -> Iterator[_Mistake]:
    values = (binding.value for function in lowered.functions for binding in function.body)
    if any(isinstance(value, ir.CallTIR) and value.slots for value in values):
        again = partial(pipeline.check_passes, lowered, pipeline.DEFAULT_PASSES[:1])
        yield "a pass on a planned module", again


def _unlowered(module: ir.Module) -> Iterator[_Mistake]:
    if set(module.operators()) - {"call_tir"} or module.has_gradients():
        yield "native code for what is not lowered", partial(Executable, module, Options())


def _missing_sizes(module: ir.Module) -> Iterator[_Mistake]:
    for name in ir.size_variables(*module.main.param_types):
        yield "a size without its value", partial(ir.var(name).evaluate, {})


def _wrong_arguments(executable: Executable, arrays: Sequence[ir.Array]) -> Iterator[_Mistake]:
    for function in executable.module.functions:
        tensors = ir.tensors_in(*function.param_types)
        if function.private and not ir.size_variables(*tensors):
            given = [np.zeros(shape_value(each.shape, {}), each.dtype) for each in tensors]
            yield "a private function", partial(executable, *given, function=function.name)
    yield "a missing function", partial(executable, *arrays, function="?")
    yield "a further argument", partial(executable, *arrays, np.zeros(1))
    yield "a further size", partial(executable, *arrays, sizes=[1])
    for first in arrays[:1]:
        other_dtype = np.zeros(first.shape, "int8" if first.dtype == "bool" else "bool")
        wrongs = {"list": first.tolist(), "tuple": (first,), "dtype": other_dtype}
        for what, wrong in {**wrongs, "rank": first[None]}.items():
            yield f"a wrong {what} for a tensor", partial(executable, wrong, *arrays[1:])
