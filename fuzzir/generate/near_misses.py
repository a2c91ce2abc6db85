"""One call with one thing nudged, to find the very edge of what an operator accepts.

The reference says on which side of the edge it has landed. Such a case costs little, since most
are refused before anything is compiled.
"""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

from fuzzir.case import Case
from fuzzir.generate.draw import Draw
from fuzzir.generate.scope import Scope
from fuzzir.generate.single_calls import draw_single_call
from fuzzir.generate.values import draw_tensors
from fuzzir_compiler import ir
from fuzzir_compiler.ir.graph import with_attrs
from fuzzir_oracles.bounded import Bounded, Tree
from fuzzir_oracles.errors import InvalidModuleError, NoResultError
from fuzzir_oracles.judge import Expectation, expect
from fuzzir_oracles.reference.defaults import DEFAULTS
from fuzzir_oracles.reference.graph import Reference

_CALLS, _NUDGES = 2, 10
_STEPS = (1, -1, 1, -1, 2, -2, 3, -3)
# By how much there is to get wrong. The many elementwise operators share their checks.
OPERATOR_WEIGHTS = {
    name: 1 if each.family == "elementwise" else 5 * (len(each.operands) + len(each.attrs))
    for name, each in ir.OPERATORS.items()
    if each.family != "reduction" or name in ("sum", "any", "cumsum", "argmax")
}


def draw_near_miss(draw: Draw, scope: Scope) -> tuple[Case, Expectation] | None:
    # Type inference is asked about many, and one on which the reference differs is taken.
    if not (candidates := list(_candidates(draw, scope))):
        return None
    changed, is_absurd = next(
        (each for each in candidates if _is_disputed(each[0], is_absurd=each[1])), candidates[-1]
    )
    case = _retyped(changed, list(changed.module.main.body))
    expectation = expect(case.module, case.arrays())
    if expectation.defect or is_absurd:
        return replace(case, expect="refuse"), expectation
    return None if expectation.problem else (case, expectation)


def _candidates(draw: Draw, scope: Scope) -> Iterator[tuple[Case, bool]]:
    """Each with whether it is absurd."""
    for _ in range(_CALLS):
        operator = ir.OPERATORS[draw.weighted(OPERATOR_WEIGHTS)]
        dtypes = [dtype for dtype in operator.dtypes if (operator.name, dtype) in scope.calls]
        if dtypes and (case := draw_single_call(draw, operator.name, draw.choice(dtypes), scope)):
            absurd = [(each, True) for each in _absurd(case)]
            nudged = [(_changed(draw, case, scope), False) for _ in range(_NUDGES)]
            yield from (*nudged, *draw.shuffled(absurd)) if draw.chance(0.1) else (*absurd, *nudged)


def _absurd(case: Case) -> Iterator[Case]:
    """No operator takes these, so there is no need to ask the reference."""
    *before, last = case.module.main.body
    call = last.value
    assert isinstance(call, ir.OpCall)
    wrongs: list[dict[str, ir.AttrValue]] = [{"unheard_of": 1}]
    for key in ir.OPERATORS[call.op].attrs:
        wrongs += [{key: math.nan}, {key: "?"}, {key: None if key == "end" else (None,)}]
    for wrong in wrongs:
        yield _ending_in(case, before, replace(last, value=with_attrs(call, wrong)))


def _changed(draw: Draw, case: Case, scope: Scope) -> Case:
    *before, last = case.module.main.body
    call = last.value
    assert isinstance(call, ir.OpCall)
    attrs = {**DEFAULTS[call.op], **dict(call.attrs)}
    if not attrs or (case.module.main.params and draw.chance(0.45)):
        case = _with_other_input(draw, case, scope)
        if not attrs or draw.chance(0.7):
            return case
    key = draw.choice(list(attrs))
    if draw.chance(0.07):
        call = replace(call, attrs=tuple(each for each in call.attrs if each[0] != key))
    else:
        call = with_attrs(call, {key: _nudged(draw, attrs[key])})
    return _ending_in(case, before, replace(last, value=call))


def _is_disputed(case: Case, *, is_absurd: bool) -> bool:
    main, reference = case.module.main, Reference(ir.Module())
    types = {param.name: param.type for param in main.params}
    values: dict[str, Tree] = dict(zip(types, map(Bounded.exactly, case.arrays()[0]), strict=True))
    *before, last = main.body
    assert isinstance(last.value, ir.OpCall)
    try:
        for binding in before:
            types[binding.name] = ir.infer_type(binding.value, types, case.module)
            args = [values[arg] for arg in binding.value.args]
            values[binding.name] = reference.binding(
                replace(binding, type=types[binding.name]), args, {}
            )
    except (ir.DiagnosticError, NoResultError):
        return False
    try:
        inferred = ir.infer_type(last.value, types, case.module)
    except ir.DiagnosticError:
        inferred = None
    except Exception:
        return True
    if is_absurd:
        return inferred is not None
    try:
        return inferred != reference.type_of(last.value, [values[a] for a in last.value.args])
    except NoResultError as error:
        return inferred is not None and isinstance(error, InvalidModuleError)


def _nudged(draw: Draw, value: ir.AttrValue) -> ir.AttrValue:
    if isinstance(value, tuple) and value:
        at = draw.integer(0, len(value) - 1)
        old = value[at]
        new = _near(draw, old) if isinstance(old, int) else 0
        changed = (*value[:at], new, *value[at + 1 :])
        return draw.choice((changed, changed, changed, changed, value[1:], (*value, old)))
    if isinstance(value, bool | str | tuple) or value is None:
        return value
    return _near(draw, value) if isinstance(value, int) else value + draw.choice(_STEPS)


def _near(draw: Draw, number: int) -> int:
    """Most limits lie beside the number, or beside 0."""
    return draw.integer(-1, 1) if draw.chance(0.35) else number + draw.choice(_STEPS)


def _with_other_input(draw: Draw, case: Case, scope: Scope) -> Case:
    """Of another size, rank or dtype."""
    main, tensors = case.module.main, list(case.inputs[0])
    place = draw.integer(0, len(tensors) - 1)
    shape, dtype = list(tensors[place].shape), tensors[place].dtype
    at = draw.integer(0, max(len(shape) - 1, 0))
    match draw.weighted({"size": 6 * bool(shape), "fewer": 3 * bool(shape), "more": 1, "dtype": 1}):
        case "size":
            shape[at] = max(draw.choice((0, 1, shape[at] + 1, shape[at] - 1)), 0)
        case "fewer":
            del shape[at : at + draw.choice((1, 1, 2, len(shape)))]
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
