"""The compilers under test. Each is imported only when it is asked for."""

import importlib
import importlib.metadata
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from fuzzir.errors import UsageError, install_hint

if TYPE_CHECKING:
    from fuzzir.case import Case
    from fuzzir.targets.target import Adapter

ENTRY_POINTS = "fuzzir.targets"
_HOME = re.compile(r"[^\W\d]\w*(?:\.[^\W\d]\w*)*:[^\W\d]\w*")


class BuiltIn(NamedTuple):
    description: str
    # The adapter's module under this package, and its class.
    home: str
    packages: tuple[str, ...] = ()


TARGETS = {
    "mini": BuiltIn("the mini compiler that comes with fuzzir", "mini.adapter:MiniTarget"),
    "tvm": BuiltIn("Apache TVM, through Relax", "tvm.adapter:Tvm", ("apache-tvm",)),
    "onnxruntime": BuiltIn(
        "ONNX Runtime on the CPU", "onnxruntime.adapter:OnnxRuntime", ("onnxruntime", "onnx")
    ),
    "inductor": BuiltIn("torch.compile on the CPU", "inductor.adapter:Inductor", ("torch",)),
    "iree": BuiltIn(
        "IREE on the CPU, through torch-mlir",
        "iree.adapter:Iree",
        ("iree-base-compiler", "iree-base-runtime", "torch-mlir", "torch"),
    ),
    "openvino": BuiltIn(
        "OpenVINO on the CPU, from ONNX and torch",
        "openvino.adapter:OpenVino",
        ("openvino", "onnx"),
    ),
    "xla": BuiltIn("XLA on the CPU, through JAX", "xla.adapter:Xla", ("jax", "jaxlib")),
}

# By distribution, the module that it provides.
MODULES = {
    "apache-tvm": "tvm",
    "onnxruntime": "onnxruntime",
    "onnx": "onnx",
    "openvino": "openvino",
    "torch": "torch",
    "iree-base-compiler": "iree.compiler",
    "iree-base-runtime": "iree.runtime",
    "torch-mlir": "torch_mlir",
    "jax": "jax",
    "jaxlib": "jaxlib",
}


def is_installed(package: str) -> bool:
    try:
        importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return False
    return True


def why_needs(package: str, needed_by: str) -> str:
    """Empty if it is installed. Otherwise it says how to get the extra of the same name."""
    return "" if is_installed(package) else f"{needed_by} needs {package}: {install_hint(package)}"


def install_command(name: str) -> str:
    """Empty if the built-in target has all that it needs."""
    return "" if all(map(is_installed, TARGETS[name].packages)) else install_hint(name)


def plug_ins() -> dict[str, str]:
    """The targets that installed packages offer, each as module:Class."""
    points = importlib.metadata.entry_points(group=ENTRY_POINTS)
    return {point.name: point.value for point in points if point.name not in TARGETS}


def check_named_by_case(name: str) -> None:
    """A case file may choose among the installed targets, and never a module to import."""
    if ":" in name:
        raise UsageError(f"a case cannot load code: if you trust it, pass --target {name}")


def is_own(name: str) -> bool:
    """Whether it names the user's own class or pass, as module:name."""
    return bool(_HOME.fullmatch(name))


def own_passes_of(case: "Case") -> list[str]:
    """The user's passes that it runs, or that its earlier cases do."""
    names = (name for each in (*case.before, case) for name in each.passes or ())
    return list(dict.fromkeys(filter(is_own, names)))


def flags_to_load(case: "Case") -> list[str]:
    """What a command line needs, for it to run the user's own code that the case names."""
    flags = ["--target", case.target] if is_own(case.target) else []
    return flags + [word for name in own_passes_of(case) for word in ("--pass", name)]


def load_target(
    name: str, faults: Sequence[str] = (), python: str | None = None, passes: Sequence[str] = ()
) -> "Adapter":
    """`python` is another interpreter, or its venv's folder, that has the compiler.

    Cases may then run those of `passes` that are the user's own, and no others.
    """
    from fuzzir.run.interpreter import FreshInterpreter, OtherInterpreter

    adapter = _adapter(name, faults, needs_compiler=python is None)
    if adapter.takes_own_passes:
        adapter.own_passes = tuple(filter(is_own, passes))
    if python is not None:
        adapter.move_to(OtherInterpreter(python))
    elif _cannot_be_forked(name):
        adapter.move_to(FreshInterpreter())
    return adapter


def _cannot_be_forked(name: str) -> bool:
    """Whether this process has started threads that it needs. A user's target may need any."""
    from fuzzir.run.thread_pools import has_started_jax, has_started_openvino

    tests = {"xla": has_started_jax, "openvino": has_started_openvino}
    return any(test() for each, test in tests.items() if name == each or name not in TARGETS)


def _adapter(name: str, faults: Sequence[str], *, needs_compiler: bool) -> "Adapter":
    from fuzzir_compiler.ir.text.source import unknown

    if name not in TARGETS and ":" not in name and name not in plug_ins():
        raise UsageError(unknown("target", name, [*TARGETS, *plug_ins()]))
    if faults and name != "mini":
        raise UsageError(f"seeded faults are for the mini compiler, not for {name}")
    if name not in TARGETS:
        from fuzzir.targets.custom import load_custom

        return load_custom(name, plug_ins().get(name, name))
    if needs_compiler and (command := install_command(name)):
        raise UsageError(f"the target {name} is not installed: {command}")
    module, _, class_name = TARGETS[name].home.partition(":")
    make = getattr(importlib.import_module(f"{__name__}.{module}"), class_name)
    adapter: Adapter = make(faults) if faults else make()
    return adapter
