"""A program as the source of a torch module."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fuzzir.errors import UnsupportedError
from fuzzir.export.literals import emit_array
from fuzzir.export.program import Program, Step, Tensor
from fuzzir.export.torch.operators import RULES, expression
from fuzzir.export.torch.syntax import full
from fuzzir_compiler import ir

_FROM_BITS = "tensor = tensor.view(torch.bfloat16) if tensor.dtype == torch.uint16 else tensor"
_TO_BITS = "tensor = tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor"
_WIDEN = "tensor = tensor.double() if tensor.is_floating_point() else tensor"
_EAGER_BUG = re.compile("INTERNAL ASSERT|Dimension out of range|Dimension specified as")
_CALL = re.compile(r"(?:\b(torch(?:\.\w+)*|F))?\.(\w+)\(")
_INDEXING = "Tensor.__getitem__"
_BY_SYNTAX = {"equal": "torch.eq", "floor_mod": "torch.remainder", "strided_slice": _INDEXING}
_NO_ARITHMETIC = "torch has hardly any kernels for {}"
_MAKERS = ("cast", "full", "arange", "eye", "one_hot", "hamming_window", "bitcast")


def supports(operator: str, dtype: str) -> bool:
    """Eager has a kernel or the expression goes round the gap, but for the wide unsigned dtypes."""
    is_taken = operator in RULES and dtype in ir.OPERATORS[operator].dtypes
    return is_taken and dtype not in ir.WIDE_UNSIGNED


def why_unsupported(step: Step) -> str:
    """Why eager rejects these shapes, or "". A model in float64 with fixed sizes takes them all."""
    shape = step.operands[0].shape if step.operands else ()
    for x in (*step.operands, step.result):
        if x.dtype in ir.WIDE_UNSIGNED:
            return _NO_ARITHMETIC.format(x.dtype)
    if ir.OPERATORS[step.operator].spatial_rank and 0 in (*shape[1:], *step.result.shape[1:]):
        return "torch lets only the batch be empty"
    match step.operator:
        case "max" | "min":
            axes = step.attributes["axes"]
            if 0 in (shape if axes is None else [shape[axis] for axis in axes]):
                return "torch has no extreme of an empty axis"
        case "affine_grid" if 0 in shape:
            return "torch makes no empty grid"
        case "pad" if step.attributes["mode"] != "constant" and 0 in shape:
            return "torch pads an empty tensor only with a constant"
        case "instance_norm" if all(size == 1 for size in shape[2:]):
            return "torch needs more than one element in each channel"
        case "instance_norm" if 0 in shape[:2] and len(step.reads) > 1:
            return "torch takes no weight or bias where there are no instances"
    return ""


def is_eager_bug(message: str) -> bool:
    """Whether eager's error is no deliberate refusal. A valid program names no wrong axis."""
    return bool(_EAGER_BUG.search(message))


def model_source(program: Program, *, in_float64: bool = False) -> str:
    """Defines `Model`, `to_torch(array)` and `to_numpy(tensor)`. bfloat16 travels as uint16.

    With `in_float64` each operator works in float64, and its result is rounded to the program's
    dtype and widened again. Left unrounded, it would side with a compiler that skips a rounding.
    """
    for x in (*program.inputs, *program.constants, *(step.result for step in program.steps)):
        if x.dtype in ir.WIDE_UNSIGNED:
            raise UnsupportedError(_NO_ARITHMETIC.format(x.dtype))
    model = _model_class(program, in_float64)
    imports = "import torch\n" + "import torch.nn.functional as F\n" * ("F." in model)
    return "\n\n".join([imports, f"{model}\n", *_conversions(program, in_float64)])


def class_source(program: Program) -> str:
    """`Model` alone."""
    return _model_class(program, in_float64=False)


def functions_called(program: Program) -> list[str]:
    """torch's name for each function that the model calls, by name or by Python's syntax."""
    names = []
    for step in program.steps:
        text = expression(step)
        calls = [f"{owner or 'Tensor'}.{name}" for owner, name in _CALL.findall(text)]
        if re.match(r"\w+\[", text):
            calls.insert(0, _INDEXING)
        names += calls or [_BY_SYNTAX.get(step.operator, f"torch.{step.operator}")]
    return names


def _conversions(program: Program, in_float64: bool) -> Iterator[str]:
    takes_bits, gives_bits = (
        any(x.dtype == "bfloat16" for x in tensors) for tensors in (program.inputs, program.outputs)
    )
    changes = [_FROM_BITS] * takes_bits + [_WIDEN] * in_float64
    inward = ["tensor = torch.from_numpy(array)", *changes, "return tensor"]
    for head, body in [
        ("to_torch(array)", inward if changes else ["return torch.from_numpy(array)"]),
        ("to_numpy(tensor)", [_TO_BITS] * gives_bits + ["return tensor.numpy()"]),
    ]:
        yield "\n    ".join([f"def {head}:", *body]) + "\n"


def _model_class(program: Program, in_float64: bool) -> str:
    body = [_statement(step, in_float64) for step in program.steps]
    body.append(f"return {_listed(program.outputs)}")
    lines = ["class Model(torch.nn.Module):"]
    if program.constants:
        lines += ["    def __init__(self):", "        super().__init__()"]
        lines += [
            f'        self.register_buffer("{tensor.name}", {_constant(array, in_float64)})'
            for tensor, array in program.constants.items()
        ]
        lines.append("")
    lines.append(f"    def forward({', '.join(['self', *(x.name for x in program.inputs)])}):")
    text = "\n".join(f"        {line}" for line in [*_sizes(program, "\n".join(body)), *body])
    return "\n".join([*lines, re.sub(r"\b(c\d+)\b", r"self.\1", text)])


def _listed(tensors: tuple[Tensor, ...]) -> str:
    names = ", ".join(x.name for x in tensors)
    return names if len(tensors) > 1 else f"({names}{',' * len(tensors)})"


def _sizes(program: Program, body: str) -> Iterator[str]:
    """Reads each size that the body uses off the first axis that it is."""
    wanted = set(re.findall(r"\bn\d+\b", body))
    for x in program.inputs:
        for axis, size in enumerate(x.shape):
            if (name := ir.as_variable(size)) in wanted:
                wanted.remove(name)
                yield f"{name} = {x.name}.shape[{axis}]"


def _constant(array: ir.Array, in_float64: bool) -> str:
    if array.dtype == "bfloat16":
        tensor = f"torch.from_numpy({emit_array(array.astype('float32'))}).bfloat16()"
    else:
        tensor = f"torch.from_numpy({emit_array(array)})"
    return tensor + ".double()" * (in_float64 and ir.is_float(ir.dtype_name(array.dtype)))


def _statement(step: Step, in_float64: bool) -> str:
    operator = ir.OPERATORS[step.operator]
    names = _listed(step.results) if operator.gives_tuple else step.result.name
    if not in_float64:
        return f"{names} = {expression(step)}"
    if (step.operator, step.dtype) == ("leaky_relu", "float32"):  # Its slope is a float32 too.
        step = replace(step, attributes={"alpha": float(np.float32(step.attributes["alpha"]))})
    value = _in_float64(step)
    floats = [x for x in step.results if ir.is_float(x.dtype)]
    if operator.family == "shape" or not floats:
        return f"{names} = {value}"
    if not operator.gives_tuple:
        return f"{names} = ({value}).to(torch.{step.result.dtype}).double()"
    roundings = (f"{x.name} = {x.name}.to(torch.{x.dtype}).double()" for x in floats)
    return "; ".join([f"{names} = {value}", *roundings])


def _in_float64(step: Step) -> str:
    """A second opinion must be right, so this goes round the gaps and the bugs of eager."""
    is_float = ir.is_float(step.result.dtype)
    if why_unsupported(step):
        if step.operator == "instance_norm" and 0 not in step.result.shape:
            groups = {**step.attributes, "groups": step.result.shape[1]}
            return expression(replace(step, operator="group_norm", attributes=groups))
        return full(
            step.result.shape, _identity(step), "float64" if is_float else step.result.dtype
        )
    if step.operator == "sign" and is_float:
        x = step.operands[0].name
        return f"torch.where({x}.isnan(), {x}, {x}.sign())"
    if step.operator == "resize2d" and step.attributes["method"] == "nearest":
        return _nearest_by_integers(step)
    if (mask := step.attributes.get("mask")) and mask.rank < 2:
        matrix = replace(mask, name=f"{mask.name}[None, None]")
        step = replace(step, attributes={**step.attributes, "mask": matrix})
    if step.operator == "bitcast":
        narrow = replace(step.operands[0], name=f"{step.operands[0].name}.to(torch.{step.dtype})")
        step = replace(step, operands=(narrow,))
    if step.operator == "hamming_window":
        step = replace(step, attributes={**step.attributes, "dtype": "float64"})
    if step.operator in _MAKERS:
        return expression(step) + ".double()" * is_float
    # The value that pads or fills is rounded to the program's dtype.
    is_widened = is_float and "value" not in step.attributes
    return expression(replace(step, dtype="float64") if is_widened else step)


def _nearest_by_integers(step: Step) -> str:
    """torch finds the nearest pixel in floating point, which can fall just short of a whole."""
    x = step.operands[0]
    sizes = zip(x.shape[2:], step.result.shape[2:], strict=True)
    rows, columns = (f"torch.arange({new}) * {old} // {new}" for old, new in sizes)
    return f"{x.name}.index_select(2, {rows}).index_select(3, {columns})"


def _identity(step: Step) -> float:
    """What the operator makes of no elements."""
    if step.operator == "min":
        return ir.extremes(step.dtype)[1]
    if step.operator.startswith("max"):
        return ir.extremes(step.dtype)[0]
    is_mean_of_nothing = step.operator.startswith("avg") and not step.attributes["count_padding"]
    return math.nan if is_mean_of_nothing else 0
