"""What torch leaves open in a call: undefined operands, ties, and which of two writes wins."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from fuzzir_oracles.errors import UndefinedError

# Names are as `plain_name` gives them. Which of two equal elements these pick is not specified.
ORDERINGS = frozenset({"kthvalue", "median", "mode", "sort", "topk"})
OVERWRITES = frozenset({"indexcopy", "indexput", "indexputimpl", "scatter"})
_SHIFTS = frozenset({"bitwiseleftshift", "bitwiserightshift", "lshift", "rshift"})
_DIVISIONS = frozenset({"div", "floordivide", "fmod", "remainder"})
_TO_DTYPE = frozenset({"tocopy", "sum", "nansum", "prod", "cumsum", "cumprod"})
# Not torch's own, or the program would seem to draw at random.
SHUFFLER = torch.Generator().manual_seed(0)
_MOST_ADDRESSES = 2**20


def named_operands(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    names = (each.name for each in function._schema.arguments)
    return dict(zip(names, args, strict=False)) | dict(kwargs)


def written_by(function: Any, named: Mapping[str, Any]) -> list[Any]:
    parameters = function._schema.arguments
    return tensors_in(
        [named.get(x.name) for x in parameters if x.alias_info and x.alias_info.is_write]
    )


def tensors_in(tree: object) -> list[Any]:
    leaves = pytree.tree_leaves(tree)
    return [x for x in leaves if isinstance(x, torch.Tensor) and x.layout == torch.strided]


def check_defined(
    name: str,
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    repeating: Container[int],
) -> None:
    """Raises `UndefinedError` where eager's result is only that of one C++ compiler and CPU.

    `repeating` has the ids of views of tensors whose elements share memory.
    """
    named = named_operands(function, args, kwargs) if function._schema.is_mutable else {}
    cause = _why_undefined(name, args, kwargs) or (named and _overlap(name, function, named))
    if named and any(id(each) in repeating for each in written_by(function, named)):
        cause = "writes through a tensor whose elements share memory"
    if "quantize" in name and _has_no_levels(named_operands(function, args, kwargs)):
        cause = "has a quant_min above its quant_max"
    if cause:
        raise UndefinedError(f"{function.__name__.partition('.')[0]} {cause}")


def _why_undefined(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    if not args or not isinstance(x := args[0], torch.Tensor):
        return ""
    if name in _TO_DTYPE and not _fits(x, kwargs.get("dtype")):
        return "converts a float that its integer dtype cannot hold"
    if name == "copy" and not _fits(args[1], x.dtype):
        return "converts a float that its integer dtype cannot hold"
    if name in _SHIFTS:
        count, width = torch.as_tensor(args[1]).double(), torch.result_type(*args[:2]).itemsize * 8
        if ((count < 0) | (count >= width)).any():
            return "shifts by a count outside its dtype's width"
    if name in _DIVISIONS and x.dtype in (torch.int32, torch.int64):
        divisor = torch.as_tensor(args[1])
        if (x == torch.iinfo(x.dtype).min).any() and (divisor.double() == -1).any():
            return "may divide the least integer by -1"
    if name.startswith("fractionalmaxpool") and not ((args[3] >= 0) & (args[3] < 1)).all():
        return "takes samples that no uniform draw gives"
    if name == "nativebatchnorm" and args[5] and args[4] is not None and x.numel() == x.shape[1]:
        return "learns a variance from one value"
    if name in ("signbit", "copysign") and torch.as_tensor(args[-1]).isnan().any():
        return "reads the sign of a NaN"
    return ""


def _has_no_levels(named: Mapping[str, Any]) -> bool:
    return bool(named.get("quant_min", 0) > named.get("quant_max", float("inf")))


def check_bits(x: Any, dtype: Any) -> None:
    """For a view in another dtype."""
    if x.dtype != dtype and x.is_floating_point() and x.itemsize > 1 and x.isnan().any():
        raise UndefinedError("view reads the bits of a NaN")


def _fits(x: Any, dtype: Any) -> bool:
    is_integer = dtype not in (None, torch.bool) and not (
        dtype.is_floating_point or dtype.is_complex
    )
    if not is_integer or not isinstance(x, torch.Tensor) or not x.is_floating_point():
        return True
    limits, whole = torch.iinfo(dtype), x.double().trunc()
    return bool(((whole >= float(limits.min)) & (whole < float(limits.max) + 1)).all())


def may_repeat_memory(x: Any) -> bool:
    """Whether two elements may share a place, as in an expanded tensor or in sliding windows."""
    reach = 1
    for stride, size in sorted(zip(x.stride(), x.shape, strict=True)):
        if size > 1 and stride < reach:
            return bool(x.numel())
        reach += stride * max(size - 1, 0)
    return False


def _overlap(name: str, function: Any, named: Mapping[str, Any]) -> str:
    """An elementwise call may read the very elements that it writes, and no others of them."""
    written, operands = written_by(function, named), tensors_in(list(named.values()))
    is_elementwise = torch.Tag.pointwise in function.tags or name == "copy"
    for target in (each for each in written if each.numel() <= _MOST_ADDRESSES):
        memory = target.untyped_storage()
        others = [x for x in operands if x.untyped_storage() is memory]
        others.pop(next(n for n, x in enumerate(others) if x is target))
        if not others and target.is_contiguous():
            continue
        places = _addresses(target)
        if np.unique(places).size < places.size:
            return "writes to a tensor whose elements share memory"
        for other in (x for x in others if x.numel() <= _MOST_ADDRESSES):
            theirs = _addresses(other)
            is_same = is_elementwise and np.array_equal(places, theirs)
            if not is_same and np.isin(places, theirs).any():
                return "writes to memory that it also reads"
    return ""


def _addresses(x: Any) -> Any:
    """Of each byte of each element."""
    axes = np.indices(x.shape, sparse=True)
    elements = sum((axis * step for axis, step in zip(axes, x.stride(), strict=True)), np.array(0))
    return ((elements + x.storage_offset()) * x.itemsize)[..., None] + np.arange(x.itemsize)


def with_ties_shuffled(function: Any, args: Sequence[Any], kwargs: Any) -> Any:
    parameters = {each.name: each for each in function._schema.arguments}
    named, x = named_operands(function, args, kwargs), args[0]
    if named.get("stable") or "dim" not in parameters or not x.dim() or "values" in named:
        return function(*args, **kwargs)
    axis = named.get("dim", parameters["dim"].default_value)
    order = torch.randperm(x.shape[axis], generator=SHUFFLER)
    values, places = function(x.index_select(axis, order), *args[1:], **kwargs)
    return values, order[places]


def overwritten(name: str, function: Any, args: Sequence[Any], kwargs: Any) -> Any:
    """Where an index comes twice, any of its values may stay. None for a call that adds them."""
    named = named_operands(function, args, kwargs)
    x, source = args[0], next((named[k] for k in ("values", "src", "source") if k in named), None)
    if source is None or named.get("accumulate") or "reduce" in named or not x.dim():
        return None
    places = torch.arange(x.numel()).view(x.shape)
    if name == "scatter":
        places = places.gather(named["dim"], named["index"])
        source = source[tuple(map(slice, places.shape))]
    elif name == "indexcopy":
        places = places.index_select(named["dim"], named["index"])
    else:
        places = torch.ops.aten.index.Tensor(places, named["indices"])
    result = function(*args, **kwargs)
    if places.unique().numel() < places.numel():
        source = source.reshape(source.shape[max(source.dim() - places.dim(), 0) :])
        order = torch.randperm(places.numel(), generator=SHUFFLER)
        result.put_(places.flatten()[order], source.expand(places.shape).flatten()[order])
    return result
