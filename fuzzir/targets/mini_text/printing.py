"""What the printers promise beyond the round trip of a valid module."""

import itertools
import re
from dataclasses import replace

from fuzzir.generate.draw import Draw
from fuzzir.generate.edits import edits
from fuzzir_compiler import format_dag, ir
from fuzzir_oracles.form import has_form

_EDITS, _MOST_BINDINGS = 6, 12
_DAG_LINE = re.compile(r"(?P<target>\w+\[.*?\]) (?P<sign>\S*=) (?P<term>.*?)(?: for (?P<over>.*))?")
_FOLDS = {"+=": "add", "*=": "multiply"}


def check_edited(draw: Draw, module: ir.Module) -> str:
    """A function reads back even if it is invalid, and so does any well-formed kernel."""
    small = [function for function in module.functions if len(function.body) <= _MOST_BINDINGS]
    edited = [
        ir.Module((each,))
        for function in draw.shuffled(small)[:1]
        for each in itertools.islice(edits(draw, function), _EDITS)
    ]
    edited += [
        ir.Module((), (each,))
        for kernel in draw.shuffled(module.kernels)[:1]
        for each in itertools.islice(edits(draw, kernel), _EDITS // 2)
        if has_form(ir.Module((), (each,)))
    ]
    for each in edited:
        try:
            if ir.parse_module(text := ir.format_module(each)) != each:
                return f"an edited definition reads back as another\n{text}"
        except ir.ParseError as error:
            return f"an edited definition does not parse\n{error}"
    return ""


def check_dag(kernel: ir.Kernel) -> str:
    """Its lines, read as a kernel's text, must give the same stores and reductions."""
    lines = format_dag(kernel).splitlines()
    written = {store.buffer for store in ir.stores_in(kernel.body)}
    given = [f"{b.name} = placeholder {b.type}" for b in kernel.params if b.name not in written]
    stores = [(loops, b, store) for loops, b in ir.blocks_in(kernel.body) for store in b.body]
    found = [each for line in lines[len(given) :] if (each := _DAG_LINE.fullmatch(line))]
    if lines[: len(given)] != given or len(found) != len(stores):
        return "a DAG has the wrong lines"
    for line, (loops, block, store) in zip(found, stores, strict=True):
        over = [f"{name} < {extent}" for name, extent in loops if name in block.reduce]
        over += [f"{guard} >= 0" for guard in block.guards]
        if (line["over"] or "") != ", ".join(over) or _store_of(line, kernel) != store:
            return f"a DAG has a wrong line\n{line[0]}"
    return ""


def _store_of(line: re.Match[str], kernel: ir.Kernel) -> ir.Store:
    target, sign, term = line["target"], line["sign"], line["term"]
    value = term if sign == "=" else f"T.{_FOLDS.get(sign, sign[:-1])}({target}, {term})"
    head = ir.format_module(ir.Module((), (replace(kernel, body=()),)))
    return ir.stores_in(ir.parse_module(f"{head}    {target} = {value}").kernels[0].body)[0]
