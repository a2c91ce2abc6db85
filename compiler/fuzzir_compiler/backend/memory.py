"""Where the runtime's buffers come from: plain memory, or memory that shows a kernel's mistakes."""

import ctypes
import math
import mmap
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fuzzir_compiler.ir import Array, dtype_name, is_float

_PAGE = mmap.PAGESIZE
_NO_ACCESS = 0
# Address space only. A wide gap stops an overrun that strides over a single page.
_GUARD = 16 * _PAGE
# Huge as any dtype, so that a stray read shows; uneven, so that a stray copy of it shows too.
_CANARY = (bytes(range(0x74, 0x7B)) * _PAGE)[:_PAGE]
# NaN as any float. For the rest, a value that no program is likely to give.
_FLOAT_POISON, _POISON = 0xFF, 0xA5
_LARGEST_KEPT = 16 * _PAGE

_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class OutOfBoundsError(Exception):
    """A kernel wrote outside one of its buffers."""


class Memory:
    """Plain allocation."""

    def allocate(self, shape: tuple[int, ...], dtype: str, name: str) -> Array:
        return np.empty(shape, dtype)

    def place(self, array: Array, name: str) -> Array:
        """The array to hand to kernels for an input or a constant."""
        return array

    def address(self, array: Array) -> int:
        return array.ctypes.data

    def before_kernel(self, kernel: str) -> None:
        """Called just before each kernel runs."""

    def after_kernel(self, kernel: str, addresses: Sequence[int]) -> None:
        """`addresses` are those of the call's buffers."""


@dataclass
class _Slot:
    """Guard pages, a canary, the buffer, a canary, guard pages."""

    region: mmap.mmap
    address: int
    capacity: int
    size: int = 0
    name: str = ""


class GuardedMemory(Memory):
    """Poisons fresh buffers and fences them: a near write breaks a canary, a far access faults.

    Arrays are valid until `reset`. `on_kernel` hears each kernel's name just before it runs.
    """

    def __init__(self, on_kernel: Callable[[str], None] = lambda name: None) -> None:
        self._on_kernel = on_kernel
        self._free: dict[int, list[_Slot]] = {}
        self._used: dict[int, _Slot] = {}
        # By `id`, which stays unique since the array is kept too.
        self._addresses: dict[int, tuple[Array, int]] = {}

    def allocate(self, shape: tuple[int, ...], dtype: str, name: str) -> Array:
        kind = np.dtype(dtype)
        size = math.prod(shape) * kind.itemsize
        capacity = (size // _PAGE + 1) * _PAGE
        free = self._free.get(capacity)
        slot = free.pop() if free else self._map(capacity)
        slot.size, slot.name = size, name
        start = _GUARD + _PAGE
        slot.region[_GUARD:start] = slot.region[start + size : start + size + _PAGE] = _CANARY
        ctypes.memset(slot.address + start, _FLOAT_POISON if is_float(dtype) else _POISON, size)
        self._used[slot.address + start] = slot
        array = np.ndarray(shape, kind, slot.region, start)
        self._addresses[id(array)] = array, slot.address + start
        return array

    def place(self, array: Array, name: str) -> Array:
        placed = self.allocate(array.shape, dtype_name(array.dtype), name)
        placed[...] = array
        return placed

    def address(self, array: Array) -> int:
        """NumPy is slow to tell, so the addresses of fresh buffers are remembered."""
        known = self._addresses.get(id(array))
        return known[1] if known else array.ctypes.data

    def before_kernel(self, kernel: str) -> None:
        self._on_kernel(kernel)

    def after_kernel(self, kernel: str, addresses: Sequence[int]) -> None:
        for address in addresses:
            if (slot := self._used.get(address)) is None:
                continue
            for start, side in ((_GUARD, "before"), (_GUARD + _PAGE + slot.size, "past")):
                if slot.region[start : start + _PAGE] != _CANARY:
                    raise OutOfBoundsError(
                        f"kernel {kernel} wrote {side} the {slot.size} bytes of buffer {slot.name}"
                    )

    def reset(self) -> None:
        for slot in self._used.values():
            if slot.capacity <= _LARGEST_KEPT:
                self._free.setdefault(slot.capacity, []).append(slot)
        self._used.clear()
        self._addresses.clear()

    def _map(self, capacity: int) -> _Slot:
        length = 2 * (_GUARD + _PAGE) + capacity
        try:
            region = mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE)
        except (OSError, OverflowError) as error:
            raise MemoryError(f"cannot map {length} bytes") from error
        address = ctypes.addressof(ctypes.c_char.from_buffer(region))
        for guard in (address, address + length - _GUARD):
            if _protect(guard, _GUARD, _NO_ACCESS):
                raise MemoryError("cannot protect a guard page")
        return _Slot(region, address, capacity)
