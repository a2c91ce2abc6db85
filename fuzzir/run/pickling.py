"""Pickles what holds IR at a fraction of the usual cost. `pickle.loads` reads it back.

A frozen dataclass with slots looks its fields up anew for each object, both ways. Here each node
travels as a call of its class. So does an array, whose dtype would otherwise travel as an object.
"""

import copyreg
import dataclasses
import io
import operator
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from fuzzir_compiler import ir


def _is_plain_node(kind: object) -> bool:
    if not (isinstance(kind, type) and dataclasses.is_dataclass(kind)):
        return False
    fields = dataclasses.fields(kind)
    return "__slots__" in vars(kind) and all(f.init and not f.kw_only for f in fields)


def _reducer(kind: type) -> Callable[[Any], Any]:
    names = [field.name for field in dataclasses.fields(kind)]
    if len(names) < 2:  # Only of several names does `attrgetter` make a tuple.
        return lambda node: (kind, tuple(getattr(node, name) for name in names))
    read = operator.attrgetter(*names)
    return lambda node: (kind, read(node))


def _reduce_array(array: ir.Array) -> Any:
    name = ir.dtype_name(array.dtype)
    if name not in ir.DTYPES or not array.dtype.isnative:
        return array.__reduce__()
    return np.ndarray, (array.shape, name, bytearray(array.tobytes()))


_REDUCERS = {kind: _reducer(kind) for kind in vars(ir).values() if _is_plain_node(kind)}
_REDUCERS[np.ndarray] = _reduce_array


def dumps(value: object) -> bytes:
    pickler = pickle.Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = copyreg.dispatch_table | _REDUCERS
    pickler.dump(value)
    return file.getvalue()
