"""Runs a program on points: in its own dtypes, in float64, and in float64 with disturbed values.

The runs go in step, one operator at a time. After each, their spread gives an interval, and the
next operator's bounds on those intervals show whether it is near a jump, a pole or an overflow.
"""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fuzzir_compiler import ir
from fuzzir_compiler.ir import Array
from fuzzir_oracles.baseline import noise
from fuzzir_oracles.bounded import Bounded, Tree, format_of, leaves
from fuzzir_oracles.contract import STRICT, Contract
from fuzzir_oracles.errors import TooLargeError, UndefinedError
from fuzzir_oracles.numerics.arithmetic import either
from fuzzir_oracles.numerics.flushing import is_subnormal, may_flush
from fuzzir_oracles.numerics.rounding import either_zero, rounded, settle, widen
from fuzzir_oracles.reference import layers
from fuzzir_oracles.reference.arguments import arranged
from fuzzir_oracles.reference.graph import Reference
from fuzzir_oracles.reference.origins import Traced, mapped, origin_of
from fuzzir_oracles.reference.sizes import Variables, allocatable_shape

DISTURBED_RUNS = 8
# Each element of a tensor takes about 100 bytes.
_MOST_ELEMENTS = 2**24


class _Estimate(Traced):
    """A float tensor's intervals, with its value in each run. `wide[0]` is the undisturbed one."""

    __slots__ = ("plain", "wide")

    def __init__(self, bounds: Bounded, plain: Array, wide: Array) -> None:
        super().__init__(bounds, origin_of(bounds))
        self.plain, self.wide = plain, wide


class Baseline(Reference):
    """As `Reference`, but its intervals hold what rounding is likely to do, and not all it can."""

    def __init__(self, module: ir.Module, contract: Contract = STRICT) -> None:
        super().__init__(module, contract)
        self._allowed, self._strict = Reference(module, contract), Reference(module)
        # A fixed seed, so that a case has one verdict.
        self._random = np.random.default_rng(0)

    def value(self, binding: ir.Binding, args: Sequence[Tree], sizes: Variables) -> Tree:
        call = binding.value
        is_gradient = isinstance(call, ir.Call) and call.gradient
        if not (is_gradient or isinstance(call, ir.OpCall | ir.View | ir.CallTIR)):
            return super().value(binding, args, sizes)
        if isinstance(call, ir.OpCall) and call.op == "softmax":
            args = [mapped(functools.partial(_masked, call), arg) for arg in args]
        try:
            bounds = (self._allowed.value if is_gradient else self._bounds)(binding, args, sizes)
        except TooLargeError:
            if all(x.is_known for x in leaves(*args)):
                raise
            return _unknown(binding.type, sizes)
        if not any(x.is_float and _is_ranged(x).any() for x in leaves(bounds)):
            return bounds
        if any(x.lo.size > _MOST_ELEMENTS for x in leaves(bounds)):
            raise TooLargeError(f"{binding.name} has more than {_MOST_ELEMENTS} elements")
        estimates = None
        if not is_gradient:
            # A disturbed index in a kernel may be out of range.
            with contextlib.suppress(UndefinedError):
                estimates = self._estimates(binding, args, sizes, leaves(bounds))
        found = iter(estimates or map(self._anywhere_in, leaves(bounds)))
        return mapped(lambda _: next(found), bounds)

    def _either(self, x: Bounded, y: Bounded) -> Bounded:
        return self._anywhere_in(either(x, y))

    def _bounds(self, binding: ir.Binding, args: Sequence[Tree], sizes: Variables) -> Tree:
        """On the operands' intervals. A power has bounds only on each side of zero apart."""
        bounds, call = super().value(binding, args, sizes), binding.value
        if not (isinstance(call, ir.OpCall) and call.op == "power"):
            return bounds
        x, exponent = leaves(*args)
        spans = _is_ranged(x) & np.signbit(x.lo) & ~np.signbit(x.hi)
        if not spans.any():
            return bounds
        ends = (x.lo, np.where(spans, -0.0, x.hi)), (np.where(spans, 0.0, x.lo), x.hi)
        sides = [
            self._allowed.value(binding, [Bounded(*e, x.dtype), exponent], sizes) for e in ends
        ]
        return either(*leaves(*sides))

    def _estimates(
        self, binding: ir.Binding, args: Sequence[Tree], sizes: Variables, bounds: list[Bounded]
    ) -> list[Bounded]:
        """One for each tensor of the result."""
        call = binding.value
        is_kernel = isinstance(call, ir.CallTIR)
        op = call.op if isinstance(call, ir.OpCall) else "kernel" if is_kernel else "reshape"
        points = [mapped(_plain, arg) for arg in args]
        if is_kernel:
            # On points, the roundings inside a kernel would leave no trace in its bounds.
            points = [mapped(lambda x: widen(x, 1) if x.is_float else x, arg) for arg in points]
        allowed = strict = leaves(self._allowed.value(binding, points, sizes))
        terms, partial = 1, np.zeros(())
        is_rounded = is_kernel or noise.rounds(op)
        if is_rounded and isinstance(call, ir.OpCall):
            operands, named = arranged(call, points)
            terms = noise.count_terms(op, operands, named, bounds[0])
            partial = noise.largest_partial_sum(op, operands, named)
        if terms > 1 and self._contract != STRICT:
            strict = leaves(self._strict.value(binding, points, sizes))
        runs = self._wide_runs(binding, args, sizes)
        # Bounds on intervals are as good as the runs, unless the errors of several values meet.
        is_mixing = is_kernel or terms > 1 or (is_rounded and len(args) > 1)
        estimates = []
        for number, each in enumerate(bounds):
            if not each.is_float:
                estimates.append(each)
                continue
            wide, error = np.stack([run[number] for run in runs]), np.zeros(each.shape)
            spread = _spread(wide)
            if is_rounded:
                error = noise.rounding_error(
                    op,
                    strict[number],
                    allowed[number],
                    self._contract,
                    terms=terms,
                    partial=partial,
                    spread=spread,
                )
            plain = rounded(np.asarray(allowed[number].centre), each.dtype)
            error = error + _folding_error(each, allowed[number])
            jump = noise.jump_error(op, each, wide[0], spread + error)
            estimate = self._disturbed(each, plain, wide, error + jump)
            estimates.append(_narrowed(estimate, error) if is_mixing else estimate)
        return estimates

    def _wide_runs(
        self, binding: ir.Binding, args: Sequence[Tree], sizes: Variables
    ) -> list[list[Array]]:
        """The result's tensors in each run. A kernel keeps the dtypes that its buffers declare."""
        call = binding.value
        if isinstance(call, ir.OpCall) and call.op == "cast":
            binding = replace(binding, value=replace(call, attrs=(("dtype", "float64"),)))

        def run(number: int) -> list[Array]:
            def point(x: Bounded) -> Bounded:
                values = x.wide[number] if isinstance(x, _Estimate) else _plain(x).lo
                # No small disturbance stands for a flush, so every other run makes it.
                if number % 2 and may_flush(self._contract, x):
                    values = np.where(is_subnormal(values, x.dtype), 0.0, values)
                is_widened = x.is_float and not isinstance(call, ir.CallTIR)
                return Bounded(values, values, "float64" if is_widened else x.dtype)

            result = self._strict.value(binding, [mapped(point, arg) for arg in args], sizes)
            return [x.centre for x in leaves(result)]

        if any(isinstance(x, _Estimate) or may_flush(self._contract, x) for x in leaves(*args)):
            return [run(number) for number in range(1 + DISTURBED_RUNS)]
        return [run(0)] * (1 + DISTURBED_RUNS)

    def _disturbed(self, bounds: Bounded, plain: Array, wide: Array, error: Array) -> _Estimate:
        # Where the bounds are a point, or a run has left the operator's domain, they must do.
        is_ranged = _is_ranged(bounds)
        is_usable = is_ranged & np.isfinite(wide).all(0) & np.isfinite(plain + error)
        middle = _plain(bounds).lo
        plain, wide = np.where(is_usable, plain, middle), np.where(is_usable, wide, middle)
        error = np.where(is_usable, error, np.where(is_ranged, bounds.radius, 0))
        if error.any():
            moved = wide[1:] + error * self._draws(wide[0])
            # A run stops at a zero that the bounds do not cross, or it would jump over that value.
            is_across = ((bounds.lo >= 0) & (moved < 0)) | ((bounds.hi <= 0) & (moved > 0))
            # From that zero itself it turns back, or by chance no run would leave it.
            stopped = np.where(wide[0] == 0, -moved, 0)
            wide[1:] = np.where(error > 0, np.where(is_across, stopped, moved), wide[1:])
        return _Estimate(bounds, plain, wide)

    def _anywhere_in(self, bounds: Bounded) -> Bounded:
        """For a result that has only its bounds: the runs scatter as far as those reach."""
        if not bounds.is_float:
            return bounds
        middle = _plain(bounds).lo
        wide = np.stack([middle] * (1 + DISTURBED_RUNS))
        return self._disturbed(bounds, middle, wide, bounds.radius)

    def _draws(self, values: Array) -> Array:
        """Part of each is common to the tensor, as is a biased function's error, or a scale's."""
        own = self._random.standard_normal((DISTURBED_RUNS, *values.shape))
        shift, scale = self._random.normal(0, 0.5, (2, DISTURBED_RUNS, *[1] * values.ndim))
        return np.asarray(own + shift + scale * np.sign(values))


def intersection(bounds: Bounded, estimate: Bounded) -> Bounded:
    """Where the two have nothing in common, `bounds` stands."""
    is_apart = ~((estimate.lo <= bounds.hi) & (estimate.hi >= bounds.lo))
    lo = np.where(~is_apart & (estimate.lo > bounds.lo), estimate.lo, bounds.lo)
    hi = np.where(~is_apart & (estimate.hi < bounds.hi), estimate.hi, bounds.hi)
    if bounds.is_float:
        is_nan = bounds.unknown & np.isnan(estimate.lo)
        lo, hi = np.where(is_nan, np.nan, lo), np.where(is_nan, np.nan, hi)
    return Bounded(lo, hi, bounds.dtype, is_known=bounds.is_known)


def _narrowed(x: _Estimate, error: Array) -> _Estimate:
    """To a multiple of the runs' spread. `error` is what the last operator added to it."""
    is_ranged, spread = _is_ranged(x), _spread(x.wide)
    if not is_ranged.any():
        return x
    # A few runs may lie close by chance, so no element gets less than the tensor's usual spread.
    growth = np.median((spread / error)[is_ranged])
    pooled = np.maximum(np.median(spread[is_ranged]), error * max(growth, 1))
    reach = noise.MULTIPLE * np.maximum(np.maximum(spread, pooled), np.abs(x.plain - x.wide[0]))
    ends = either_zero(rounded(x.wide[0] - reach, x.dtype), rounded(x.wide[0] + reach, x.dtype))
    likely = settle(*ends, x.dtype, unknown=np.asarray(~is_ranged | ~np.isfinite(reach)))
    return _Estimate(Traced(intersection(x, likely), x.origin), x.plain, x.wide)


def _folding_error(bounds: Bounded, unfolded: Bounded) -> Array:
    """The disturbance that stands for folding the call into weights, by a plain run that does."""
    origin = origin_of(bounds)
    if origin.layer is None or not origin.is_folded:
        return np.zeros(())
    layer = origin.layer._replace(x=_plain(origin.layer.x))
    folded = layers.bounds_of(layer, otherwise=unfolded)
    return np.asarray(np.abs(folded.centre - unfolded.centre) / (noise.MULTIPLE / 4))


def _masked(softmax: ir.OpCall, x: Bounded) -> Bounded:
    """With -inf for the scores that a model masks with its dtype's least number.

    Both have a weight of 0, but the bounds of the second overflow, and leave the row unknown.
    """
    axis = arranged(softmax, [x])[1]["axis"]
    if not x.is_float or not x.lo.size or not -len(x.shape) <= axis < len(x.shape):
        return x
    largest = format_of(x.dtype).largest
    is_masked = (x.hi < -largest / 2) & (x.lo.max(axis, keepdims=True) > -largest / 4)

    def hide(values: Array) -> Array:
        return np.where(is_masked, -np.inf, values)

    bounds = x.moved(hide)
    return _Estimate(bounds, hide(x.plain), hide(x.wide)) if isinstance(x, _Estimate) else bounds


def _spread(wide: Array) -> Array:
    """The root mean square of the disturbed runs' distances from the undisturbed one."""
    distances = np.abs(wide[1:] - wide[0])
    # Scaled, or the squares would leave float64's range.
    largest = distances.max(0)
    shares = distances / np.where(largest > 0, largest, 1)
    return np.asarray(largest * np.sqrt((shares * shares).mean(0)))


def _is_ranged(x: Bounded) -> Array:
    """Where a float is neither one value nor unknown."""
    return np.asarray((x.lo < x.hi) & np.isfinite(x.lo))


def _plain(x: Bounded) -> Bounded:
    """Its value in the plain run. What depends on an unknown element is unknown, so any will do."""
    if isinstance(x, _Estimate):
        return Bounded(x.plain, x.plain, x.dtype)
    return x if x.is_exact else Bounded.exactly(x.sample())


def _unknown(type_: ir.Type, sizes: Variables) -> Tree:
    if isinstance(type_, ir.TupleType):
        return tuple(_unknown(field, sizes) for field in type_.fields)
    shape = allocatable_shape(type_, sizes, "a result")
    lo, hi = (np.full(shape, end) for end in ir.extremes(type_.dtype))
    return Bounded(lo, hi, type_.dtype)
