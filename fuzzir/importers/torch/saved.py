"""Rebuilds an exported program from the data in a `.pt2` file.

torch's deserialiser gets a vetted graph, tensors made from raw bytes, and a flat signature made
here. The file's own signature can name modules to import, and its guards are Python source.
"""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._export.serde import schema, serialize
from torch.utils import _pytree as pytree

from fuzzir.errors import UnsupportedError
from fuzzir.importers.builder import identifier
from fuzzir.importers.torch.archive import Archive
from fuzzir.importers.torch.expressions import SYMBOL
from fuzzir.importers.torch.guards import Guards, InputPath
from fuzzir.importers.torch.saved_graph import checked_name, vetted

_TENSOR_NAMES = ("parameter_name", "buffer_name", "tensor_constant_name")


def rebuilt(archive: Archive) -> tuple[Any, Guards]:
    """An `ExportedProgram`, and its guards. Raises `UnsupportedError` for what is not data."""
    saved, module = archive.program, archive.program["graph_module"]
    names = _attribute_names([*archive.weights, *archive.constants])
    signature = {
        side: [_spec(each, names) for each in module["signature"][side]]
        for side in ("input_specs", "output_specs")
    }
    paths = _input_paths(module)
    graph = vetted(module["graph"])
    program = {
        **vetted({key: saved[key] for key in ("schema_version", "opset_version", "verifiers")}),
        "range_constraints": _ranges(saved["range_constraints"]),
        "graph_module": {
            "graph": graph,
            "signature": signature,
            "module_call_graph": [{"fqn": "", "signature": _flat_call(signature, paths)}],
        },
    }
    weights, constants = (
        {names[name]: _tensor(name, entry) for name, entry in tensors.items()}
        for tensors in (archive.weights, archive.constants)
    )
    parsed = serialize._dict_to_dataclass(schema.ExportedProgram, program)
    result = serialize.ExportedProgramDeserializer().deserialize(parsed, weights, constants)
    return result, Guards(saved.get("guards_code", ()), paths)


def _attribute_names(names: list[str]) -> dict[str, str]:
    """A plain name for each tensor. torch would walk a dotted one, and paste it into source.

    The last underscore keeps it apart from a module's own attributes. The case does not show it.
    """
    plain: dict[str, str] = {}
    for number, name in enumerate(names):
        own = f"{identifier(name).rstrip('_')}_"
        plain[f"{own}{number}__" if own in plain else own] = name
    return {name: own for own, name in plain.items()}


def _spec(spec: Mapping[str, Any], names: Mapping[str, str]) -> Any:
    """An input or an output, which may name a weight."""
    ((kind, fields),) = spec.items()
    renamed = {key: names[name] for key, name in fields.items() if key in _TENSOR_NAMES}
    rest = vetted({key: each for key, each in fields.items() if key not in _TENSOR_NAMES})
    return {checked_name(kind): rest | renamed}


def _ranges(ranges: Mapping[str, Any]) -> dict[str, Any]:
    """torch only looks these keys up, but reads a number from that of an unbacked symbol."""
    return {
        key: vetted(each)
        for key, each in ranges.items()
        if SYMBOL.fullmatch(key) or not key.startswith(("u", "zuf"))
    }


def _tensor(name: str, entry: Mapping[str, Any]) -> Any:
    meta, storage = entry["tensor_meta"], entry["storage"]
    dtype = serialize.deserialize_scalar_type(meta["dtype"])
    sizes, strides = ([each["as_int"] for each in meta[key]] for key in ("sizes", "strides"))
    if 0 in sizes:
        tensor = torch.empty(sizes, dtype=dtype)
    elif storage:
        flat = torch.frombuffer(storage, dtype=dtype)
        tensor = flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"])
    else:
        raise UnsupportedError(f"{name[:80]!r} was saved without its values")
    return torch.nn.Parameter(tensor, bool(meta["requires_grad"])) if entry["is_param"] else tensor


def _input_paths(module: Mapping[str, Any]) -> list[InputPath]:
    """Each starts with the name of one of the module's arguments."""
    call = module["module_call_graph"][0]["signature"]
    args, kwargs = json.loads(call["in_spec"])[1]["children_spec"]
    names = call.get("forward_arg_names") or range(len(args["children_spec"]))
    arguments = [
        *zip(names, args["children_spec"], strict=False),
        *zip(json.loads(kwargs["context"]), kwargs["children_spec"], strict=True),
    ]
    fields = module.get("treespec_namedtuple_fields", {})
    return [(name, *path) for name, tree in arguments for path in _leaves(tree, fields)]


def _leaves(tree: Mapping[str, Any], fields: Mapping[str, Any]) -> Iterator[InputPath]:
    if tree["type"] is None:
        yield ()
        return
    for key, child in zip(_keys(tree, fields), tree["children_spec"], strict=True):
        # An enum is written as an object, and no guard can name it.
        step = key if isinstance(key, str | int) else repr(key)
        yield from ((step, *path) for path in _leaves(child, fields))


def _keys(tree: Mapping[str, Any], fields: Mapping[str, Any]) -> Sequence[Any]:
    """What a container calls its children. `fields` has those of each named tuple."""
    count, context = len(tree["children_spec"]), tree["context"]
    if tree["type"] == "collections.namedtuple" and context in fields:
        return list(fields[context]["field_names"])
    # A container of the user's own may describe itself in any way.
    with contextlib.suppress(TypeError, ValueError):
        match json.loads(context):
            case [list() as names, list()] if len(names) == count:  # A dataclass.
                return names
            case list() as names if len(names) == count:
                return names
    return range(count)


def _flat_call(signature: Mapping[str, Any], paths: list[InputPath]) -> dict[str, Any]:
    """Every input is an argument of its own. One that was nested goes by its node's name."""
    kinds = ("user_input", "constant_input")
    inputs = [each[kind] for each in signature["input_specs"] for kind in kinds if kind in each]
    nodes = [_node_name(each) or f"arg{number}" for number, each in enumerate(inputs)]
    names = [
        first if not rest and isinstance(first, str) and first.isidentifier() else node
        for (first, *rest), node in zip(paths, nodes, strict=True)
    ]
    outputs = [0 for each in signature["output_specs"] if "user_output" in each]
    return {
        "inputs": [],
        "outputs": [],
        "in_spec": pytree.treespec_dumps(pytree.tree_structure((tuple(names), {}))),
        "out_spec": pytree.treespec_dumps(pytree.tree_structure(tuple(outputs))),
        "forward_arg_names": names if len(set(names)) == len(names) else nodes,
    }


def _node_name(spec: Mapping[str, Any]) -> str:
    match spec:
        case {"name": str() as name} | {"arg": {"as_tensor": {"name": str() as name}}}:
            return name
    return ""
