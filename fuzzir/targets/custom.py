"""A user's own compiler: the public protocol, and the adapter that drives it."""

import hashlib
import importlib
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from fuzzir.case import Case
from fuzzir.errors import UsageError
from fuzzir.export.literals import emit_array
from fuzzir.export.program import Program, Tensor, flatten, sizes_in
from fuzzir.run import thread_pools
from fuzzir.targets.scripted import Scripted
from fuzzir_compiler import ir
from fuzzir_oracles.contract import STRICT, Contract

_HOME = re.compile(r"([^\W\d]\w*(?:\.[^\W\d]\w*)*):([^\W\d]\w*)")

_SCRIPT = """\
import sys

sys.path.insert(1, "")  # The current folder, after that of this script.
from fuzzir import Program, Step, Tensor
from {module} import {name} as Compiler


def build(stage=print):
    compiled = {{}}
{programs}

    def run(*inputs):
        stage("run")
        return compiled[tuple(x.shape for x in inputs)](*inputs)

    return run
"""


@runtime_checkable
class Target(Protocol):
    """A class that is made with no arguments. docs/targets.md lists its optional members."""

    def compile(self, program: Program) -> Callable[..., Sequence[ir.Array]]:
        """A function from an array for each input to an array for each output.

        Raise `UnsupportedError` to decline the program. Any other exception is a finding.
        """


class Custom(Scripted):
    features = frozenset({"empty_axes"})

    def __init__(self, name: str, module: str, class_name: str, target: Target) -> None:
        super().__init__()
        self.name, self._module, self._class_name, self._target = name, module, class_name, target
        self.contract = getattr(target, "contract", STRICT)
        self.is_probed = not hasattr(target, "supports")

    @property
    def version(self) -> str:
        """With a digest of its source, so that an edit is probed anew."""
        source = Path(getattr(sys.modules[type(self._target).__module__], "__file__", None) or "")
        digest = hashlib.sha256(source.read_bytes() if source.is_file() else b"").hexdigest()[:8]
        return f"{self.name} {getattr(self._target, 'version', 'unversioned')} (source {digest})"

    def supports(self, operator: str, dtype: str) -> bool:
        return self.is_probed or bool(self._target.supports(operator, dtype))  # type: ignore[attr-defined]

    def script(self, case: Case) -> str:
        """A program for each set of input shapes, so that the compiler meets only fixed sizes."""
        lines = []
        for shapes in dict.fromkeys(tuple(x.shape for x in tensors) for tensors in case.inputs):
            lines += _program_lines(flatten(case.module, sizes_in(case.module.main, shapes)))
            lines += ['stage("compile")', f"compiled[{shapes}] = Compiler().compile(program)"]
        programs = "\n".join(f"    {line}" for line in lines)
        return _SCRIPT.format(module=self._module, name=self._class_name, programs=programs)


def load_custom(name: str, home: str) -> Custom:
    """`home` is module:Class. As with `python -m`, the module may be in the current folder."""
    if not (match := _HOME.fullmatch(home)):
        raise UsageError(f"{home!r} is not module:Class, such as my_package.fuzzing:MyTarget")
    module, class_name = match.groups()
    if "" not in sys.path:
        sys.path.insert(0, "")
    try:
        target = getattr(importlib.import_module(module), class_name)()
        if not isinstance(target, Target):
            raise TypeError("it has no method compile(program)")
        if not isinstance(getattr(target, "contract", STRICT), Contract):
            raise TypeError("its contract is not a fuzzir_oracles.Contract")
        adapter = Custom(name, module, class_name, target)
        if not adapter.capabilities.calls:
            raise ValueError("its supports(operator, dtype) is never true")
    except (Exception, SystemExit) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"cannot load {home}: {type(error).__name__}: {cause}") from None
    # Its import may have used threads, and a campaign forks its drivers next.
    thread_pools.before_fork()
    return adapter


def _program_lines(program: Program) -> list[str]:
    def emit(value: object) -> str:
        if isinstance(value, tuple):
            return f"({', '.join(map(emit, value))}{',' * (len(value) == 1)})"
        return value.name if isinstance(value, Tensor) else repr(value)

    made = (result for step in program.steps for result in step.results)
    tensors = *program.inputs, *program.constants, *made
    lines = [f'{x.name} = Tensor("{x.name}", {x.shape}, "{x.dtype}")' for x in tensors]
    constants = (f"{x.name}: {emit_array(array)}" for x, array in program.constants.items())
    lines += [f"constants = {{{', '.join(constants)}}}", "steps = ("]
    for step in program.steps:
        attributes = ", ".join(f'"{key}": {emit(value)}' for key, value in step.attributes.items())
        call = f'"{step.operator}", {emit(step.operands)}, {{{attributes}}}, {emit(step.results)}'
        lines.append(f'    Step({call}, "{step.dtype}"),')
    ends = emit(program.inputs), emit(program.outputs)
    return [*lines, ")", f"program = Program({ends[0]}, constants, steps, {ends[1]})"]
