"""The types of graph values, and constant tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fuzzir_compiler.ir import symbolic
from fuzzir_compiler.ir.dtypes import dtype_name
from fuzzir_compiler.ir.node import frozen
from fuzzir_compiler.ir.ranges import same_size
from fuzzir_compiler.ir.symbolic import Index, Shape, Sym

Array: TypeAlias = NDArray[Any]

MAX_RANK = 8


@frozen
class TensorType:
    shape: Shape
    dtype: str

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@frozen
class TupleType:
    fields: tuple[Type, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.fields))})"


Type: TypeAlias = TensorType | TupleType


@frozen
class TensorData:
    """A tensor as a value: two are equal when their bits are."""

    shape: tuple[int, ...]
    dtype: str
    data: bytes

    @classmethod
    def of(cls, array: Array) -> TensorData:
        dtype = dtype_name(array.dtype)
        return cls(array.shape, dtype, np.asarray(array, dtype).tobytes())

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    def array(self) -> Array:
        """A read-only view of the elements."""
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


def tensors_in(*types: Type) -> list[TensorType]:
    """The leaves, depth first."""
    found = []
    for type_ in types:
        if isinstance(type_, TensorType):
            found.append(type_)
        else:
            found += tensors_in(*type_.fields)
    return found


def map_tensors(type_: Type, change: Callable[[TensorType], TensorType]) -> Type:
    if isinstance(type_, TensorType):
        return change(type_)
    return TupleType(tuple(map_tensors(field, change) for field in type_.fields))


def substitute_type(type_: Type, sizes: Mapping[str, Index]) -> Type:
    if not sizes:
        return type_
    if isinstance(type_, TensorType):
        return TensorType(symbolic.substitute_all(type_.shape, sizes), type_.dtype)
    return TupleType(tuple(substitute_type(field, sizes) for field in type_.fields))


def _symbolic_sizes(types: Sequence[Type]) -> list[Sym]:
    found: list[Sym] = []
    for type_ in types:
        if isinstance(type_, TupleType):
            found += _symbolic_sizes(type_.fields)
            continue
        for size in type_.shape:
            if not isinstance(size, int):
                found.append(size)
    return found


def size_variables(*types: Type) -> frozenset[str]:
    return symbolic.variables(*_symbolic_sizes(types))


def bound_variables(*types: Type) -> frozenset[str]:
    """The variables that are a whole axis, and so can be read off an argument's shape."""
    return frozenset([size.name for size in _symbolic_sizes(types) if size.name is not None])


def bind_sizes(declared: Sequence[Type], given: Sequence[Type]) -> dict[str, Index]:
    """Read each variable off the first axis that it is. The rest is for the caller to check."""
    sizes: dict[str, Index] = {}
    if not _symbolic_sizes(declared):
        return sizes
    for formal, actual in zip(tensors_in(*declared), tensors_in(*given), strict=False):
        for size, value in zip(formal.shape, actual.shape, strict=False):
            if not isinstance(size, int) and size.name is not None:
                sizes.setdefault(size.name, value)
    return sizes


def same_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(same_size, a, b))


def same_type(a: Type, b: Type) -> bool:
    if a == b:
        return True
    if isinstance(a, TensorType):
        return isinstance(b, TensorType) and a.dtype == b.dtype and same_shape(a.shape, b.shape)
    return (
        isinstance(b, TupleType)
        and len(a.fields) == len(b.fields)
        and all(map(same_type, a.fields, b.fields))
    )
