"""Checks that functions and kernels share: names, and the types that they declare."""

import itertools
import keyword
import math
from collections.abc import Iterable, Iterator, Set

from fuzzir_compiler.ir import symbolic
from fuzzir_compiler.ir.dtypes import DTYPES, NO_DTYPE
from fuzzir_compiler.ir.graph import Function
from fuzzir_compiler.ir.kernel import Kernel
from fuzzir_compiler.ir.ranges import Ranges
from fuzzir_compiler.ir.symbolic import Index
from fuzzir_compiler.ir.types import MAX_RANK, TensorType, Type, bound_variables, tensors_in


def sizes_in_scope(owner: Function | Kernel) -> frozenset[str]:
    if isinstance(owner, Function):
        return bound_variables(*owner.param_types) | frozenset(owner.size_params)
    sizes = [size for param in owner.params for size in param.shape if not isinstance(size, int)]
    return frozenset([*owner.size_params, *[size.name for size in sizes if size.name is not None]])


def check_names(names: Iterable[str]) -> Iterator[str]:
    seen = set()
    for name in names:
        if not name.isidentifier() or keyword.iskeyword(name):
            yield f"{name!r} is not a valid name"
        if name in seen:
            yield f"{name} is defined more than once"
        seen.add(name)


def check_type(name: str, type_: Type, sizes: Set[str]) -> Iterator[str]:
    for tensor in (type_,) if isinstance(type_, TensorType) else tensors_in(type_):
        if tensor.dtype == NO_DTYPE:
            yield f"{name} has no dtype"
        elif tensor.dtype not in DTYPES:
            yield f"{name} has the unknown dtype {tensor.dtype!r}"
        if len(tensor.shape) > MAX_RANK:
            yield f"{name} has rank {tensor.rank}, and the limit is {MAX_RANK}"
        for size in tensor.shape:
            if 0 <= size < 2**63 if isinstance(size, int) else size.name in sizes:
                continue
            for unbound in sorted(symbolic.variables(size) - sizes):
                yield f"{name} uses the size {unbound}, which no parameter binds"
            if not Ranges().proves(size):
                yield f"{name} has the size {size}, which may be negative"
            yield from check_divisors(size, Ranges())


def check_numbers(indices: Iterable[Index]) -> Iterator[str]:
    """Passes multiply numbers together, and the product must be one that can be written."""
    for index in itertools.filterfalse(symbolic.fits_in_64_bits, indices):
        yield f"a number in {index} does not fit in 64 bits"


def check_divisors(index: Index, ranges: Ranges) -> Iterator[str]:
    yield from check_numbers([index])
    if isinstance(index, int) or index.name:
        return
    for atom in symbolic.atoms(index):
        # Sums and products may wrap and come back, but these operations would see the wrap.
        ends = (
            (*ranges.interval(atom.left), *ranges.interval(atom.right)) if atom.op != "var" else ()
        )
        if any(2**63 <= abs(end) < math.inf for end in ends):
            yield f"an operand of {atom.text} may not fit in 64 bits"
        if atom.op in ("floordiv", "floormod") and not ranges.proves(atom.right - 1):
            yield f"the divisor in {atom.text} may not be positive"
