"""The example target, with a mistake or a relaxation put in."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from fuzzir_oracles import Contract

sys.path.insert(0, str(Path(__file__).parent.parent))
from examples.numpy_target import OPERATORS, NumPyTarget


class Declared(NumPyTarget):
    """It says what it takes, which saves the tests a probe for each target."""

    def supports(self, operator, dtype):
        return operator in OPERATORS and dtype in ("float32", "int32")


class _Probed(NumPyTarget):
    def compile(self, program):
        OPERATORS.update(self.changes)
        return super().compile(program)


class _Changed(Declared, _Probed):
    pass


def _sum_without_the_last(x, axes, keepdims):
    x = x.copy()
    x.flat[-1:] = 0
    return x.sum(axes, x.dtype, keepdims=keepdims)


def _fail(x, y):
    raise RuntimeError(f"no schedule for {x.shape}")


class ThreeBugs(_Probed):
    @property
    def changes(self):
        return {"sum": _sum_without_the_last, "exp": lambda x: os.abort(), "matmul": _fail}


class Aborting(Declared, ThreeBugs):
    pass


class WrongInThirdProcess(_Changed):
    """Each process that computes a `relu` leaves a file in the current folder."""

    @property
    def changes(self):
        def relu(x):
            Path(f"process-{os.getpid()}").touch()
            return np.abs(x) if len(list(Path().glob("process-*"))) == 3 else np.maximum(x, 0)

        return {"relu": relu}


class WrongRelu(_Changed):
    @property
    def changes(self):
        return {"relu": np.abs}


class WrongAtOneValue(_Changed):
    """Random values would never show it."""

    @property
    def changes(self):
        def spoilt(right):
            return lambda x, y: np.where(x == 1234.5, x, right(x, y))

        return {"add": spoilt(np.add), "subtract": spoilt(np.subtract)}


class HalfFixed(WrongAtOneValue):
    @property
    def changes(self):
        return {"subtract": super().changes["subtract"]}


class Flushing(_Changed):
    contract = Contract(subnormals=False, sources={"subnormals": "its manual"})

    @property
    def changes(self):
        def flushed(x):
            return np.where(abs(x) < 2.0**-126, x * 0, x) if x.dtype == "float32" else x

        return {"multiply": lambda x, y: flushed(np.asarray(x * y))}


class FlushingSilently(Flushing):
    contract = Contract()


class Widening(Declared):
    """More exact than its own contract allows."""

    def compile(self, program):
        run = super().compile(program)
        return lambda *inputs: [
            y.astype(tensor.dtype)
            for y, tensor in zip(
                run(*(x.astype("float64") for x in inputs)), program.outputs, strict=True
            )
        ]


class ForgetsConstants(Declared):
    def compile(self, program):
        assert not program.constants, "what is a constant?"
        return super().compile(program)


class Spawning(NumPyTarget):
    """Burns CPU time in one child, and leaves another asleep."""

    def compile(self, program):
        burn = "import time\nwhile time.process_time() < 0.5: pass"
        subprocess.run([sys.executable, "-c", burn], check=True)
        sleeper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
        raise RuntimeError(sleeper.pid)


def _flood(x):
    while True:
        os.write(1, b"x" * 65536)


class Unruly(_Changed):
    @property
    def changes(self):
        return {
            "exp": lambda x: time.sleep(600),
            "relu": _flood,
            "subtract": lambda x, y: bytearray(2**32),
        }

    def supports(self, operator, dtype):
        return operator in ("add", "exp", "relu", "subtract") and dtype == "float32"


class Fickle(NumPyTarget):
    """Wrong only in a process that has compiled a few programs already."""

    compiled = 0

    def supports(self, operator, dtype):
        return (operator, dtype) == ("add", "float32")

    def compile(self, program):
        Fickle.compiled += 1
        assert Fickle.compiled < 4, "worn out"
        return super().compile(program)
