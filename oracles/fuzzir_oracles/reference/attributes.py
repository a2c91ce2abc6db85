"""The kinds of attributes, written apart from the IR's so that each checks the other.

Each family of operators has a table `ATTRIBUTES` of these, beside its rules.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from fuzzir_compiler import ir


class Attribute(NamedTuple):
    fits: Callable[[Any], bool]
    is_required: bool = True
    default: ir.AttrValue = None
    # Every value that fits, if it is one of a few words.
    words: tuple[str, ...] = ()

    def or_else(self, default: ir.AttrValue) -> "Attribute":
        """The same kind, for an attribute that may be left out."""
        return self._replace(is_required=False, default=default)

    def takes(self, value: ir.AttrValue) -> bool:
        """None may be written out where it is the default."""
        if value is None:
            return not self.is_required and self.default is None
        return self.fits(value)


# By operator, and then by name. An operator that is not listed has no attributes.
Schemas: TypeAlias = Mapping[str, Mapping[str, Attribute]]


def list_of(*kinds: type) -> Attribute:
    return Attribute(lambda v: isinstance(v, tuple) and all(type(item) in kinds for item in v))


def word(*words: str) -> Attribute:
    return Attribute(lambda value: value in words, words=words)


INTEGER = Attribute(lambda value: type(value) is int)
INTEGERS = list_of(int)
FLAG = Attribute(lambda value: type(value) is bool)
NUMBER = Attribute(lambda value: isinstance(value, int | float) and value == value)
FINITE = Attribute(lambda value: NUMBER.fits(value) and abs(value) < math.inf)
DTYPE = word(*ir.DTYPES)
