"""What a node's operator means: its schema, or a function that stands for it."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import onnx

from fuzzir.errors import UnsupportedError
from fuzzir.importers.onnx.tensors import quoted

OLDEST_OPSET = 13
NEWEST_OPSET: int = onnx.defs.onnx_opset_version()
_STANDARD = ("", "ai.onnx")

# A model's own functions, by domain, name and overload.
Functions: TypeAlias = Mapping[tuple[str, str, str], onnx.FunctionProto]


def functions_of(model: onnx.ModelProto) -> Functions:
    return {(each.domain, each.name, each.overload): each for each in model.functions}


def callee_of(node: onnx.NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def operator_name(node: onnx.NodeProto) -> str:
    name = node.op_type if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"
    return name if name.replace(".", "_").isidentifier() and len(name) < 80 else quoted(name)


def label(node: onnx.NodeProto) -> str:
    return quoted(node.name or next(filter(None, node.output), ""))


def opset_of(imports: Iterable[onnx.OperatorSetIdProto], default: int = 0) -> int:
    opset = next((int(each.version) for each in imports if each.domain in _STANDARD), default)
    if not 0 <= opset <= NEWEST_OPSET:
        raise UnsupportedError(f"opset {opset} is not among {OLDEST_OPSET} to {NEWEST_OPSET}")
    return opset


def schema_of(node: onnx.NodeProto, opset: int) -> onnx.defs.OpSchema | None:
    return _schema(node.op_type, opset) if node.domain in _STANDARD else None


@functools.lru_cache(maxsize=1024)
def _schema(name: str, opset: int) -> onnx.defs.OpSchema | None:
    return onnx.defs.get_schema(name, opset) if onnx.defs.has(name, opset) else None


def body_of(
    schema: onnx.defs.OpSchema, opset: int, node: onnx.NodeProto, types: Sequence[onnx.TypeProto]
) -> onnx.FunctionProto | None:
    """The standard's own definition in other operators, if it has one for these operands."""
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    if not versions:
        return None
    version = max((each for each in versions if each <= opset), default=min(versions))
    try:
        if schema.function_opset_versions:
            data = schema.get_function_with_opset_version(version)
        else:
            data = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), [each.SerializeToString() for each in types]
            )
    except Exception:  # onnx's C++ has several errors for a node that it cannot expand.
        return None
    body = onnx.FunctionProto.FromString(data)
    return body if body.node else None
