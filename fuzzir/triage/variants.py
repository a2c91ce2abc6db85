"""Cases from a bug's rewrite pattern: its shapes, values and settings on sibling operators.

Siblings are often written by copying one another, and then fixed one at a time.
"""

from collections.abc import Iterator
from dataclasses import replace

from fuzzir.case import Case
from fuzzir.case.excerpts import traces_of
from fuzzir.generate.capabilities import Capabilities
from fuzzir.generate.draw import Draw
from fuzzir.generate.single_calls import draw_call_on
from fuzzir.triage.shrink.edits import splice, with_function
from fuzzir.triage.shrink.retype import retyped
from fuzzir_compiler import ir
from fuzzir_oracles.bounded import Bounded
from fuzzir_oracles.judge import Expectation, expect

_MOST_CALLS, _MOST_SIBLINGS = 3, 12


def variants(
    case: Case, capabilities: Capabilities, draw: Draw
) -> Iterator[tuple[Case, Expectation]]:
    """For a reduced case. Each is valid and defined."""
    main, trace = case.module.main, traces_of(case)[0]
    types = main.types()
    calls = [(b, b.value) for b in main.body if isinstance(b.value, ir.OpCall)]
    for binding, call in calls[-_MOST_CALLS:]:
        dtype = ir.OPERATORS[call.op].dtype_in(call, [types[arg] for arg in call.args])
        first = trace.get((main.name, call.args[0])) if call.args else None
        for name in _siblings(call.op, dtype, capabilities)[
            : _MOST_SIBLINGS // len(calls[-_MOST_CALLS:])
        ]:
            variant = with_operator(case, binding, name)
            if variant is None and isinstance(first, Bounded):
                lone = draw_call_on(draw, name, first.sample(), capabilities)
                variant = lone and replace(case, module=lone.module, inputs=lone.inputs)
            if variant and not (expectation := expect(variant.module, variant.arrays())).problem:
                yield replace(variant, expect="pass", open_bug="", origin=()), expectation


def _siblings(name: str, dtype: str, capabilities: Capabilities) -> list[str]:
    """The nearest first. The table of operators keeps relatives side by side."""
    places = {each: place for place, each in enumerate(ir.OPERATORS)}
    others = (each for each in places if each != name and (each, dtype) in capabilities.calls)
    return sorted(others, key=lambda each: abs(places[each] - places[name]))


def with_operator(case: Case, binding: ir.Binding, name: str) -> Case | None:
    """Put another operator in a call of `main`, with the attributes that both have."""
    call, sibling = binding.value, ir.OPERATORS[name]
    assert isinstance(call, ir.OpCall)
    count = len(call.args) - len(call.keywords)
    named = dict(zip(call.keywords, call.args[count:], strict=True), **dict(call.attrs))
    shared = {key: v for key, v in named.items() if key in (*sibling.attrs, *sibling.optional)}
    value = ir.op_call(sibling.name, call.args[:count], shared)
    main = splice(case.module.main, binding.name, [replace(binding, value=value)])
    module = retyped(with_function(case.module, main))
    return None if module is None else replace(case, module=module)
