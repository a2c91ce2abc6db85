"""Writes values as JSON for another machine, and reads them back against a type annotation.

None, numbers and strings are themselves. Any other value is a list of its class's name and its
parts, such as `["tuple", 1, 2]`. The name only chooses among the classes that the annotation
allows at that place, so the sender can have no other class made and no code run.
"""

import base64
import dataclasses
import enum
import functools
import json
import types
import typing
from collections import abc
from typing import Any

import numpy as np

from fuzzir_compiler.ir.symbolic import Sym

# By annotation, the classes of JSON value that may stand for it.
_SCALARS: dict[Any, tuple[type, ...]] = {
    types.NoneType: (types.NoneType,),
    bool: (bool,),
    int: (int, bool),
    float: (float, int, bool),
    str: (str,),
}
_COLLECTIONS = tuple, list, frozenset, set
# What `object` and `Any` may hold: whatever can be written to a JSON file.
_PLAIN = bool | int | float | str | list[Any] | tuple[Any, ...] | dict[str, Any] | None


def dumps(value: object) -> bytes:
    """One line of ASCII."""
    return json.dumps(_encoded(value), separators=(",", ":")).encode()


def loads(line: bytes, annotation: Any) -> Any:
    """Raises `ValueError` unless the line holds a value of that type."""
    try:
        return _decoded(json.loads(line), annotation)
    except (LookupError, RecursionError, TypeError) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from None


def _encoded(value: Any) -> Any:
    kind: Any = type(value)
    if kind in _SCALARS:
        return value
    if kind in _COLLECTIONS:
        return [kind.__name__, *map(_encoded, value)]
    if isinstance(value, enum.Enum):
        return [kind.__name__, value.name]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, bytes):
        return ["bytes", base64.b64encode(value).decode()]
    if isinstance(value, abc.Mapping):
        return ["dict", *map(_encoded, value.items())]
    return [kind.__name__, *[_encoded(getattr(value, name)) for name in _fields(kind)]]


def _decoded(data: Any, annotation: Any) -> Any:
    tag = data[0] if type(data) is list else type(data)
    if (chosen := _choices(annotation).get(tag)) is None:
        found = repr(tag)[:40] if type(data) is list else tag.__name__
        raise ValueError(f"{found} is no {getattr(annotation, '__name__', annotation)}")
    kind, arguments = chosen
    if kind is typing.Literal and data not in arguments:
        raise ValueError(f"{repr(data)[:40]} is not one of {arguments}")
    return _built(kind, arguments, data[1:]) if type(data) is list else data


def _built(kind: Any, arguments: tuple[Any, ...], parts: list[Any]) -> Any:
    if kind is tuple and ... not in arguments:
        return tuple([_decoded(*pair) for pair in zip(parts, arguments, strict=True)])
    if kind in _COLLECTIONS:
        return kind([_decoded(part, arguments[0]) for part in parts])
    if kind is dict:
        pair = types.GenericAlias(tuple, arguments)
        return dict([_decoded(part, pair) for part in parts])
    if kind is bytes:
        return base64.b64decode(parts[0], validate=True)
    if issubclass(kind, enum.Enum):
        return kind[parts[0]]
    if len(parts) != len(fields := _fields(kind)):
        raise ValueError(f"a {kind.__name__} has {len(fields)} fields, and not {len(parts)}")
    named = zip(fields.items(), parts, strict=True)
    return kind(**{name: _decoded(part, annotation) for (name, annotation), part in named})


@functools.cache
def _choices(annotation: Any) -> dict[str | type, tuple[Any, tuple[Any, ...]]]:
    """By name, or by the class of a JSON scalar: each class allowed, with its type arguments."""
    kind, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind in (object, Any):
        return _choices(_PLAIN)
    if kind in (types.UnionType, typing.Union):
        return {tag: chosen for each in arguments for tag, chosen in _choices(each).items()}
    if kind is typing.Literal:
        return dict.fromkeys(map(type, arguments), (kind, arguments))
    if kind in _SCALARS:
        return dict.fromkeys(_SCALARS[kind], (kind, ()))
    if kind is abc.Sequence:
        return {"list": (list, arguments), "tuple": (tuple, (*arguments, ...))}
    kind = dict if kind is abc.Mapping else kind
    return {kind.__name__: (kind, arguments)}


@functools.cache
def _fields(kind: Any) -> dict[str, Any]:
    """The annotation of each argument that makes a dataclass, a named tuple or a `Sym`."""
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind) if field.init]
    else:
        names = ["terms"] if kind is Sym else kind._fields
    annotations = typing.get_type_hints(kind)
    return {name: annotations[name] for name in names}
