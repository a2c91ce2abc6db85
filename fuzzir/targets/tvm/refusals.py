"""Tells from a bug the errors by which TVM, or one of its front ends, declines a program."""

import re
import traceback

from fuzzir.case.original import Original
from fuzzir.case.original.graph import graph_of
from fuzzir.targets.tvm import gradients, pipeline
from fuzzir.targets.tvm.build import SAVE
from fuzzir.targets.tvm.errors import is_in_lowering
from fuzzir.targets.tvm.front_ends import FRONT_ENDS

_DECLINES = re.compile(
    r"(?i)\b(unsupported|not (yet |currently )?(supported|implemented)|only supports?"
    r"|(does|do) not (yet |currently )?support|supports? only|must be (a )?constant"
    r"|only\b.*\bsupported|supported only|statically (known|typed)|requires known|cannot handle"
    r"|cannot be proven|cannot broadcast symbolic|for Relax frontend|is deprecated"
    r"|no value in Constant|Missing outputs during conversion|is invalid for operator Pad"
    r"|expects 2D or 4D inputs|dtype mismatch between input .* and attribute)"
)
# An operator's lowering says this of a dtype or a mode that the front end has let through.
_LOWERING_DECLINES = re.compile(
    r"\bonly supports? b?float\d.*|\bUnsupported \w+: .*|\w+ only applies to float"
    r"|Cannot decide m\w+_value for type.*|\bnot supported for \w+ ops?\b.*"
)
# These come from C++, and so from no `raise`.
_LACKS_DTYPE = re.compile(r"Unsupported (input|output) datatype|unknown dtype")
# Relax's operators say these of an operand that a front end has passed on as it came.
_OPERAND_REFUSED = {
    "requires the input tensor to have float dtype": "an operator needs a float dtype",
    "IndexPut requires each index tensor to have integer dtype.*bool": "index_put takes no mask",
    "IndexPut requires the number of index tensors": "index_put needs an index for each axis",
    "ScatterElements op requires the indices tensor to have the same shape": (
        "scatter_elements needs as many updates as indices"
    ),
    "one_hot op requires the input indices to have integer dtype": "one_hot needs integer indices",
    "Reshape requires the input new shape to be Shape.*TensorType": (
        "reshape takes no tensor for a shape"
    ),
}
# The torch front end has torch decompose the program, which says this of a write through `unfold`.
_OVERLAP = "a tensor being mutated that has internal overlap"
# LegalizeOps has rules for these, and passes over a call whose result's shape is unknown.
# What reads such a result may refuse it sooner.
_BROADCAST_LEFT = re.compile(
    r"Offending call:\s*R\.(add|subtract|multiply|divide|floor_divide|power|(floor_)?mod|minimum"
    r"|maximum|(not_)?equal|(less|greater)(_equal)?|(logical|bitwise)_(and|or|xor)"
    r"|\w+_shift|where|matmul)\("
    r"|Reshape expects the input tensor to have known shape"
    r"|emit_te now only supports Tensor that has ShapeExpr shape"
)

# Python and TVM's FFI say these before any operator has looked at its operands.
_OTHER_INTERFACE = re.compile(
    r"module 'tvm[\w.]*' has no attribute '\w+'|\w+\(\) got an unexpected keyword argument '\w+'"
    r"|Mismatched type on argument #\d+ when calling: `relax\.op\.[\w.]+"
)


def why_unsupported(error: Exception, stage: str, original: Original | None) -> str:
    """The limit that the error states, or "" if it states none."""
    return (
        _why_unsaved(error, stage)
        or _why_missing(error, stage)
        or _why_not_grouped(error, stage)
        or why_declined(error, stage)
        or gradients.why_declined(error, stage)
        or (_why_not_lowered(error, stage) if original else "")
        or (_why_not_broadcast(error, original) if original else "")
    )


def why_declined(error: Exception, stage: str) -> str:
    """What the front end says that it does not take, or "" if the error is no such refusal."""
    line = str(error).strip().partition("\n")[0][:300]
    if stage == "torch.export":
        return f"torch.export cannot capture it: {line}"
    if stage not in FRONT_ENDS.values():
        return ""
    if _LACKS_DTYPE.match(line):
        return f"{stage}: {line}"
    if _OVERLAP in line:
        return f"{stage}: torch bans writes through windows that may overlap"
    for words, limit in _OPERAND_REFUSED.items():
        if re.search(words, str(error)):
            return f"{stage}: {limit}"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    # The torch front end lists the operators that it lacks, but not those in a branch.
    if isinstance(error, KeyError) and "convert_map[" in (frame.line or ""):
        return f"{stage}: it has no converter for {line}"
    is_deliberate = "NotImplemented" in type(error).__name__ or bool(_DECLINES.search(line))
    # Python's own "unsupported operand type" is no refusal.
    is_stated = (frame.line or "").startswith(("raise", "assert"))
    return f"{stage}: {line}" if is_deliberate and is_stated else ""


def _why_not_lowered(error: Exception, stage: str) -> str:
    """As `why_declined`, for an original whose operator `LegalizeOps` says that it lacks."""
    found = _LOWERING_DECLINES.search(str(error).strip().partition("\n")[0][:300])
    is_lowering = stage == pipeline.LEGALIZE or is_in_lowering(error)
    return f"{pipeline.LEGALIZE}: {found[0]}" if found and is_lowering else ""


def _why_not_broadcast(error: Exception, original: Original) -> str:
    """Relax cannot say what a symbolic size and another broadcast to, since either may be 1."""
    if original.format != "onnx" or not _BROADCAST_LEFT.search(str(error)):
        return ""
    if not _has_symbolic_inputs(original):
        return ""
    return "it does not lower a broadcast of symbolic sizes whose result it cannot infer"


def _has_symbolic_inputs(original: Original) -> bool:
    from fuzzir.case.original.onnx_graph import OnnxGraph  # It needs onnx, which TVM does not.

    graph = graph_of(original)
    assert isinstance(graph, OnnxGraph)
    inputs = graph.model.graph.input
    return any(not d.HasField("dim_value") for x in inputs for d in x.type.tensor_type.shape.dim)


def _why_not_grouped(error: Exception, stage: str) -> str:
    """TVM's test_cyclic_dependency expects this error, and backends' patterns guard against it."""
    if stage == "FuseOpsByPattern" and "A cyclic dependency detected" in str(error):
        return f"{stage} refuses a match whose group would depend on itself"
    return ""


def _why_unsaved(error: Exception, stage: str) -> str:
    """Why no library can be saved, or "" if the error is about something else."""
    frames = traceback.extract_tb(error.__traceback__)
    if stage == SAVE and any(frame.filename.endswith("subprocess.py") for frame in frames):
        return "reload needs a C++ compiler to link with, and none could be started"
    return ""


def _why_missing(error: Exception, stage: str) -> str:
    """For a pass or a call that another release has, and this one lacks. Otherwise ""."""
    if stage == "BlockBuilder" and (found := _OTHER_INTERFACE.match(str(error))):
        return f"this release has another interface: {found[0]}"
    is_missing = isinstance(error, AttributeError) and str(error).startswith("module 'tvm.")
    is_the_pass = str(error).endswith(f"has no attribute '{stage.rpartition('.')[2]}'")
    return f"this release has no pass {stage}" if is_missing and is_the_pass else ""
