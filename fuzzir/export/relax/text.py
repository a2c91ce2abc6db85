"""Sizes, types and names as a Relax script spells them."""

import math
import re
from collections.abc import Iterable

from fuzzir.errors import UnsupportedError
from fuzzir_compiler import ir


def numbered(prefix: str, names: Iterable[str]) -> dict[str, str]:
    return {name: f"{prefix}{number}" for number, name in enumerate(dict.fromkeys(names))}


def spell_index(index: ir.Index) -> str:
    """Its variables must have been renamed already."""
    return re.sub(r"\b(min|max)\(", r"T.\1(", str(index))


def spell_shape(shape: Iterable[ir.Index]) -> str:
    return f"[{', '.join(map(spell_index, shape))}]"


def spell_number(value: float, dtype: str) -> str:
    return f"T.{dtype}({value})" if math.isfinite(value) else f'T.{dtype}("{value}")'


def spell_dtype(dtype: str) -> str:
    if dtype not in ir.DTYPES:
        raise UnsupportedError("a dtype is missing")
    return f'"{dtype}"'


def spell_type(type_: ir.Type) -> str:
    if isinstance(type_, ir.TupleType):
        return f"relax.TupleType([{', '.join(map(spell_type, type_.fields))}])"
    return f"relax.TensorType({spell_shape(type_.shape)}, {spell_dtype(type_.dtype)})"


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]
