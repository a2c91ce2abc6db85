"""Widens an operator's strict bound by what a contract allows around it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np

from fuzzir_compiler import ir
from fuzzir_compiler.ir import Array
from fuzzir_oracles.bounded import Bounded, Tree, format_of, leaves
from fuzzir_oracles.contract import STRICT, Contract
from fuzzir_oracles.numerics import arithmetic, folds
from fuzzir_oracles.numerics.flushing import maybe_flushed
from fuzzir_oracles.numerics.rounding import either_zero, forget, has_zero, rounded, settle, widen

_T = TypeVar("_T", bound=Tree)

_PRODUCTS = frozenset({"multiply", "square", "prelu", "leaky_relu"})
# The last product of these may overflow, unless it is fused with the sum that reads it.
_ENDING_IN_PRODUCT = _PRODUCTS | {"selu", "integer_power"}
_ARITHMETIC = _PRODUCTS | {"add", "subtract", "divide"}
_WRAPPING = frozenset({"add", "subtract", "multiply", "multiply_add", "square", "negative", "abs"})
_MAY_NOT_WRAP = frozenset({"int32", "int64", "uint32", "uint64"})
# Of the operators that move elements, these also make some.
_MAKERS = frozenset({"pad", "full", "full_like", "arange"})
# Their approximations lose accuracy with the operand's size.
_SCALED = frozenset({"sin", "cos", "tan", "gelu", "silu"})
_COMPOUND = frozenset({"gelu", "silu", "softplus", "log_add_exp", "multiply_add", "integer_power"})
# Functions that a compiler may build from exp and log, rounding to 16 bits on the way.
_BY_FORMULA = frozenset({"sigmoid", "sinh", "cosh", "asinh", "acosh", "atanh"})
# These return a zero as it is, and give zero for its subnormal neighbours too.
_KEEPING_ZERO = frozenset({"floor", "ceil", "trunc", "round", "relu"})
# The steps inside one operator at which a flush is allowed for, unless it sums more products.
_FLUSHES = 64
_SUMS_OF_PRODUCTS = frozenset(
    {"matmul", "einsum", "attention", "nll_loss", "cross_entropy", "lstm_cell", "gru_cell"}
    | {f"{kind}{rank}d" for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)}
)


def apply_rule(
    op: str,
    rule: Callable[..., _T],
    contract: Contract,
    operands: Sequence[Any],
    named: Mapping[str, Any],
) -> _T | Bounded:
    """Run the rule, and then widen its result by each relaxation that bears on the operator."""
    if contract is STRICT or (ir.OPERATORS[op].family == "shape" and op not in _MAKERS):
        return rule(contract, *operands, **named)
    if op in contract.bfloat16_flushes and operands and operands[0].dtype == "bfloat16":
        contract = replace(contract, subnormals=False)
    if not ir.OPERATORS[op].gives_tuple:
        return _with_relaxations(op, rule, contract, operands, named)
    count = len(leaves(rule(contract, *operands, **named)))
    rules = (partial(_one_result, rule, number) for number in range(count))
    return cast(_T, tuple(_with_relaxations(op, each, contract, operands, named) for each in rules))


def _one_result(rule: Callable[..., Tree], number: int, /, *args: Any, **named: Any) -> Bounded:
    return leaves(rule(*args, **named))[number]


def _with_relaxations(
    op: str,
    rule: Callable[..., Tree],
    contract: Contract,
    operands: Sequence[Any],
    named: Mapping[str, Any],
) -> Bounded:
    def evaluate(change: Callable[[Bounded], Bounded], **changed: Any) -> Bounded:
        def seen(x: Any) -> Any:
            return change(_as_seen(contract, x)) if isinstance(x, Bounded) and x.is_float else x

        others = {key: seen(value) for key, value in {**named, **changed}.items()}
        result = rule(contract, *map(seen, operands), **others)
        assert isinstance(result, Bounded)
        return result

    result = evaluate(lambda x: x)
    # A slope of 0 is a product by 0, and folds as one.
    is_by_zero = op == "leaky_relu" and named.get("alpha") == 0
    if op in contract.loses_nan or (is_by_zero and "multiply" in contract.loses_nan):
        result = forget(result, _meets_nan(op, result, operands, named))
    elif op == "prelu" and "multiply" in contract.loses_nan:
        is_flat = (operands[1].lo <= 0) & (operands[1].hi >= 0)
        result = forget(result, is_flat & _meets_nan(op, result, operands, named))
    if contract.equal_nans and op == "equal":
        result = forget(result, np.isnan(operands[0].lo) & np.isnan(operands[1].lo))
    if not contract.empty_windows and op.startswith("avg_pool") and not operands[0].lo.size:
        result = forget(result, np.isnan(result.lo))
    if not contract.wrapping and op != "where":
        result = _after_overflow(op, result, operands)
    if not result.is_float:
        if op in contract.loses_overflow:
            result = forget(result, _may_overflow(rule, operands[0], named))
        if op in _WRAPPING:
            result = unless_wrapped(contract, result, partial(rule, STRICT), operands)
        return result
    if op in contract.half_partials and result.dtype in ir.HALVES:
        narrow = rule(replace(contract, half_accumulator="own"), *operands, **named)
        assert isinstance(narrow, Bounded)
        result = arithmetic.either(result, narrow)
    if op in _BY_FORMULA and contract.half_formula_ulps and result.dtype in ir.HALVES:
        result = widen(result, contract.half_formula_ulps)
    if _may_go_unrounded(op, contract, result.dtype, operands):
        result = _with_unrounded(op, result, operands, evaluate, has_dtype="dtype" in named)
    if contract.reassociation and op in _ARITHMETIC:
        result = arithmetic.pick(_is_plainly_exact(result, operands), result, widen(result, 1))
    if op in contract.rescaled:
        result = arithmetic.either(result, evaluate(lambda x: widen(x, 2)))
    if contract.division_ulps and op == "divide":
        result = _by_reciprocal(result, operands[1], contract.division_ulps)
    if op in contract.approximated:
        result = _give_or_take(result, _approximation_error(op, contract, result, operands[0]))
    for name, dtype, tolerance in contract.tolerances:
        if (name, dtype) == (op, result.dtype):
            size = np.where(np.isfinite(result.lo), result.magnitude, 0)
            result = _give_or_take(result, tolerance * (1 + size))
    if not contract.subnormals:
        if ir.OPERATORS[op].family != "elementwise" or op in _COMPOUND:
            limits = format_of(contract.working_dtype(result.dtype))
            result = _give_or_take(result, _count_flushes(op, operands) * limits.smallest_normal)
        if op in _KEEPING_ZERO:
            result = _or_subnormal_operand(result, operands[0])
        result = maybe_flushed(result)
    return result


def _or_subnormal_operand(result: Bounded, x: Bounded) -> Bounded:
    """Code that tests for zero takes a subnormal for one, and may return it untouched."""
    is_subnormal = x.magnitude < format_of(x.dtype).smallest_normal
    return arithmetic.pick(is_subnormal, arithmetic.either(result, x), result)


def _count_flushes(op: str, operands: Sequence[Bounded]) -> int:
    """Each product may be flushed, and no sum has more of them than the operands have elements."""
    terms = sum(x.lo.size for x in operands) if op in _SUMS_OF_PRODUCTS else 0
    return max(_FLUSHES, terms)


def unless_wrapped(
    contract: Contract, result: Bounded, rule: Callable[..., Tree], operands: Sequence[Bounded]
) -> Bounded:
    """Unknown where `rule` may have overflowed, if the contract leaves that undefined."""
    if contract.wrapping or result.dtype not in _MAY_NOT_WRAP:
        return result
    wide = rule(*(arithmetic.cast(x, "float64") for x in operands))
    assert isinstance(wide, Bounded)
    # The margin is for float64's own rounding.
    fits = wide.magnitude < float(ir.extremes(result.dtype)[1] + 1) * (1 - 2**-40)
    if result.dtype in ir.UNSIGNED:
        # float64 may round a small negative difference of large numbers to 0, but it wraps high.
        fits &= (wide.lo >= 0) & (result.hi < wide.hi + 2.0**63)
    return forget(result, ~fits)


def fold_unless_wrapped(
    contract: Contract, fold: Callable[[Bounded], Bounded], terms: Bounded
) -> Bounded:
    """Over the last axis, in a kernel. A term that has overflowed may spoil even a max."""
    result = unless_wrapped(contract, fold(terms), fold, [terms])
    if contract.wrapping or terms.dtype not in _MAY_NOT_WRAP:
        return result
    return forget(result, np.asarray(terms.unknown.any(-1)))


def _after_overflow(op: str, result: Bounded, operands: Sequence[Any]) -> Bounded:
    """A compiler that takes overflow never to happen may then drop a max, a clip or a test."""
    for x in operands:
        if isinstance(x, Bounded) and x.dtype in _MAY_NOT_WRAP:
            is_elementwise = ir.OPERATORS[op].family == "elementwise"
            reached = x.unknown if is_elementwise else x.unknown.any()
            result = forget(result, np.broadcast_to(reached, result.shape))
    return result


def _as_seen(contract: Contract, x: Bounded) -> Bounded:
    """An operand as the target may see it: flushed to zero, or with the other sign of zero."""
    if not contract.subnormals:
        x = maybe_flushed(x)
    if contract.signed_zeros or not has_zero(x.lo, x.hi):
        return x
    return Bounded(*either_zero(x.lo, x.hi), x.dtype, is_known=x.is_known)


def _meets_nan(
    op: str, result: Bounded, operands: Sequence[Bounded], named: Mapping[str, Any]
) -> Array:
    nans = [np.isnan(x.lo) for x in operands]
    if op in ("argmax", "argmin"):
        rows = folds.rows_of(operands[0], [named["axis"] % operands[0].lo.ndim])
        return np.asarray(np.isnan(rows.lo).any(-1).reshape(result.shape))
    if op == "subtract":
        x, y = operands
        return np.asarray(np.isnan(result.lo) & ((nans[0] & nans[1]) | (x.lo == y.lo)))
    if ir.OPERATORS[op].family == "elementwise":
        masks = [np.broadcast_to(each, result.shape) for each in nans]
        return np.asarray(np.any([*masks, np.isnan(result.lo)], axis=0))
    return np.asarray(np.isnan(result.lo) & any(each.any() for each in nans))


def _may_overflow(rule: Callable[..., Tree], x: Bounded, named: Mapping[str, Any]) -> Array:
    def sizes(each: Any) -> Any:
        """No partial sum or product is larger than that of these."""
        if not isinstance(each, Bounded):
            return each
        return Bounded.exactly(np.maximum(arithmetic.cast(each, "float64").magnitude, 1))

    reach = rule(STRICT, sizes(x), **{key: sizes(value) for key, value in named.items()})
    assert isinstance(reach, Bounded)
    return np.asarray(~(reach.hi < float(ir.extremes(x.dtype)[1] + 1)))


def _may_go_unrounded(op: str, contract: Contract, dtype: str, operands: Sequence[Bounded]) -> bool:
    return (
        (contract.excess_precision and dtype in ir.HALVES)
        or (contract.fused_multiply_add and op in _ENDING_IN_PRODUCT)
        or (contract.reassociation and op in _ARITHMETIC)
        or (contract.fused_reciprocal and op == "divide" and _may_be_one(operands[0]))
    )


def _may_be_one(x: Bounded) -> bool:
    return x.lo.size == 1 and bool(x.lo.item() <= 1 <= x.hi.item())


def _with_unrounded(
    op: str,
    result: Bounded,
    operands: Sequence[Bounded],
    evaluate: Callable[..., Bounded],
    *,
    has_dtype: bool,
) -> Bounded:
    """An interval that holds the wider result lets the next operator see that one too."""
    dtype = result.dtype
    if dtype == "float64":
        # Nothing wider is at hand, but the exact result is within half an ulp.
        overflowed = np.isinf(result.lo)
        for x in operands:
            overflowed = overflowed & np.isfinite(x.lo) & (x.lo != 0)
        loose = forget(widen(result, 1), overflowed)
        return arithmetic.pick(_is_plainly_exact(result, operands), result, loose)
    wider = "float32" if dtype in ir.HALVES and op != "cast" else "float64"
    wide = evaluate(
        lambda x: Bounded(x.lo, x.hi, wider, is_known=x.is_known),
        **({"dtype": wider} if has_dtype else {}),
    )
    return arithmetic.either(result, _rounded_outward(wide.lo, wide.hi, dtype))


def _rounded_outward(lo: Array, hi: Array, dtype: str) -> Bounded:
    def end(values: Array, towards: float) -> Array:
        near = rounded(values, dtype)
        further = np.nextafter(near.astype(dtype), np.array(towards, dtype)).astype(np.float64)
        return np.where(near > values if towards < 0 else near < values, further, near)

    return settle(end(lo, -np.inf), end(hi, np.inf), dtype)


def _is_plainly_exact(x: Bounded, operands: Sequence[Bounded]) -> Array:
    """Zero, or a small integer made from sixteenths. 1 + 1e-30 and 1 / 0.1 only round to one."""
    is_whole = (x.lo == x.hi) & (x.lo == np.rint(x.lo))
    for operand in operands:
        is_whole = is_whole & ((x.lo == 0) | (operand.lo * 16 == np.rint(operand.lo * 16)))
    return np.asarray(is_whole & (x.magnitude < 2**-10 / format_of(x.dtype).roundoff))


def _by_reciprocal(quotient: Bounded, divisor: Bounded, ulps: float) -> Bounded:
    """The reciprocal itself may overflow, or be subnormal."""
    least, size = format_of(divisor.dtype).smallest_normal, divisor.magnitude
    extreme = ((size > 0) & (size < least)) | (np.isfinite(size) & (size > 1 / least))
    return forget(widen(quotient, ulps), np.broadcast_to(extreme, quotient.shape))


def _approximation_error(op: str, contract: Contract, result: Bounded, x: Bounded) -> Array:
    unit = 2 * contract.function_ulps * format_of(contract.working_dtype(x.dtype)).roundoff
    if op not in _SCALED:
        return np.asarray(unit)
    error = unit * np.maximum(np.where(np.isfinite(x.lo), x.magnitude, 0), 1)
    if op == "tan":
        return np.asarray(error * (1 + result.magnitude**2))
    return np.asarray(np.minimum(error, 2) if op in ("sin", "cos") else error)


def _give_or_take(x: Bounded, error: Array | float) -> Bounded:
    return settle(x.lo - error, x.hi + error, x.dtype, x)
