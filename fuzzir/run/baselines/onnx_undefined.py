"""The ONNX nodes that are *undefined*: they may trap, or the shape of a result is in doubt."""

import contextlib
import math
from collections import defaultdict

import numpy as np
import onnx

from fuzzir.run.baselines import onnx_windows
from fuzzir.run.baselines.onnx_calls import NodeCall, call_of
from fuzzir.run.baselines.onnx_nodes import Operands
from fuzzir.run.baselines.onnx_resize import stretches
from fuzzir.run.baselines.onnx_rules import (
    CONVOLUTIONS,
    ON_INVALID,
    POOLS,
    Rule,
    entry,
    has_nan,
    is_integer,
)
from fuzzir_oracles.arrays import quietly
from fuzzir_oracles.errors import UndefinedError

_UNDEFINED: dict[str, list[Rule]] = defaultdict(list)


@entry(_UNDEFINED, "Div Mod", "an integer division by zero, or one that overflows")
def _traps(call: NodeCall) -> bool:
    x, y = call.inputs
    if not is_integer(x):
        return False
    return bool((y == 0).any() or ((x == np.iinfo(x.dtype).min) & (y == -1)).any())


@entry(_UNDEFINED, "Mod", "a floored remainder of floats, before opset 28")
def _floors_floats(call: NodeCall) -> bool:
    return call.opset < 28 and not call.attributes["fmod"] and not is_integer(call.inputs[0])


entry(_UNDEFINED, "NonMaxSuppression Range Unique", "an order among NaNs")(has_nan)


@entry(_UNDEFINED, "NonMaxSuppression", "the order of boxes with equal scores")
def _has_equal_scores(call: NodeCall) -> bool:
    scores, threshold = np.sort(call.inputs[1]), call.input(4)
    least = -np.inf if threshold is None else threshold.item()
    is_tied = (scores[..., 1:] == scores[..., :-1]) & (scores[..., 1:] >= least)
    return bool(is_tied.any() or (scores == least).any())


@entry(_UNDEFINED, "ArgMax ArgMin", "the place of the greatest or least of no elements")
def _has_empty_axis(call: NodeCall) -> bool:
    return not call.inputs[0].shape[call.attributes["axis"]]


@entry(_UNDEFINED, f"{POOLS} {CONVOLUTIONS}", "a window that is larger than its padded input")
def _does_not_fit(call: NodeCall) -> bool:
    is_rounded_up = call.attributes.get("ceil_mode")
    return any(x.room <= (-x.stride if is_rounded_up else -1) for x in onnx_windows.slides(call))


@entry(_UNDEFINED, POOLS, "the number of windows, for which its formulas differ")
def _has_doubtful_count(call: NodeCall) -> bool:
    """Before opset 22, shape inference counts a last window that starts in the padding."""
    if not call.attributes.get("ceil_mode"):
        return False
    return any(
        (call.attributes["auto_pad"] == "VALID" and x.room % x.stride)
        or (call.opset < 22 and (x.places(rounds_up=True) - 1) * x.stride < x.room)
        for x in onnx_windows.slides(call)
    )


@entry(_UNDEFINED, "ConvTranspose", "a result that is empty, or larger than its windows reach")
def _has_odd_padding(call: NodeCall) -> bool:
    return not all(0 <= x.begin + x.end < x.size for x in onnx_windows.transposed_slides(call))


@entry(_UNDEFINED, "Resize", "the size of a scaled region, for which its formulas differ")
def _scales_a_region(call: NodeCall) -> bool:
    is_scaled = call.opset >= 11 and call.inputs[2].size > 0
    return is_scaled and any(each.end - each.start != 1 for each in stretches(call))


@entry(_UNDEFINED, "DequantizeLinear QuantizeLinear", "scales that fit no tensor, axis or blocks")
def _has_misshapen_scales(call: NodeCall) -> bool:
    """onnx's checker does not look at their shape, and its evaluator broadcasts them."""
    shape, block = list(call.inputs[0].shape), call.attributes.get("block_size")
    grid = [each.shape for each in call.inputs[1:] if each is not None]
    if not block and all(each in ((), (1,)) for each in grid):
        return False
    axis = call.attributes["axis"]
    if block:
        shape[axis] = math.ceil(shape[axis] / block)
    expected = tuple(shape) if block else (shape[axis],)
    return any(each != expected for each in grid)


@entry(_UNDEFINED, "QLinearConv QLinearMatMul", "a scale and a zero point of different sizes")
def _has_unpaired_scales(call: NodeCall) -> bool:
    return any(call.inputs[n].size != call.inputs[n + 1].size for n in (1, 4, 6))


@entry(
    _UNDEFINED, "LayerNormalization PRelu RMSNormalization", "a factor or a bias that is too large"
)
def _broadcasts_its_input(call: NodeCall) -> bool:
    """They broadcast one way only. onnx's checker and ONNX Runtime let some others pass."""
    shapes = [each.shape for each in call.inputs if each is not None]
    return call.opset >= 7 and np.broadcast_shapes(*shapes) != shapes[0]


@entry(_UNDEFINED, "Loop Scan", "the shape of what it gathers in no turn")
def _gathers_nothing(call: NodeCall) -> bool:
    """Only a loop that takes no turn is evaluated as one node."""
    body = call.attributes["body"]
    states = len(body.input) - call.attributes.get("num_scan_inputs", 1)
    shapes = (each.type.tensor_type.shape for each in body.output[states:])
    return call.opset > 8 and any(not dim.dim_value for shape in shapes for dim in shape.dim)


@quietly
def check_defined(node: onnx.NodeProto, operands: Operands, opset: int) -> None:
    """Raises `UndefinedError`. It comes before any evaluation, which could trap."""
    if node.op_type not in _UNDEFINED:
        return
    call = call_of(node, operands, opset)
    for rule in _UNDEFINED.get(call.operator, ()):
        with contextlib.suppress(*ON_INVALID):
            if rule.test(call):
                raise UndefinedError(f"ONNX does not define {rule.words}, in {node.op_type}")
