"""Reads a model file of any kind that there is an importer for."""

from pathlib import Path

from fuzzir.case import Case
from fuzzir.errors import UsageError
from fuzzir.importers.extras import require_extra
from fuzzir.importers.model import Model, case_of
from fuzzir.importers.values import read_inputs


def import_model(path: Path, inputs: Path | None = None) -> Case:
    """Raises `UsageError` for a bad file, and for operators that the IR lacks."""
    given = {} if inputs is None else read_inputs(inputs)
    return case_of(_read_model(path), given)


def _read_model(path: Path) -> Model:
    if not path.is_file():
        raise UsageError(f"{path}: {'not a regular' if path.exists() else 'no such'} file")
    match path.suffix.lower():
        case ".onnx":
            require_extra("onnx", f"{path}: reading it")
            from fuzzir.importers.onnx.load import read_onnx

            return read_onnx(path)
        case ".pt2":
            from fuzzir.importers.torch.load import read_pt2

            return read_pt2(path)
    raise UsageError(f"{path}: a model must be a .onnx file, or a .pt2 file from torch.export.save")
