"""Tells the results that an algebraic rewrite changes by design from those that it spoils.

XLA's simplifier, for one, goes by the identities of real numbers, so that log(exp(100.0)) is 100
and not infinity. On finite values such an identity can change a result in two ways only: by
rounding differently, or by moving an overflow or an underflow.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fuzzir.case import Case
from fuzzir.case.excerpts import Trace, traces_of
from fuzzir_compiler import ir
from fuzzir_oracles.bounded import Bounded, format_of, leaves
from fuzzir_oracles.outcome import Failure


class _Factors(NamedTuple):
    """Of a chain of products and quotients: the logs of its factors above 1, and below."""

    growth: ir.Array
    decay: ir.Array

    @classmethod
    def of(cls, x: Bounded) -> "_Factors":
        size = x.magnitude
        logs = np.log(np.where(np.isfinite(size) & (size > 0), size, 1))
        return cls(np.maximum(logs, 0), np.maximum(-logs, 0))

    def times(self, other: "_Factors") -> "_Factors":
        return _Factors(self.growth + other.growth, self.decay + other.decay)

    def inverse(self) -> "_Factors":
        return _Factors(self.decay, self.growth)


def may_be_by_design(case: Case, failure: Failure) -> bool:
    """For a failure that goes away without the rewrite."""
    traces = traces_of(case)
    floats = [x for trace in traces for x in leaves(*trace.values()) if x.is_float]
    if not floats:
        return False
    if _is_rounding(failure, floats) or any(map(_is_extreme, floats)):
        return True
    return any(
        _overflows(case.module, trace) or _factors_leave_range(case.module, trace)
        for trace in traces
    )


def _is_rounding(failure: Failure, floats: list[Bounded]) -> bool:
    """An exponential magnifies its operand's rounding, by at most the log of the largest float."""
    limits = [format_of(dtype) for dtype in {x.dtype for x in floats}]
    return failure.error <= max(2 * each.roundoff * math.log(each.largest) for each in limits)


def _is_extreme(x: Bounded) -> bool:
    """Whether it has a finite value whose square overflows or underflows."""
    limits, size = format_of(x.dtype), x.magnitude
    is_large = np.isfinite(size) & (size > np.sqrt(limits.largest))
    return bool((is_large | ((size > 0) & (size < np.sqrt(limits.smallest_normal)))).any())


def _calls_in(
    module: ir.Module, trace: Trace
) -> Iterator[tuple[ir.Function, ir.Binding, ir.OpCall, Bounded]]:
    """Each call of an operator that ran and gave one tensor, with that tensor."""
    for function in module.functions:
        for binding in function.body:
            call, result = binding.value, trace.get((function.name, binding.name))
            if isinstance(call, ir.OpCall) and isinstance(result, Bounded):
                yield function, binding, call, result


def _overflows(module: ir.Module, trace: Trace) -> bool:
    """Whether an operator makes an infinity of finite operands, other than at a pole at zero."""
    for function, _, call, result in _calls_in(module, trace):
        is_new = np.isinf(result.magnitude.astype(float))
        for x in leaves(*(trace[function.name, arg] for arg in call.args)):
            is_plain = np.isfinite(x.magnitude) & (x.magnitude != 0)
            is_elementwise = ir.OPERATORS[call.op].family == "elementwise"
            is_new = is_new & (is_plain if is_elementwise else is_plain.any())
        if call.args and is_new.any():
            return True
    return False


def _factors_leave_range(module: ir.Module, trace: Trace) -> bool:
    """Whether some grouping of a chain does, as (a * d) / (b * c) may for (a / b) / (c / d)."""
    chains: dict[tuple[str, str], _Factors] = {}

    def factors(key: tuple[str, str]) -> _Factors:
        return chains.get(key) or _Factors.of(leaves(trace[key])[0])

    for function, binding, call, result in _calls_in(module, trace):
        if call.op not in ("multiply", "divide", "square") or not result.is_float:
            continue
        left, right = (factors((function.name, call.args[n])) for n in (0, -1))
        chain = left.times(right.inverse() if call.op == "divide" else right)
        if (np.maximum(*chain) > -math.log(format_of(result.dtype).smallest_normal)).any():
            return True
        chains[function.name, binding.name] = chain
    return False
