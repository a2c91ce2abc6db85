"""Disturbs the calls of a framework's own run, so that runs differ as correct compilers' may.

It knows an operator only by its name in ONNX or ATen. One that it does not know is taken to add up
many terms, which is the cautious guess.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fuzzir_compiler import ir
from fuzzir_compiler.ir import Array
from fuzzir_oracles.arrays import quietly
from fuzzir_oracles.bounded import format_of
from fuzzir_oracles.contract import Contract


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# In lower case, without underscores. They move, pick or compare values, and round nothing.
_EXACT = _names("""
abs all amax amin aminmax any argmax argmin argsort argwhere asstrided asstridedscatter bitcast
broadcastto bucketize cat ceil centercroppad channelshuffle clamp clampmax clampmin clip clone
compress concat concatfromsequence constant constantofshape constantpadnd copysign cummax cummin
depthtospace detach diagembed diagonalbackward diagonalscatter embedding eq equal expand eye eyelike
fill flatten flip floor fmax fmin frac full fulllike gather gatherelements gathernd ge
globalmaxpool greater greaterorequal gt hardmax hardtanh hardtanhbackward identity im2col index
indexcopy indexfill indexselect isinf isnan kthvalue le less lessorequal liftfresh liftfreshcopy
localscalardense lt maskedfill maskedscatter maskedselect max maximum maxpool maxpool2dwithindices
maxpool3dwithindices adaptivemaxpool2d median min minimum mode ne neg newfull newones newzeros
nextafter nonzero onehot ones oneslike optional optionalgetelement pad pixelshuffle pixelunshuffle
reducemax reducemin reflectionpad1d reflectionpad2d relu repeat replicationpad1d replicationpad2d
reshape reversesequence roll round scalartensor searchsorted selectbackward selectscatter
sequenceat sequenceconstruct sequenceinsert sgn shape sign signbit size slice slicebackward
slicescatter sort spacetodepth split splittosequence squeeze stack take threshold thresholdbackward
tile topk transpose tril trilu triu trunc unique unsafeview unsqueeze upsamplenearest2d where zero
zeros zeroslike maxunpool tensorscatter thresholdedrelu
""")
_CASTS = _names("cast castlike copy tocopy")
# They round once, or as if they did.
_ROUNDED_ONCE = _names("""
acos acosh add asin asinh atan atan2 atanh cos cosh dequantizelinear div erf erfc exp exp2 expm1
fmod leakyrelu log log10 log1p log2 mod mul pow prelu reciprocal remainder rsqrt rsub sigmoid sin
sinh sqrt sub tan tanh
""")
# Their usual formulas cancel, and err by an ulp of 1 or of the operand however small the result is.
_FORMULAS = _names("""
biasgelu celu elu fastgelu gelu hardsigmoid hardswish logaddexp logsigmoidforward logsoftmax mish
quickgelu selu silu softplus swish logaddexp2 logcumsumexp
""")
# Each element of the result takes a few steps on one element of each operand.
_ELEMENTWISE = _names("batchnormalization dynamicquantizelinear mean quantizelinear resize sum")
# A cancellation within these shows once their first operand is disturbed.
_SUMS = _names("""
adaptiveavgpool2d averagepool avgpool2d cumprod cumsum globalaveragepool logsumexp nansum prod
reducel1 reducel2 reducelogsum reducelogsumexp reducemean reduceprod reducesum reducesumsquare
safesoftmax softmax std var varmean
""")
# They take the root of a sum of squares, which magnifies an underflow.
_ROOTS = _names("""
cdistforward dist euclideandist linalgvectornorm norm pdistforward reducel2 std stdmean
""")
_RECURRENT = _names("gru lstm mkldnnrnnlayer rnn")
_PRODUCTS = _names("addmm addmv baddbmm bmm dot fusedmatmul gemm matmul mm mv")
_CONVOLUTIONS = _names("conv convolution convtranspose fusedconv")
# Parts of names. These subtract what they have divided or rotated, and so round on any operands.
_NEVER_EXACT = re.compile(r"norm|linalg|[dft]ft|^(?:cholesky|det|std|var)")

# They work out a coordinate, whose error grows with the axis and scales a neighbour's difference.
_RESAMPLERS = _names("""
deformconv gridsample gridsampler2d gridsampler3d resize roialign upsample upsamplebicubic2d
upsamplebilinear2d upsamplebilinear2daa upsamplelinear1d upsampletrilinear3d
""")
# By dtype, since NumPy is slow to give a dtype's name.
_FLOATS = {np.dtype(name): format_of(name) for name in ir.FLOATS}

# The size of a disturbance, in roundoffs. A real rounding has about 0.4.
_SIZE = 2.0
# A prime, so that the draws do not repeat along an axis.
_TABLE = np.random.default_rng(0).standard_normal(262_147).astype("float32")
_SAMPLE = 64


class Call(NamedTuple):
    name: str
    # Its float operands, in order.
    operands: Sequence[Array]
    # None where the framework does not say.
    is_elementwise: bool | None = None
    # Whether an attribute adds a step, as `alpha` does to torch's add.
    is_compound: bool = False


def is_rounded(array: object) -> bool:
    """Whether it is a tensor of a dtype in which arithmetic rounds."""
    return isinstance(array, np.ndarray) and (array.dtype.kind == "c" or array.dtype in _FLOATS)


def plain_name(operator: str) -> str:
    return operator.replace("_", "").lower().removeprefix("foreach")


def is_exact(name: str) -> bool:
    return name in _EXACT


class Disturbance:
    """One run's. It changes arrays in place. `strength` multiplies its size.

    A strong one also loses every result that could overflow on the way, in some order of summing,
    and every square that could underflow before a root.
    """

    def __init__(self, contract: Contract, seed: int, strength: float = 1.0) -> None:
        self._random, self._size = np.random.default_rng(seed), _SIZE * strength
        self._is_strong = strength > 1
        self._flushes, self._skips_roundings = not contract.subnormals, contract.excess_precision
        tolerated = (name for name, _, _ in contract.tolerances)
        self._approximated = _FORMULAS | set(map(plain_name, (*contract.approximated, *tolerated)))

    def operand_of(self, call: Call) -> int | None:
        """The one to disturb, so that a cancellation within the call shows in its result."""
        is_simple = call.name in _ROUNDED_ONCE and not call.is_compound
        if call.name in _EXACT or call.name in _CASTS or is_simple or not call.operands:
            return None
        if _cancels_exactly(call):
            return None
        # Of a product, a factor and not the bias.
        return max(len(call.operands) - 2, 0) if call.name in _PRODUCTS else 0

    def disturb_operand(self, call: Call, copy: Array) -> None:
        self._disturb(copy, _growth(call, copy), None)

    def disturb_result(self, call: Call, result: Array) -> None:
        if call.name in _EXACT or not result.size:
            return
        if call.name in _CASTS and call.operands and _holds(result, call.operands[-1]):
            return
        if self._is_strong and (_may_overflow_inside(call, result) or _may_spread_nan(call)):
            result[...] = np.nan
            return
        if self._is_strong and call.name in _ROOTS and result.dtype in _FLOATS:
            self._lose_squares(call, result)
        growth = _growth(call, result)
        if self._has_floor(call):
            self._disturb(result, growth, _floor(call, result))
        elif call.name in _RESAMPLERS and call.operands and not _is_short(result):
            x = call.operands[0]
            largest = np.abs(x).max(initial=0, where=np.isfinite(x))
            self._disturb(result, growth, np.asarray(float(largest) * max(x.shape[-3:]) / 4))
        elif not _is_short(result) or self._is_short_by_rounding(call):
            floor = growth * _usual_size(call, result) if _is_opaque(call) else None
            self._disturb(result, growth, floor)

    def disturb_as_float32(self, call: Call, result: Array) -> None:
        """For a float64 formula whose constants may be float32's."""
        ratio = format_of("float32").roundoff / format_of("float64").roundoff
        self._disturb(result, 1.0, ratio * _floor(call, result))

    def _is_short_by_rounding(self, call: Call) -> bool:
        """A 16-bit value over a copy of itself is not 1 if only one of them was rounded."""
        if not self._skips_roundings or call.name != "div" or len(call.operands) != 2:
            return False
        return all(x.itemsize == 2 and not _is_short(x) for x in call.operands)

    def _has_floor(self, call: Call) -> bool:
        is_derivative = bool(call.is_elementwise) and call.name.endswith("backward")
        return is_derivative or call.name in self._approximated

    @quietly
    def _lose_squares(self, call: Call, root: Array) -> None:
        limits = format_of("float64" if root.dtype == "float64" else "float32")
        underflow = limits.smallest_normal if self._flushes else limits.smallest
        values = root.astype("float64")
        lost_share = (math.sqrt(_count_terms(call, root) * underflow) / values) ** 2
        root[...] = values * np.sqrt(np.maximum(1 - lost_share, 0))

    @quietly
    def _disturb(self, array: Array, growth: float, floor: Array | None) -> None:
        """By a share of each element. `floor` is a further size to err in proportion to."""
        if array.dtype.kind == "c":
            size = np.abs(array) + (0 if floor is None else floor)
            self._disturb(array.real, growth, size)
            self._disturb(array.imag, growth, size)
            return
        limits = _FLOATS[array.dtype]
        wide = "float64" if array.dtype == "float64" else "float32"
        working = format_of(wide).roundoff
        values = array.astype(wide, copy=False)
        error = np.abs(values) * (self._size * max(limits.roundoff, working * growth))
        if floor is not None:
            error += self._size * working * floor.astype(wide)
        error += (values != 0) * (limits.smallest_normal if self._flushes else limits.smallest)
        # Part of it is common to the tensor, as is a biased function's error, or a scale's.
        noise = self._draws(values.shape) + np.copysign(np.float32(0.5), values) * self._draws(())
        moved = np.clip(values + error * noise, -limits.largest, limits.largest)
        np.copyto(array, moved, casting="unsafe", where=np.isfinite(moved) & np.isfinite(values))

    def _draws(self, shape: tuple[int, ...]) -> Array:
        start, count = int(self._random.integers(_TABLE.size)), math.prod(shape)
        if start + count <= _TABLE.size:
            return _TABLE[start : start + count].reshape(shape)
        return np.resize(np.roll(_TABLE, -start), shape)


def _factors(call: Call) -> Sequence[Array]:
    """The operands whose elements multiply to give the terms of its sums, if those are known."""
    name, operands = call.name, call.operands
    if name in _PRODUCTS or name == "addbmm":
        return operands[-2:]
    if name in ("einsum", "trilinear"):
        return operands
    if name in _CONVOLUTIONS or name == "convolutionbackward" or "attention" in name:
        return operands[:2]
    if "norm" in name or name in ("reducel2", "reducesumsquare", "std", "var", "varmean"):
        return [*operands[:1]] * 2
    if (name in _SUMS and "softmax" not in name and "exp" not in name) or name in ("sum", "mean"):
        return operands[:1]
    return ()


def _cancels_exactly(call: Call) -> bool:
    """Whether its operands are short, and so small and few that no order of summing rounds."""
    if _NEVER_EXACT.search(call.name) or not all(map(_is_short, call.operands)):
        return False
    if factors := _factors(call):
        largest = math.prod(map(_count_steps, factors))
    else:
        largest = max(map(_count_steps, call.operands))
    is_wide = call.operands[0].real.dtype == "float64"
    roundoff = format_of("float64" if is_wide else "float32").roundoff
    # As if it gave one element. Half of the range is left for a bias.
    return largest * _count_terms(call, np.zeros(())) * roundoff <= 0.5


@quietly
def _count_steps(short: Array) -> float:
    """Its largest element, in ones if all are whole and otherwise in eighths."""
    parts = np.stack([short.real, short.imag]) if short.dtype.kind == "c" else short
    size = np.abs(parts.astype("float64"))
    size = size[size < format_of(parts.dtype.name).largest]
    return float(size.max(initial=0)) * (1 if (size == np.rint(size)).all() else 8)


def _may_overflow_inside(call: Call, result: Array) -> bool:
    if not (factors := _factors(call)):
        return False
    sizes = (np.abs(x.astype("complex128" if x.dtype.kind == "c" else "float64")) for x in factors)
    largest = math.prod(float(x.max(initial=0, where=np.isfinite(x))) for x in sizes)
    limit = format_of("float64" if result.real.dtype == "float64" else "float32").largest
    return largest * _count_terms(call, result) > limit


def _may_spread_nan(call: Call) -> bool:
    """A neighbour whose weight is 0 may be read or not, and 0 times an infinity is NaN."""
    interpolates = call.name in _RESAMPLERS and call.name not in ("resize", "upsample")
    return interpolates and not all(np.isfinite(x).all() for x in call.operands)


def _is_opaque(call: Call) -> bool:
    """Whether it may cancel in steps that no operand shows, as a norm or a transform does."""
    known = (_ROUNDED_ONCE, _CASTS, _SUMS, _PRODUCTS, _CONVOLUTIONS, {"sum", "mean"})
    is_norm = "norm" in call.name
    return not any(call.name in names for names in known) and (is_norm or not call.is_elementwise)


def _usual_size(call: Call, result: Array) -> Array:
    """Of an element. A recurrent cell's gates err by an ulp of 1."""
    sample = np.abs(result.flat[:: max(result.size // 4096, 1)]).astype("float64")
    size = np.mean(sample, where=np.isfinite(sample)) if np.isfinite(sample).any() else 0.0
    return np.asarray(max(size, 1.0) if call.name in _RECURRENT else size)


def _floor(call: Call, result: Array) -> Array:
    first = call.operands[0] if call.operands else result
    size = np.abs(first if first.shape == result.shape else result)
    if call.name.endswith("backward"):
        return np.asarray(size)  # The first operand is the gradient, which scales the error.
    return np.asarray(np.ones((), "float32") if call.name in _ROUNDED_ONCE else np.maximum(size, 1))


def _growth(call: Call, result: Array) -> float:
    """How many roundings a sum of that many terms comes to. Equal terms round alike."""
    terms = _count_terms(call, result)
    return max(1.0, math.sqrt(terms) / 2 + terms / 512)


def _count_terms(call: Call, result: Array) -> int:
    name, operands = call.name, call.operands
    is_known = name in _ROUNDED_ONCE or name in _CASTS or name in _FORMULAS - {"logsoftmax"}
    is_elementwise = name in _ELEMENTWISE if call.is_elementwise is None else call.is_elementwise
    if not operands or is_known or is_elementwise:
        return 1
    first = operands[0]
    if name in _PRODUCTS:
        return max((operands[-2] if len(operands) > 1 else first).shape[-1:], default=1)
    if name in _CONVOLUTIONS and len(operands) > 1:
        return math.prod(operands[1].shape[1:])
    if name == "convolutionbackward":
        return max(first.size // max(first.shape[1], 1), math.prod(operands[-1].shape[1:]))
    over_image = math.prod(first.shape[2:]) if "norm" in name and "layer" not in name else 1
    return max(*first.shape, first.size // max(result.size, 1), over_image)


def _holds(result: Array, operand: Array) -> bool:
    """Whether a cast to the result's dtype loses nothing."""
    return result.dtype == operand.dtype or result.itemsize > operand.itemsize


@quietly
def _is_short(array: Array) -> bool:
    """Whether it holds only masks, counts and the like, which no rounding has touched."""
    if array.dtype.kind == "c":
        return _is_short(array.real) and _is_short(array.imag)
    limits = _FLOATS[array.dtype]

    def are_short(values: Array) -> bool:
        size = np.abs(values.astype("float64"))
        is_whole = (size * 8 == np.rint(size * 8)) & (size * 16 * limits.roundoff < 1)
        return bool((is_whole | ~(size < limits.largest)).all())

    return are_short(array.flat[:_SAMPLE]) and are_short(array)
