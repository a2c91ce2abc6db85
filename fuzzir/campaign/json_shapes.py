"""Reads JSON that may be damaged, and says where it departs from the shape that it should have.

A shape is a type, a tuple of types, a pattern for a string, a `Row`, a list that holds the shape
of every item, or a dict of shapes in which the key `str` stands for every key.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from fuzzir.errors import UsageError

NUMBER = int, float
# Python's objects take up to thirty times the room of their text.
LARGEST = 2**23


class Row:
    """A list with one item for each of these shapes."""

    def __init__(self, *shapes: Any) -> None:
        self.shapes = shapes


def parse_json(text: str, place: str) -> Any:
    try:
        return json.loads(text, parse_constant=str)
    except json.JSONDecodeError as error:
        raise UsageError(f"{place}:{error.lineno}:{error.colno}: {error.msg}") from None
    except (RecursionError, ValueError):
        raise UsageError(f"{place}: it is nested too deeply, or a number is too long") from None


def check_shape(value: Any, shape: Any, place: str) -> None:
    if isinstance(shape, list) and isinstance(value, list):
        for number, item in enumerate(value):
            check_shape(item, shape[0], f"{place}[{number}]")
    elif isinstance(shape, Row) and isinstance(value, list) and len(value) == len(shape.shapes):
        for number, item in enumerate(value):
            check_shape(item, shape.shapes[number], f"{place}[{number}]")
    elif isinstance(shape, Mapping) and isinstance(value, dict):
        for key in value if str in shape else shape:
            inner = f"{place}{'.' * (not place.endswith(' '))}{key[:60]}"
            check_shape(key, str, inner)
            check_shape(value.get(key), shape[str if str in shape else key], inner)
    elif isinstance(shape, re.Pattern):
        check_shape(value, str, place)
        if not shape.fullmatch(value):
            raise UsageError(f"{place} cannot be {value[:60]!r}")
    elif type(value) not in (shape if isinstance(shape, tuple) else (shape,)):
        raise UsageError(f"{place} is missing, or of the wrong type")
    elif isinstance(value, NUMBER) and not abs(value) <= 2**64:
        raise UsageError(f"{place} does not fit in 64 bits")
