"""Numbers and dtypes that text may be unable to hold, put into a module as a program may."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from fuzzir.generate.draw import Draw
from fuzzir.generate.edits import with_item
from fuzzir_compiler import ir
from fuzzir_compiler.ir import symbolic

# A value, and the module with another in its place.
_Site: TypeAlias = tuple[Any, Callable[[Any], Any]]
_TRIES = 5


def check_outliers(draw: Draw, module: ir.Module) -> str:
    """What the verifier accepts must read back. Each kind of field has the same share."""
    sites: dict[tuple[type, str], list[_Site]] = {}
    for field, site in _sites(module, (ir.Module, ""), lambda new: new):
        sites.setdefault(field, []).append(site)
    for field in draw.shuffled(list(sites))[:_TRIES]:
        old, put = draw.choice(sites[field])
        if is_accepted_in_error(put(new := _outlier(draw, old))):
            return f"the verifier accepts what does not read back\n{new!r} for {old!r}"
    return ""


def is_accepted_in_error(module: ir.Module) -> bool:
    try:
        ir.verify(module)
        return ir.parse_module(ir.format_module(module)) != module
    except ir.DiagnosticError:
        return False
    except ir.ParseError:
        return True


def _sites(
    node: Any, field: tuple[type, str], put: Callable[[Any], Any]
) -> Iterator[tuple[tuple[type, str], _Site]]:
    is_integer = isinstance(node, ir.Literal) and ir.is_integer(node.dtype)
    if is_integer or type(node) in (int, ir.Sym) or field[1] == "dtype":
        yield field, (node, put)
    elif isinstance(node, tuple):
        for at, item in enumerate(node):
            yield from _sites(item, field, _then(put, with_item, node, at))
    elif dataclasses.is_dataclass(node) and not isinstance(node, ir.TensorData | ir.Literal):
        for name in (each.name for each in dataclasses.fields(node)):
            put_part = _then(put, _with_field, node, name)
            yield from _sites(getattr(node, name), (type(node), name), put_part)


def _then(put: Callable[[Any], Any], change: Callable[..., Any], *at: Any) -> Callable[[Any], Any]:
    return lambda new: put(change(*at, new))


def _with_field(node: Any, name: str, new: Any) -> Any:
    return dataclasses.replace(node, **{name: new})


def _outlier(draw: Draw, old: Any) -> Any:
    if isinstance(old, str):
        return draw.choice(ir.DTYPES)
    if isinstance(old, ir.Literal):
        low, high = ir.extremes(old.dtype)
        value = draw.choice((low - 1, high + 1))
        return ir.Literal(value, old.dtype, repr(value))
    number = draw.choice((1, -1)) * 2 ** draw.choice((62, 63, 63, 64)) + draw.choice((0, 0, 1, -1))
    if isinstance(old, int):
        return number
    # Where `old` is a size or a loop's variable, these hardly change its value.
    hidden = symbolic.minimum(abs(number) * old, 0), symbolic.maximum(old - abs(number), 0)
    return draw.choice((old * number, *(old + each for each in hidden)))
