"""Reads a model's file, after a walk over its bytes that allocates nothing.

Protobuf's own parser makes an object of a hundred bytes from a field of two, and says nothing of
where a file is broken.
"""

import mmap
from pathlib import Path
from typing import Any

import onnx

from fuzzir.errors import UnsupportedError

# A little more than the most float32 weights that a case may hold.
MAX_FILE_BYTES = 600_000_000
MAX_FIELDS = 1_000_000
MAX_NESTING = 64
MAX_NAME_BYTES = 4096
# Each byte of a list of varints may become eight. Exporters write weights as raw data.
MAX_VARINT_BYTES = 2**25
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_PROSE = ("doc_string", "value")


def read_model(path: Path) -> onnx.ModelProto:
    if path.exists() and not path.is_file():
        raise UnsupportedError("not a regular file")
    with path.open("rb") as file:
        if not (size := path.stat().st_size):
            raise UnsupportedError("not an ONNX model: the file is empty")
        if size > MAX_FILE_BYTES:
            raise UnsupportedError(f"the file passes the limit of {MAX_FILE_BYTES} bytes")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            _Walk(data).message(onnx.ModelProto.DESCRIPTOR, size, 0)
        try:
            return onnx.ModelProto.FromString(file.read())
        except Exception as error:  # Protobuf is onnx's dependency, and so are its errors.
            raise UnsupportedError(f"not an ONNX model: {error}") from None


class _Walk:
    def __init__(self, data: mmap.mmap) -> None:
        self._data, self._at, self._fields, self._varint_bytes = data, 0, 0, 0

    def message(self, descriptor: Any, end: int, depth: int) -> None:
        if depth > MAX_NESTING:
            raise self._past(f"{MAX_NESTING} nested messages")
        fields = descriptor.fields_by_number
        while self._at < end:
            self._fields += 1
            if self._fields > MAX_FIELDS:
                raise self._past(f"{MAX_FIELDS} fields")
            number, kind = divmod(self._varint(end), 8)
            if not 0 < number < 2**29 or kind not in (_VARINT, _DELIMITED, *_FIXED_BYTES):
                raise self._broken(f"no field of {descriptor.name} starts here")
            if kind == _VARINT:
                self._varint(end)
                continue
            length = self._varint(end) if kind == _DELIMITED else _FIXED_BYTES[kind]
            if (stop := self._at + length) > end:
                raise self._broken(f"a field needs {length} bytes, and {end - self._at} are left")
            if kind == _DELIMITED and number in fields:
                self._payload(fields[number], stop, depth)
            self._at = stop

    def _payload(self, field: Any, end: int, depth: int) -> None:
        if field.type == field.TYPE_MESSAGE:
            self.message(field.message_type, end, depth + 1)
        elif field.type == field.TYPE_STRING and field.name not in _PROSE:
            if end - self._at > MAX_NAME_BYTES:
                raise self._past(f"{MAX_NAME_BYTES} bytes in a name")
            try:
                self._data[self._at : end].decode()
            except UnicodeDecodeError:
                raise self._broken(f"the {field.name} is not UTF-8") from None
        elif field.type in (field.TYPE_INT32, field.TYPE_INT64, field.TYPE_UINT64):
            self._varint_bytes += end - self._at
            if self._varint_bytes > MAX_VARINT_BYTES:
                raise self._past(f"{MAX_VARINT_BYTES} bytes of integers that are not raw data")

    def _varint(self, end: int) -> int:
        value = shift = 0
        while self._at < end and shift < 70:
            byte = self._data[self._at]
            self._at += 1
            value |= (byte & 127) << shift
            if byte < 128:
                return value
            shift += 7
        raise self._broken("a number does not end")

    def _broken(self, cause: str) -> UnsupportedError:
        return UnsupportedError(f"truncated, or not an ONNX model: at byte {self._at}, {cause}")

    def _past(self, limit: str) -> UnsupportedError:
        return UnsupportedError(f"at byte {self._at}, the model passes the limit of {limit}")
