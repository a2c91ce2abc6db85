"""The elements of an ONNX node's results that are *open*: any value is right for them.

The specification does not give them, or gives them in ways that contradict each other.
"""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from fuzzir.run.baselines import onnx_windows
from fuzzir.run.baselines.onnx_calls import NodeCall, call_of
from fuzzir.run.baselines.onnx_cells import recurrent
from fuzzir.run.baselines.onnx_definitions import rows_of
from fuzzir.run.baselines.onnx_nodes import CannotRun, NodeRunner, Operands, Value
from fuzzir.run.baselines.onnx_resize import doubtful_elements, is_dyadic, is_near_jump
from fuzzir.run.baselines.onnx_rules import (
    CONVOLUTIONS,
    ON_INVALID,
    POOLS,
    Rule,
    entry,
    floats_of,
    has_nan,
    is_integer,
)
from fuzzir_compiler.ir import Array
from fuzzir_oracles.arrays import quietly
from fuzzir_oracles.baseline.disturbance import is_rounded
from fuzzir_oracles.bounded import format_of

_OPEN: dict[str, list[Rule]] = defaultdict(list)


def _widened(call: NodeCall) -> NodeCall:
    inputs = (x.astype("float64") if is_rounded(x) else x for x in call.inputs)
    return call._replace(inputs=tuple(inputs))


# Special values.


@entry(
    _OPEN,
    """Celu Clip Elu HardSigmoid HardSwish LeakyRelu Max Min PRelu Relu Selu Shrink Sign
    ThresholdedRelu""",
    "how NaN compares",
)
def _at_nan(call: NodeCall) -> Any:
    return sum(map(np.isnan, floats_of(call)), start=False) > 0


entry(
    _OPEN,
    "ArgMax ArgMin GlobalMaxPool Hardmax MaxPool ReduceMax ReduceMin TopK",
    "how NaN compares",
)(has_nan)


@entry(_OPEN, "Clip", "whether a bound that is left out clips an infinity")
def _at_unbounded_infinity(call: NodeCall) -> Any:
    x = call.inputs[0]
    is_below, is_above = (
        (x == -np.inf) & (call.input(1) is None),
        (x == np.inf) & (call.input(2) is None),
    )
    return call.opset >= 11 and is_below | is_above


@entry(_OPEN, "GeGLU Gelu HardSwish Mish Softsign SwiGLU Swish", "a formula's limit")
def _at_infinity(call: NodeCall) -> Any:
    return np.isinf(call.inputs[0])


@entry(_OPEN, "Mish Softplus", "a formula that overflows on the way")
def _at_large(call: NodeCall) -> Any:
    return np.isposinf(np.exp(call.inputs[0]))


@entry(_OPEN, "GRU LSTM RNN", "a formula that overflows on the way")
def _may_overflow_softplus(call: NodeCall) -> bool:
    if "Softplus" not in call.attributes.get("activations", ()):
        return False
    x, weights, recurrences = (abs(each) for each in _widened(call).inputs[:3])
    states = abs(recurrent(_widened(call))[0])
    largest = x.max() * weights.sum(-1).max() + states.max() * recurrences.sum(-1).max()
    return bool(largest > np.log(format_of(call.inputs[0].dtype.name).largest))


@entry(_OPEN, "LogCumSumExp ReduceLogSumExp", "a formula that overflows on the way")
def _has_large(call: NodeCall) -> bool:
    limit = np.log(format_of(call.inputs[0].dtype.name).largest) - np.log(call.inputs[0].size + 1)
    return bool((np.abs(call.inputs[0]) > limit).any())


@entry(_OPEN, "LpPool", "a formula that overflows or underflows on the way")
def _has_extreme_powers(call: NodeCall) -> Any:
    """The powers of 16-bit floats are expected to have the range of float32."""
    limits = format_of("float64" if call.inputs[0].dtype == "float64" else "float32")
    norms = onnx_windows.lp_pool(_widened(call))[0]
    total = norms ** call.attributes["p"]
    is_tiny = (norms > 0) & (total < limits.smallest_normal / limits.roundoff)
    return is_tiny | (total > limits.largest)


@entry(
    _OPEN,
    """AffineGrid AveragePool BatchNormalization Conv ConvTranspose DFT DeformConv Det
    DynamicQuantizeLinear Einsum GRU Gemm GlobalLpPool GridSample GroupNormalization
    InstanceNormalization LRN LSTM LayerNormalization LpNormalization LpPool
    MeanVarianceNormalization NegativeLogLikelihoodLoss RMSNormalization RNN ReduceL2 Resize
    RoiAlign RotaryEmbedding STFT SoftmaxCrossEntropyLoss""",
    "which steps a value that is not finite goes through",
)
def _has_non_finite(call: NodeCall) -> bool:
    return not all(np.isfinite(x).all() for x in floats_of(call))


@entry(_OPEN, "Attention", "which steps a value that is not finite goes through")
def _has_non_finite_beside_mask(call: NodeCall) -> bool:
    others = call._replace(inputs=call.inputs[:3] + call.inputs[4:])
    return has_nan(call) or _has_non_finite(others)


@entry(_OPEN, "LogSoftmax Softmax", "a row whose greatest element is not finite")
def _in_unbounded_row(call: NodeCall) -> Any:
    x, axis = rows_of(call)
    is_open = ~np.isfinite(x.max(axis, keepdims=True, initial=-np.inf))
    return np.broadcast_to(is_open, x.shape).reshape(call.inputs[0].shape)


@entry(_OPEN, "Div Pow Reciprocal", "the sign of a zero")
def _at_pole(call: NodeCall) -> Any:
    """No operator promises a zero's sign, and these would make an infinity's of it."""
    x, y = call.inputs[0], call.inputs[-1]
    return (x == 0) & (y < 0) if call.operator == "Pow" else (y == 0)


@entry(_OPEN, "BitCast", "the bits of a zero, a NaN or a bool")
def _has_several_encodings(call: NodeCall) -> Any:
    x = call.inputs[0]
    if call.attributes["to"] == onnx.TensorProto.BOOL:
        return x.view("uint8") > 1
    return is_rounded(x) and (x == 0) | np.isnan(x)


@entry(_OPEN, "QuantizeLinear", "the quantised form of NaN")
def _quantises_nan(call: NodeCall) -> Any:
    return np.isnan(call.inputs[0]) | (call.inputs[1] == 0).any()


# Integers.


@entry(_OPEN, "Cast CastLike", "a cast of a float that is out of range")
def _is_out_of_range(call: NodeCall) -> Any:
    x, code = call.inputs[0], call.attributes.get("to")
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code) if code else call.inputs[1].dtype
    return is_rounded(x) and dtype.kind in "iu" and ~_holds(dtype, np.trunc(x.astype("float64")))


def _holds(dtype: np.dtype[Any], exact: Array) -> Array:
    limits = np.iinfo(dtype)
    return np.asarray((exact >= limits.min) & (exact < limits.max + 1) & (exact == np.rint(exact)))


@entry(_OPEN, "BitShift", "a shift by the width or more")
def _shifts_too_far(call: NodeCall) -> Any:
    return call.opset < 28 and call.inputs[1] >= 8 * call.inputs[0].itemsize


@entry(_OPEN, "GridSample Resize", "how an interpolated integer is rounded")
def _interpolates_integers(call: NodeCall) -> bool:
    return is_integer(call.inputs[0]) and call.attributes["mode"] != "nearest"


@entry(_OPEN, "Gemm Shrink", "how a fraction applies to integers")
def _scales_integers(call: NodeCall) -> bool:
    numbers = (each for each in call.attributes.values() if isinstance(each, float))
    return is_integer(call.inputs[0]) and not all(each.is_integer() for each in numbers)


# On integers, these may overflow or give a fraction. So may a partial result of the second lot.
_ARITHMETIC = frozenset({"Abs", "Add", "Erf", "Mul", "Neg", "PRelu", "Pow", "Shrink", "Sub"})
_FOLDS = frozenset(
    """CumProd CumSum Einsum Gemm MatMul ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean
    ReduceProd ReduceSum ReduceSumSquare ScatterElements ScatterND""".split()  # noqa: SIM905
)


def _inexact_integers(runner: NodeRunner, node: onnx.NodeProto, call: NodeCall) -> Any:
    """Where the dtype does not hold the result that the node gives on real numbers."""
    is_scatter = call.operator.startswith("Scatter")
    if is_scatter and call.attributes.get("reduction") not in ("add", "mul"):
        return False
    has_one_number = call.operator.startswith(("Cum", "Reduce"))
    numbers = {0} if has_one_number else {0, 2} if is_scatter else range(len(node.input))
    # An operand may be both a number and an index.
    real = onnx.NodeProto(op_type=node.op_type, attribute=node.attribute, output=node.output)
    real.input.extend(name and f"x{n}" for n, name in enumerate(node.input))

    def evaluated(change: Callable[[Array], Array], operator: str) -> Array:
        given = {
            f"x{n}": np.asarray(change(x.astype("float64"))) if n in numbers else x
            for n, x in enumerate(call.inputs)
            if x is not None
        }
        other = onnx.NodeProto.FromString(real.SerializeToString())
        other.op_type = operator
        return np.asarray(runner.by_evaluator(other, given)[0])

    dtype = call.inputs[0].dtype
    is_open = ~_holds(dtype, evaluated(lambda x: x, call.operator))
    if call.operator in _FOLDS:
        inner = {"ReduceL2": "ReduceSumSquare", "ReduceMean": "ReduceSum"}
        largest = evaluated(
            lambda x: np.maximum(abs(x), 1), inner.get(call.operator, call.operator)
        )
        is_open |= ~_holds(dtype, np.rint(largest))
    return is_open


# Orders, and sets of no elements.


@entry(_OPEN, "ReduceMean", "the mean of no elements")
def _is_empty(call: NodeCall) -> bool:
    return not call.inputs[0].size


@entry(_OPEN, "MeanVarianceNormalization", "a small deviation, for which its formulas differ")
def _has_small_deviation(call: NodeCall) -> Any:
    """Its function body adds 1e-9, and subtracts the squared mean from the mean square."""
    x, axes = call.inputs[0].astype("float64"), tuple(call.attributes["axes"])
    return x.std(axes, keepdims=True) < np.maximum(abs(x.mean(axes, keepdims=True)) / 4, 0.01)


@entry(_OPEN, "TopK", "the order of what is not sorted")
def _is_unsorted(call: NodeCall) -> bool:
    return not call.attributes.get("sorted", 1) and call.inputs[1].item() > 1


@entry(_OPEN, "MaxPool", "which of several greatest elements it names", output=1)
def _has_tied_maxima(call: NodeCall) -> Any:
    places, greatest = onnx_windows.taps(call), onnx_windows.max_pool(call)[0]
    is_greatest = onnx_windows.windows(call.inputs[0], places) == greatest[..., None]
    return (is_greatest & places.is_inside).sum(-1) > 1


@entry(_OPEN, "Scatter ScatterElements ScatterND MaxUnpool", "two writes to one place")
def _writes_twice(call: NodeCall) -> bool:
    x, indices = call.inputs[:2]
    if call.attributes.get("reduction", "none") != "none":
        return call.attributes["reduction"] in ("max", "min") and has_nan(call)
    if call.operator == "MaxUnpool":
        return len({*zip(indices.flat, x.flat, strict=True)}) > len({*indices.flat})
    if call.operator == "ScatterND":
        rows = (indices % x.shape[: indices.shape[-1]]).reshape(-1, indices.shape[-1])
        return len(np.unique(rows, axis=0)) < len(rows)
    axis = call.attributes["axis"]
    return bool((np.diff(np.sort(indices % x.shape[axis], axis), axis=axis) == 0).any())


@entry(_OPEN, "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "the mean of no losses", 0)
def _ignores_all(call: NodeCall) -> bool:
    is_ignored = call.inputs[1] == call.attributes.get("ignore_index")
    return call.attributes["reduction"] == "mean" and bool(is_ignored.all())


# Windows and coordinates.


@entry(_OPEN, POOLS, "a window that holds only padding")
def _sees_only_padding(call: NodeCall) -> Any:
    return ~onnx_windows.taps(call).is_inside.any(-1)


@entry(_OPEN, "AveragePool", "the count of a window that reaches beyond the padding")
def _overhangs(call: NodeCall) -> bool:
    is_counted = call.attributes.get("count_include_pad") and call.attributes.get("ceil_mode")
    axes = onnx_windows.slides(call)
    return bool(is_counted) and any(
        (x.places(rounds_up=True) - 1) * x.stride > x.room for x in axes
    )


@entry(_OPEN, f"{POOLS} {CONVOLUTIONS}", "automatic padding that comes out negative")
def _starts_inside(call: NodeCall) -> bool:
    return any(each.begin < 0 for each in onnx_windows.slides(call))


@entry(_OPEN, "Pad", "whether it crops or pads first")
def _crops_and_pads(call: NodeCall) -> bool:
    if call.attributes["mode"] not in ("reflect", "wrap"):
        return False
    begins, ends = np.reshape(call.attributes.get("pads", call.input(1)), (2, -1))
    return bool((begins * ends < 0).any())


@entry(_OPEN, "LSTM", "whether `clip` applies to the cell's state")
def _depends_on_clip(call: NodeCall) -> bool:
    if "clip" not in call.attributes:
        return False
    wide = _widened(call)
    return not np.array_equal(recurrent(wide)[0], recurrent(wide, clips_state=True)[0])


@entry(_OPEN, "RoiAlign", "whether it takes the greatest sample, or the greatest term of one")
def _pools_maxima(call: NodeCall) -> bool:
    return bool(call.attributes["mode"] == "max")


@entry(_OPEN, "AffineGrid", "where a single pixel lies if it is both corners")
def _aligns_one_pixel(call: NodeCall) -> bool:
    return bool(call.attributes["align_corners"]) and 1 in call.inputs[1][2:]


@entry(_OPEN, "GridSample", "the nearest pixel to a point halfway between two")
def _samples_near_tie(call: NodeCall) -> Any:
    if call.attributes["mode"] != "nearest":
        return False
    x, grid = call.inputs[0], call.inputs[1].astype("float64")
    sizes, corner = np.array(x.shape[:1:-1]), call.attributes["align_corners"]
    points = ((grid + 1) * (sizes - corner) - (1 - corner)) / 2
    # A tie goes to the even pixel, which a reflection before or after the rounding changes.
    is_exact = is_dyadic(grid) and call.attributes["padding_mode"] != "reflection"
    return np.expand_dims(is_near_jump(points, 0.5, is_exact=is_exact).any(-1), 1)


@entry(_OPEN, "Resize", "a coordinate that rounding, or the reading of its formula, decides")
def _has_doubtful_coordinates(call: NodeCall) -> Any:
    return call.opset >= 11 and doubtful_elements(call)


class Open(NamedTuple):
    words: str
    # For each result that the node names, where it is open.
    masks: Sequence[Array]


@quietly
def open_elements(
    runner: NodeRunner, node: onnx.NodeProto, operands: Operands, results: Sequence[Value]
) -> Open | None:
    """None if the specification gives every element of the results."""
    call = call_of(node, operands, runner.opset)
    rules = _OPEN.get(call.operator, [])
    if call.operator in _ARITHMETIC | _FOLDS and is_integer(call.input(0)):
        words = "an integer result that overflows, or is a fraction"
        rules = [*rules, Rule(words, lambda _: _inexact_integers(runner, node, call), 0)]
    positions = [position for position, name in enumerate(node.output) if name]
    masks, words = [np.zeros(getattr(y, "shape", ()), bool) for y in results], ""
    for rule in (each for each in rules if each.output in (None, *positions)):
        with contextlib.suppress(CannotRun, *ON_INVALID):
            if np.any(found := rule.test(call)):
                words = words or rule.words
                for position, mask in zip(positions, masks, strict=True):
                    mask |= found if rule.output in (None, position) else False
    return Open(words, masks) if any(mask.any() for mask in masks) else None
