"""The two ways in: a module or a program in memory, and a `.pt2` file. torch is loaded on use."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fuzzir.case import Case
from fuzzir.errors import UsageError
from fuzzir.importers.extras import require_extra
from fuzzir.importers.model import Model, case_of
from fuzzir.importers.torch.archive import check_archive
from fuzzir.importers.torch.failures import one_line


def from_torch(
    module: Any,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
) -> Case:
    """A case from a `torch.nn.Module` or an `ExportedProgram`. Raises `UsageError`.

    The arguments are those of `torch.export.export`, and their values are the case's inputs.
    An exported program that is given none keeps those that it was exported with.
    """
    require_extra("torch", "from_torch")
    import torch

    from fuzzir.importers.torch.program import model_of
    from fuzzir.importers.torch.signature import given_arrays

    name = type(module).__name__
    args, kwargs = tuple(args) if isinstance(args, tuple | list) else (args,), dict(kwargs or {})
    if isinstance(module, torch.nn.Module):
        with one_line(f"{name}: torch.export failed"):
            program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
    elif not isinstance(program := module, torch.export.ExportedProgram):
        raise UsageError(f"from_torch takes a torch.nn.Module or an ExportedProgram, not {name}")
    elif dynamic_shapes is not None:
        raise UsageError(f"{name}: its sizes were settled at export, so leave out dynamic_shapes")
    elif not args and not kwargs:
        args, kwargs = program.example_inputs or ((), {})
    return case_of(model_of(program, name), given_arrays(program, name, args, kwargs))


def read_pt2(path: Path) -> Model:
    """The file must be trusted: torch unpickles parts of it, and evaluates others as Python."""
    check_archive(path)
    require_extra("torch", f"{path}: reading it")
    with one_line(f"{path}: torch cannot load it"), path.open("rb") as file:
        # `torch.export.load` calls this, but hides why it failed.
        from torch.export.pt2_archive._package import load_pt2

        program = load_pt2(file).exported_programs["model"]
    from fuzzir.importers.torch.program import model_of

    return model_of(program, str(path))
