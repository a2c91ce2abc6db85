"""What an exception from TVM means. Its limits and its bugs differ only in their messages."""

import re
import traceback
from pathlib import Path

from fuzzir.targets.tvm.pipeline import LEGALIZE
from fuzzir_compiler import ir
from fuzzir_compiler.ir.kernel import DIVISIONS, stores_in, subexpressions
from fuzzir_oracles.outcome import Failure, Kind, Unsupported

# Diagnostics with which TVM declines a program on purpose, and the operators that they are about.
# In a program with none of those, TVM has made the division or the slice itself, which is a bug.
_DECLINED = {
    "Divide by zero": ("a division by a constant zero", {"divide", *DIVISIONS}),
    "] is invalid for axis": (
        "a slice of a fixed shape that ends before it begins",
        {"strided_slice"},
    ),
    "indices in take must be 1-dim": (
        "the gradient of a take whose indices are not a vector",
        {"take"},
    ),
}
_NOT_LOWERED = re.compile(
    r"CodeGenVM cannot (?:handle this intrinsic now:\s*\S*?relax|emit .*\sOffending call:\s*R)"
    r"\.([\w.]+)"
)
_OPERATOR = re.compile(r'ir\.Op\(.*?name="([\w.]+)".*?support_level=\d+\)')
_CHECK = re.compile(r"Check failed: (.*?)(?: is false:| \([^()]* vs\. )")
_PARTICULARS = re.compile(
    r"(?<=Var )\S+(?= is not defined)|(?<=Invalid layout )\S+"
    r"|(?:R|T|relax|tirx)\.[\w.]+|\[[^]]*\]|\w*\d\w*|\bbool\b"
)
_WORDS_KEPT = 9


def explain(error: Exception, stage: str, module: ir.Module) -> Unsupported | Failure:
    text = str(error).strip() or _raising_line(error)
    line = _OPERATOR.sub(r"\1", text.partition("\n")[0])[:300].strip()
    for words, (what, operators) in _DECLINED.items():
        if words in text and not operators.isdisjoint(_operations(module)):
            return Unsupported(f"tvm: it refuses {what}")
    stack = "".join(traceback.format_exception(error))
    if is_in_lowering(error):
        stage = LEGALIZE
    elif stage == "export" and "script/parser/" in stack:
        stage = "TVMScript"
    if left := _NOT_LOWERED.search(text):
        name = f"relax.{left[1]}"
        return Failure(Kind.MISSING_LOWERING, f"nothing lowered {name}", stage, name, stack)
    head = f"{type(error).__name__} {f'in {stage}' if stage else 'at run time'}: "
    signature = _signature(error, line)
    return Failure(
        Kind.INTERNAL_ERROR, head + line, stage, signature, stack, whole_message=head + text
    )


def is_in_lowering(error: Exception) -> bool:
    """Other passes than LegalizeOps, such as FoldConstant, call on an operator's lowering too."""
    return "legalize_ops/" in "".join(traceback.format_exception(error))


def _raising_line(error: Exception) -> str:
    """Stands for the message of a bare `assert`, so that two of those are not one error."""
    frames = traceback.extract_tb(error.__traceback__)
    return (frames[-1].line or "") if frames else ""


def _operations(module: ir.Module) -> set[str]:
    """The graph's operators, and the primitives in the kernels."""
    stores = (store for kernel in module.kernels for store in stores_in(kernel.body))
    parts = (part for store in stores for part in subexpressions(store.value))
    return {*module.operators(), *(part.op for part in parts if isinstance(part, ir.Prim))}


def _signature(error: Exception, line: str) -> str:
    """The file that raised it, and the message's first plain words."""
    frames = traceback.extract_tb(error.__traceback__)
    place = Path(frames[-1].filename).stem if frames else ""
    # A failed check is known by its condition, and the rest of its message has names in it.
    check = _CHECK.match(line)
    bare = _PARTICULARS.sub(" ", check[1] if check else line)
    return f"{place}: {' '.join(re.findall(r'[A-Za-z_]{2,}', bare)[:_WORDS_KEPT])}"
