"""The two ways in: a module or a program in memory, and a `.pt2` file. torch is loaded on use."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fuzzir.case import Case
from fuzzir.errors import UnsupportedError, UsageError
from fuzzir.importers.extras import require_extra
from fuzzir.importers.model import Model, case_of
from fuzzir.importers.torch.archive import read_archive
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
    """Nothing in the file is unpickled or run: torch's own loader, which does both, is not used."""
    archive = read_archive(path)
    require_extra("torch", f"{path}: reading it")
    with one_line(f"{path}: not as torch.export.save writes it"):
        from fuzzir.importers.torch.saved import rebuilt

        try:
            program, guards = rebuilt(archive)
        except UnsupportedError as error:
            raise UsageError(f"{path}: {error}") from None
    from fuzzir.importers.torch.program import model_of

    return model_of(program, str(path), guards)
