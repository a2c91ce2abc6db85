"""Reads OpenVINO's error messages."""

import re

from fuzzir_oracles.judge import without_particulars
from fuzzir_oracles.outcome import Failure, Kind, Unsupported

_LONGEST = 300
_REPORT_FILE = "unconverted_ops_report.cpp"
# These overloads have no rule, and fall through to that of another overload.
_WITHOUT_RULE = frozenset({"aten.view.dtype"})
# The front end has no rule for it, and what reads its results then fails first.
_SCAN = "\n-- scan with a message:"
_NO_RULE = re.compile(r"No conversion rule found for operations: (.*)")
_NO_KERNEL = re.compile(r"evaluate\(\) is not implemented for op: (?:\w+::)?(\w+)")
# The FX decoder's KeyError, as it is raised or as the front end passes it on.
_NO_DTYPE = re.compile(r"\A'(torch\.\w+)'\Z|^KeyError: '?(torch\.\w+)'?$", re.MULTILINE)
# An operation that did not convert becomes a placeholder, and making that may fail in its turn.
_PLACEHOLDER = "Exception happened while creating FrameworkNode"
# An operand that ONNX lets a node leave out is no tensor of dynamic rank.
_DYNAMIC_RANK = re.compile(
    r"doesn't support (?!NullNode)\w+ operation with dynamic rank"
    # A pass may trip over it before the plugin refuses it.
    r"|END: node: .*[:(](?:b?f\d+|[iu]\d+|boolean)\[\.\.\.\].* CALLBACK HAS THROWN"
    r"|CALLBACK HAS THROWN: Check 'rank\(\)\.is_static\(\)' failed"
    # So may a rule of the front end.
    r"|[Rr]ank (?:of [\w ]+ )?(?:has to|must) be (?:known|static)|\brank\b.* Got: \[\.\.\.\]"
)
_STATED_LIMIT = re.compile(
    r"(?i)\bunsupported\b|\b(?:not|n't) (?:yet |currently |be )?(?:supported|implemented)"
    r"|(?:does not|doesn't|do not) support(?! NullNode)|\bonly\b.*\bsupport|\bsupport.*\bonly\b"
    r"|attribute must (?:have size|be set to)"
    r"|Unknown activation function|Scalar value can't be derived"
    r"|(?:Channel count|Batch size) (?:is zero|must be at least 1)"
    # Valid groups divide the channels, so there are none.
    r"|number of groups must not exceed the number of channels"
    r"|(?:input element type|element type of (?:the )?(?:data )?input(?: tensor)?) must be"
    r"|^The supported \w+ of|\[PyTorch Frontend\] Unexpected value of \w+\.$"
    r"|\bdimensions? (?:of [\w ]+ )?must be static|requires (?:a )?static (?:dimension|shape)"
    r"|\bK \(0\) must be greater"
    # This is a write to a view, which it cannot follow back to the base.
    r"|representing reverse data propagation"
)
_FAILED_OPERATION = re.compile(r"^-- (\S+?)(?:-\d+)? with a message:", re.MULTILINE)
_PASS = re.compile(r"^\[(?:[\w:]*::)?(\w+)\] END: node: ", re.MULTILINE)
_NODE = re.compile(r"\[CPU\] (\w+) node with name|\b(\w+) node with name '")
_CHECK = re.compile(r"(?:Check '(.*?)' failed at|Exception from) \S*?([\w.]+):\d+:?")
# The lines that only say where the error has passed through, and the ends that name a tensor.
_NOISE = re.compile(
    r"^\[[\w:]+\] END: node: .*CALLBACK HAS THROWN:"
    r"|^While validating node '.*|While validating ONNX node '<[^\n]*?>':?"
    r"|^FrontEnd API failed with \w+:|^Model wasn't fully converted.*|^-- .* with a message:"
    r"|^Exception happened during conversion of op.*|^While validating op.*"
    r"|(?<= node) with name '[^']*'|Operation name: .*",
    re.MULTILINE,
)
# An error that has passed through Python has these, with the paths of this installation.
_PYTHON_FRAMES = re.compile(r"^At:(?:\n  .*)+", re.MULTILINE)
_SHAPES = re.compile(r"\{[^}]*\}|\([^()]*\d[^()]*\)|-(?=\d)")


def explain(message: str, stage: str) -> Unsupported | Failure:
    """Operations that failed are listed by name. Once one is refused, its readers fail too."""
    message = _PYTHON_FRAMES.sub("", message)
    starts = [each.start() for each in _FAILED_OPERATION.finditer(message)]
    for start in starts[1:]:
        if isinstance(later := _explain_first(message[start:], stage), Unsupported):
            return later
    return _explain_first(message, stage)


def _explain_first(message: str, stage: str) -> Unsupported | Failure:
    if missing := _NO_RULE.search(message):
        names = re.sub(r" at 0x\w+", "", missing[1].strip())
        return Unsupported(f"openvino: its front end has no rule for {names}")
    if _SCAN in message:
        return Unsupported("openvino: its front end has no rule for scan")
    check, file, words = _innermost(message)
    if _DYNAMIC_RANK.search(message):
        return Unsupported("openvino: the CPU plugin takes no tensor of dynamic rank")
    if missing := _NO_KERNEL.search(message):
        return Unsupported(f"openvino: the CPU plugin has no kernel for such a {missing[1]}")
    if missing := _NO_DTYPE.search(message):
        return Unsupported(f"openvino: its front end has no {missing[1] or missing[2]}")
    operator = found[1] if (found := _FAILED_OPERATION.search(message)) else ""
    has_no_rule = _PLACEHOLDER in message and not words and file == _REPORT_FILE
    if has_no_rule or operator in _WITHOUT_RULE:
        return Unsupported(f"openvino: its front end has no rule for {operator}")
    lead = f"{operator}: " if operator else ""
    if _STATED_LIMIT.search(words):
        return Unsupported(f"openvino: {lead}{words[:_LONGEST]}")
    said = words or f"Check '{check}' failed"
    cause = " ".join(without_particulars(_SHAPES.sub("", said)).split())
    place = f" ({file})" if file else ""
    return Failure(
        Kind.INTERNAL_ERROR,
        f"{lead}{said[:_LONGEST]}{place}",
        stage,
        f"{lead}{cause}{place}",
        whole_message=message.strip(),
    )


def _innermost(message: str) -> tuple[str, str, str]:
    """The check that failed first, its file, and what it says. Each layer adds a line above."""
    message = message.partition("\nSummary:")[0].partition(_PLACEHOLDER)[0]
    if len(starts := [each.start() for each in _FAILED_OPERATION.finditer(message)]) > 1:
        message = message[: starts[1]]
    last = max(_CHECK.finditer(message), key=lambda each: each.start(), default=None)
    words = " ".join(_NOISE.sub("", message[last.end() if last else 0 :]).split())
    return (last[1] or "", last[2], words) if last else ("", "", words)


def pass_named_in(message: str) -> str:
    names = _PASS.findall(message)
    return str(names[-1]) if names else ""


def place_named_in(message: str) -> str:
    """As `Adapter.locate` gives it, or ""."""
    if name := pass_named_in(message):
        return f"{name} (transformation)"
    if operation := _FAILED_OPERATION.search(message):
        name = operation[1].removeprefix("aten.").partition(".")[0]
        return f"{name} (its rule in the front end)"
    node = _NODE.search(message)
    return f"{node[1] or node[2]} (node of the CPU plugin)" if node else ""
