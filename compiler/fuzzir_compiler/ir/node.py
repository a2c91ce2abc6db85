"""What makes a class a node of either IR."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

_Node = TypeVar("_Node")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[_Node]) -> type[_Node]:
    """A dataclass that is compared and hashed by value, and that mypy lets nothing assign to.

    `frozen=True` would check that at run time too, and make each node three times as slow to build.
    """
    return dataclass(slots=True, unsafe_hash=True)(cls)
