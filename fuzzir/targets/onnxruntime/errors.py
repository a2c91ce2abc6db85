"""Reads ONNX Runtime's error messages."""

import re
from collections.abc import Callable

from fuzzir_oracles.judge import without_particulars
from fuzzir_oracles.outcome import Failure, Kind, Unsupported

_MISSING_KERNEL = re.compile(
    r"Could not find an implementation for \w+|Failed to find kernel for [\w.]+"
)
_FORBIDDEN_DTYPE = re.compile(
    r"Type 'tensor\((\w+)\)' of input .* of operator \((\w+)\) .* invalid"
)
# Where float16 has no kernel, the runtime retypes the node as float, and can cast only tensors.
_UNCAST_CONTAINER = re.compile(
    r"Type \(((?:optional|seq)\(\S*float16\)+)\) of output arg .* expected type \(\S*\(float\)"
)
_UNKNOWN_OPERATOR = re.compile(r"No Op registered for (\w+)|:(\w+)\(-?\d+\) is not a registered")
_STATED_LIMIT = re.compile(
    r"[^.:]*(?:not (?:yet |currently )?(?:supported|implemented|defined)"
    r"|do(?:es)? not support|[Oo]nly supports?|is only used for|can be set to \d when"
    r"|not currently registered|language-pack|must be finite"
    r"|with zero effective input extent|Unsupported tensor data type)[^.]*"
)
# A kernel's constructor sees only attributes. A check of a status is not about their values.
_ATTRIBUTE_LIMIT = re.compile(
    r"(\w+)\(const onnxruntime::OpKernelInfo&\) (?:\[with [^]]*\] )?(?!.*IsOK)(.*?) was false"
)
_NEWER_OPSET = re.compile(r"Opset (\d+) is under development")
_NEWER_FORMAT = re.compile(r"Unsupported model IR version: (\d+)")
_NOISE = re.compile(
    r"^\[ONNXRuntimeError\] : \d+ : \w+ : "
    r"|Non-zero status code returned while running |Name:'[^']*' Status Message: "
    # A source location, and the C++ signature that follows it.
    r"|\S+\.(?:cc|h|cpp):\d+ (?:[^(]*::[^(]*\([^()]*\)(?: const)?(?: \[with [^]]*\])? )?"
)
_ENCLOSING_NODE = re.compile(
    r"Node \([^()]*\) Op \((?:If|Loop|Scan)\) \[\w+\] Graph attribute inferencing failed: "
    r"|Non-zero status code returned while running (?:If|Loop|Scan) node\. Name:'[^']*' "
    r"Status Message: (?=Non-zero)"
)
# The folder of a saved model is another on each run.
_SAVED_PATH = re.compile(r"(?<=Load model from ).*?(?=model\.(?:onnx|ort) failed)")
_NOISE_OR_DETAILS = re.compile(_NOISE.pattern + r"|\{[^}]*\}|Node ?\([^()]*\)|\[\w+Error\]")


def explain(message: str, stage: str, run_unoptimised: Callable[[], str]) -> Unsupported | Failure:
    """What an error means. `run_unoptimised` gives the error with optimisation off, or ""."""
    message = _SAVED_PATH.sub("", message)
    if reason := too_new(message):
        return Unsupported(f"onnxruntime: {reason}")
    unoptimised = run_unoptimised()
    # With two gaps in one model, the level may decide which the runtime meets first.
    if (refusal(message) or stated_limit(message)) and (reason := refusal(unoptimised)):
        return Unsupported(f"onnxruntime: {reason}")
    if reason := stated_limit(unoptimised):
        return Unsupported(f"onnxruntime: {reason}")
    # If the model as it was written has no such node, the runtime made it.
    kind = Kind.INVALID_IR if refusal(message) else Kind.INTERNAL_ERROR
    kind = Kind.MISSING_LOWERING if _MISSING_KERNEL.search(message) else kind
    cause = signature(message)
    # A kernel says the same of a node that a rewrite spoilt as of one that it cannot do.
    if not unoptimised or refusal(unoptimised):
        cause += " after optimisation"
    return Failure(kind, message, stage, cause)


def refusal(message: str) -> str:
    """Why the runtime has no such operator at such a dtype, or "" if it says something else."""
    if missing := _MISSING_KERNEL.search(message):
        return f"it has no kernel for {missing[0].split()[-1]} at that dtype"
    if container := _UNCAST_CONTAINER.search(message):
        return f"it has no kernel that gives {container[1]}"
    if unknown := _UNKNOWN_OPERATOR.search(message):
        return f"it has no operator {unknown[1] or unknown[2]}"
    if forbidden := _FORBIDDEN_DTYPE.search(message):
        return f"the schema of {forbidden[2]} forbids {forbidden[1]}"
    return ""


def stated_limit(message: str) -> str:
    """The sentence in which a kernel says what it does not do, or ""."""
    if check := _ATTRIBUTE_LIMIT.search(message):
        return f"{check[1]} requires {check[2]}"
    return found[0].strip() if (found := _STATED_LIMIT.search(message)) else ""


def too_new(message: str) -> str:
    """Why this release cannot load a model of that version, or "" if it says something else."""
    if opset := _NEWER_OPSET.search(message):
        return f"this release does not take opset {opset[1]}"
    if version := _NEWER_FORMAT.search(message):
        return f"this release does not take IR version {version[1]}"
    return ""


def without_noise(message: str) -> str:
    """Without status codes, and without places in the runtime's source."""
    return _NOISE.sub("", message)


def signature(message: str) -> str:
    """An error within a subgraph has the signature that it would have outside."""
    message = _ENCLOSING_NODE.sub("", message)
    return " ".join(without_particulars(_NOISE_OR_DETAILS.sub("", message)).split())
