"""One call with one thing nudged, to find the very edge of what an operator accepts.

The reference says on which side of the edge it has landed. Such a case costs little, since most
are refused before anything is compiled.
"""

import contextlib
import math
from dataclasses import replace

from fuzzir.case import Case
from fuzzir.generate.draw import Draw
from fuzzir.generate.scope import Scope
from fuzzir.generate.single_calls import draw_single_call
from fuzzir.generate.values import draw_tensors
from fuzzir_compiler import ir
from fuzzir_compiler.ir.graph import with_attrs
from fuzzir_oracles.errors import NoResultError
from fuzzir_oracles.judge import Expectation, expect
from fuzzir_oracles.reference.graph import Reference

_STEPS = (1, -1, 1, -1, 2, -2, 3, -3)
_FAMILY_WEIGHTS = {"shape": 6, "image": 3, "network": 3, "reduction": 1, "elementwise": 1}


def draw_near_miss(draw: Draw, scope: Scope) -> tuple[Case, Expectation] | None:
    family = draw.weighted(_FAMILY_WEIGHTS)
    operator = draw.choice([each for each in ir.OPERATORS.values() if each.family == family])
    dtypes = [dtype for dtype in operator.dtypes if (operator.name, dtype) in scope.calls]
    case = draw_single_call(draw, operator.name, draw.choice(dtypes), scope) if dtypes else None
    if case is None:
        return None
    main = case.module.main
    *before, last = main.body
    call = last.value
    assert isinstance(call, ir.OpCall)
    if call.attrs and draw.chance(0.1):
        # No operator takes these, so there is no need to ask.
        key, _ = draw.choice(call.attrs)
        wrongs: list[dict[str, ir.AttrValue]] = [{key: math.nan}, {key: "?"}, {"unheard_of": 1}]
        wrong = draw.choice(wrongs)
        case = _ending_in(case, before, replace(last, value=with_attrs(call, wrong)))
        return replace(case, expect="refuse"), expect(case.module, case.arrays())
    if call.attrs and (not main.params or draw.chance(0.55)):
        key, value = draw.choice(call.attrs)
        last = replace(last, value=with_attrs(call, {key: _nudged(draw, value)}))
    elif main.params:
        case = _with_other_input(draw, case, scope)
    case = _retyped(case, [*before, last])
    expectation = expect(case.module, case.arrays())
    if expectation.defect:
        return replace(case, expect="refuse"), expectation
    return None if expectation.problem else (case, expectation)


def _nudged(draw: Draw, value: ir.AttrValue) -> ir.AttrValue:
    if isinstance(value, tuple) and value:
        at = draw.integer(0, len(value) - 1)
        old = value[at]
        new = old + draw.choice(_STEPS) if isinstance(old, int) else 0
        changed = (*value[:at], new, *value[at + 1 :])
        return draw.choice((changed, changed, changed, value[1:], (*value, old)))
    if isinstance(value, bool | str | tuple) or value is None:
        return value
    return value + draw.choice(_STEPS)


def _with_other_input(draw: Draw, case: Case, scope: Scope) -> Case:
    """Of another size, rank or dtype."""
    main, tensors = case.module.main, list(case.inputs[0])
    place = draw.integer(0, len(tensors) - 1)
    shape, dtype = list(tensors[place].shape), tensors[place].dtype
    at = draw.integer(0, max(len(shape) - 1, 0))
    match draw.weighted({"size": 5 * bool(shape), "fewer": bool(shape), "more": 1, "dtype": 1}):
        case "size":
            shape[at] = max(draw.choice((0, 1, shape[at] + 1, shape[at] - 1)), 0)
        case "fewer":
            del shape[at]
        case "more":
            shape.insert(at, draw.integer(1, 2))
        case "dtype":
            dtype = draw.choice(sorted(scope.dtypes))
    tensors[place] = data = draw_tensors(draw, "positive", dtype, [tuple(shape)])[0]
    params = tuple(
        replace(p, type=data.type) if n == place else p for n, p in enumerate(main.params)
    )
    return replace(
        case, module=ir.Module((replace(main, params=params),)), inputs=(tuple(tensors),)
    )


def _ending_in(case: Case, before: list[ir.Binding], last: ir.Binding) -> Case:
    return replace(case, module=ir.Module((replace(case.module.main, body=(*before, last)),)))


def _retyped(case: Case, body: list[ir.Binding]) -> Case:
    """With types that the compiler agrees to if it can, so that they give nothing away."""
    types = {param.name: param.type for param in case.module.main.params}
    typed: list[ir.Binding] = []
    for binding in body:
        try:
            types[binding.name] = ir.infer_type(binding.value, types, case.module)
        except Exception:  # If it is not a diagnostic, the compiler will show it.
            types[binding.name] = _type_by_reference(case, typed, binding)
        typed.append(replace(binding, type=types[binding.name]))
    return _ending_in(case, typed[:-1], typed[-1])


def _type_by_reference(case: Case, before: list[ir.Binding], binding: ir.Binding) -> ir.Type:
    """The old type stays if there is none."""
    reference = Reference(_ending_in(case, before, binding).module, tracing=True)
    with contextlib.suppress(NoResultError):
        reference(*case.arrays()[0])
    args = [reference.trace.get((ir.ENTRY, arg), ()) for arg in binding.value.args]
    with contextlib.suppress(NoResultError):
        if isinstance(binding.value, ir.OpCall):
            return reference.type_of(binding.value, args)
    return binding.type
