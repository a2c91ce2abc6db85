"""One call with one thing nudged, to find the very edge of what an operator accepts.

Type inference and the reference are both asked about many such calls. The case is one on which
they differ, or else any of them.
"""

import numpy as np

from fuzzir.case import Case
from fuzzir.generate.capabilities import Capabilities
from fuzzir.generate.draw import Draw
from fuzzir.generate.nudges import Call, absurd, nudged
from fuzzir.generate.single_calls import draw_single_call
from fuzzir.generate.values import draw_tensors
from fuzzir_compiler import ir
from fuzzir_oracles.bounded import Bounded, Tree
from fuzzir_oracles.errors import InvalidModuleError, NoResultError
from fuzzir_oracles.judge import Expectation, expect
from fuzzir_oracles.reference.graph import Reference

_MOST_NUDGES = 64
_VALID_SHARE, _ABSURD_SHARE = 0.55, 0.005
_NO_MODULE = ir.Module()
# By how much there is to get wrong. The many elementwise operators share their checks.
OPERATOR_WEIGHTS = {
    name: 1 if each.family == "elementwise" else 15 + 3 * (len(each.operands) + len(each.attrs))
    for name, each in ir.OPERATORS.items()
    if each.family != "reduction" or name in ("sum", "any", "cumsum", "argmax")
}


def draw_near_miss(draw: Draw, capabilities: Capabilities) -> tuple[Case, Expectation] | None:
    if (drawn := _draw_call(draw, capabilities)) is None:
        return None
    call, usual = drawn
    for each in absurd(call):
        if (inferred := _inferred(each, usual)) or draw.chance(_ABSURD_SHARE):
            return _finished(draw, each, inferred or usual, is_absurd=True)
    agreed: dict[bool, list[tuple[Call, ir.Type]]] = {True: [], False: []}
    for each in draw.shuffled(list(nudged(draw, call, capabilities)))[:_MOST_NUDGES]:
        inferred = _inferred(each, usual)
        try:
            actual = _type_by_reference(each)
        except NoResultError:
            continue
        # A valid call must be taken at its true type. An invalid one gives nothing away.
        if inferred != actual:
            return _finished(draw, each, actual or inferred or usual)
        agreed[actual is not None].append((each, actual or usual))
    chosen = agreed[draw.chance(_VALID_SHARE)]
    return _finished(draw, *draw.choice(chosen)) if chosen else None


def _draw_call(draw: Draw, capabilities: Capabilities) -> tuple[Call, ir.Type] | None:
    """A valid one, with its type."""
    operator = ir.OPERATORS[draw.evenly(OPERATOR_WEIGHTS)]
    dtypes = [dtype for dtype in operator.dtypes if (operator.name, dtype) in capabilities.calls]
    if not dtypes or not (
        case := draw_single_call(draw, operator.name, draw.choice(dtypes), capabilities)
    ):
        return None
    last, types = case.module.main.body[-1], case.module.main.types()
    call = last.value
    assert isinstance(call, ir.OpCall)
    operands = tuple(types[arg] for arg in call.args)
    return Call(call.op, operands, dict(call.attrs), call.keywords), last.type


def _inferred(call: Call, usual: ir.Type) -> ir.Type | None:
    """None if it is refused."""
    value = call.value()
    try:
        return ir.infer_type(value, dict(zip(value.args, call.operands, strict=True)), _NO_MODULE)
    except ir.DiagnosticError:
        return None
    except Exception:  # The compiler will show it, if this case is chosen.
        return ir.TupleType((usual,))


def _type_by_reference(call: Call) -> ir.Type | None:
    """None if it is invalid."""
    try:
        return Reference(_NO_MODULE).type_of(call.value(), list(map(_zeros, call.operands)))
    except InvalidModuleError:
        return None


def _zeros(type_: ir.Type) -> Tree:
    if isinstance(type_, ir.TupleType):
        return tuple(map(_zeros, type_.fields))
    return Bounded.exactly(np.zeros(_fixed(type_)), type_.dtype)


def _fixed(type_: ir.TensorType) -> tuple[int, ...]:
    return tuple(size for size in type_.shape if isinstance(size, int))


def _finished(
    draw: Draw, call: Call, declared: ir.Type, *, is_absurd: bool = False
) -> tuple[Case, Expectation] | None:
    params: list[ir.Param] = []
    tensors: list[ir.TensorData] = []
    body: list[ir.Binding] = []

    def name_of(type_: ir.Type, value_class: str) -> str:
        if isinstance(type_, ir.TupleType):
            fields = ir.MakeTuple(tuple(name_of(each, value_class) for each in type_.fields))
            body.append(ir.Binding(f"t{len(body)}", type_, fields))
            return body[-1].name
        tensors.extend(draw_tensors(draw, value_class, type_.dtype, [_fixed(type_)]))
        params.append(ir.Param(f"x{len(params)}", type_))
        return params[-1].name

    # Few numbers are valid indices.
    roles = enumerate(ir.OPERATORS[call.op].operands)
    classes = {position: "ties" for position, role in roles if role == "indices"}
    args = [name_of(type_, classes.get(n, "positive")) for n, type_ in enumerate(call.operands)]
    body.append(ir.Binding("y", declared, ir.with_args(call.value(), args)))
    module = ir.Module((ir.Function(ir.ENTRY, tuple(params), tuple(body), "y"),))
    expectation = expect(module, [[tensor.array() for tensor in tensors]])
    if expectation.defect or is_absurd:
        return Case(module, (tuple(tensors),), expect="refuse"), expectation
    return None if expectation.problem else (Case(module, (tuple(tensors),)), expectation)
