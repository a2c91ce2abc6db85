"""A NumPy compiler that has the bugs which $BUGS names, with commas between them."""

import os
import signal
import time

import numpy as np

from fuzzir import UnsupportedError

OPERATORS = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "maximum", "exp")},
    "relu": lambda x: np.maximum(x, x.dtype.type(0)),
    "sum": lambda x, axes, keepdims: x.sum(axes, x.dtype, keepdims=keepdims),
}


def _spoilt_tail(x, y):
    y = y.copy()
    y.flat[16:] = 7
    return y


# By name: the operator, and its wrong result from its first operand and its right result.
WRONG = {
    "exp-high": ("exp", lambda x, y: np.where(x > 3, y * 1.01, y)),
    "exp-high-doubled": ("exp", lambda x, y: np.where(x > 3, y * 2, y)),
    "exp-low": ("exp", lambda x, y: np.where(x < 1, y * 1.01, y)),
    "exp-negative": ("exp", lambda x, y: np.where(x < 0, -5, y)),
    "exp-highest": ("exp", lambda x, y: np.where(x > 50, 0, y)),
    "exp-unwritten": ("exp", lambda x, y: np.empty(50_000, y.dtype)[: y.size].reshape(y.shape)),
    "exp-tail": ("exp", _spoilt_tail),
    "exp-half": ("exp", lambda x, y: y * 1.25 if y.dtype == "float16" else y),
    "relu": ("relu", lambda x, y: y + y.dtype.type(1)),
    "subtract-high": ("subtract", lambda x, y: np.where(x > 3, y + 1, y)),
    "add-high": ("add", lambda x, y: np.where(x > 3, y + 1, y)),
    "sum-large": ("sum", lambda x, y: y * 1.5 if np.any(np.abs(x) > 100) else y),
    "sum-three": ("sum", lambda x, y: y + x.flat[0] ** 2 if x.shape == (3,) else y),
    "sum-matrix": ("sum", lambda x, y: y + x.flat[0] ** 2 if x.ndim == 2 and x.size > 1 else y),
    "sum-vector": ("sum", lambda x, y: y * 0 if x.ndim < 2 else y),
    "sum-doubled": ("sum", lambda x, y: y * 2 if x.ndim == 2 else y),
    "exp-doubled": ("exp", lambda x, y: np.where((x > 4) & (x < 80), y * 2, y)),
    "exp-top": ("exp", lambda x, y: np.where(x > 30, y * 1.01, y)),
    "exp-middle": ("exp", lambda x, y: np.where((x > 2.5) & (x < 10), y * 1.01, y)),
    "exp-single": ("exp", lambda x, y: np.where((x > 3) & (y.dtype == "float32"), y * 1.01, y)),
    "exp-high-half": ("exp", lambda x, y: np.where((x > 3) & (y.dtype == "float16"), y * 1.01, y)),
    "maximum-nan": ("maximum", lambda x, y: np.nan_to_num(y)),
    "relu-nan": ("relu", lambda x, y: np.nan_to_num(y)),
    "exp-very-low": ("exp", lambda x, y: np.where(x < -4, y * 1.01, y)),
    "sum-kept": ("sum", lambda x, y: y + x.flat[0] ** 2 if y.ndim == x.ndim > 0 else y),
    "sum-last": ("sum", lambda x, y: y - x.flat[-1]),
    "sum-nan": ("sum", lambda x, y: np.nan_to_num(y, posinf=np.inf, neginf=-np.inf)),
}


class Compiler:
    programs, is_damaged = 0, False

    def supports(self, operator, dtype):
        return operator in OPERATORS and dtype in ("float32", "float16")

    def compile(self, program):
        bugs = os.environ.get("BUGS", "").split(",")
        operators = {step.operator for step in program.steps}
        Compiler.programs += 1
        is_worn = Compiler.programs % 5 == 0
        if "declines" in bugs:
            raise UnsupportedError("the licence has expired")
        if "worn-crash" in bugs and is_worn:
            os.kill(os.getpid(), signal.SIGSEGV)
        if "chance-crash" in bugs and os.urandom(1)[0] < 20:
            os.kill(os.getpid(), signal.SIGSEGV)
        for bug in bugs:
            operator, _, words = bug.partition(" says ")
            if words and operator in operators:
                raise RuntimeError(words)
            if bug.endswith("-crash") and bug.removesuffix("-crash") in operators:
                os.kill(os.getpid(), signal.SIGSEGV)
        if "scalar-crash" in bugs and any(not x.shape for x in program.inputs):
            os.kill(os.getpid(), signal.SIGBUS)
        if "damage" in bugs and Compiler.is_damaged and any(not x.shape for x in program.inputs):
            os.abort()
        Compiler.is_damaged |= "exp" in operators
        if "late-hang" in bugs and Compiler.programs > 2:
            time.sleep(600)

        def run(*inputs):
            values = {**program.constants, **dict(zip(program.inputs, inputs, strict=True))}
            for step in program.steps:
                operands = [values[each] for each in step.operands]
                result = np.asarray(OPERATORS[step.operator](*operands, **step.attributes))
                for operator, spoil in (WRONG[bug] for bug in bugs if bug in WRONG):
                    if operator == step.operator:
                        result = np.asarray(spoil(operands[0], result), result.dtype)
                if "worn-wrong" in bugs and is_worn:
                    result = np.asarray(result + 1, result.dtype)
                values[step.result] = result
            return [values[each] for each in program.outputs]

        return np.errstate(all="ignore")(run)
