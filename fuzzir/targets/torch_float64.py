"""torch eager in float64: a second opinion on the reference."""

import importlib

from fuzzir.case import Case
from fuzzir.export.program import flatten, sizes_in
from fuzzir.export.torch.model import model_source
from fuzzir.targets.scripted import Scripted

_BUILD = """

def build(stage=print):
    def run(*inputs):
        stage("run")
        model = models[tuple(x.shape for x in inputs)]
        return [to_numpy(x) for x in model(*map(to_torch, inputs))]

    return run
"""


class TorchFloat64(Scripted):
    """Takes inputs in their own dtypes, gives floats as float64, and ignores a case's settings."""

    name = "torch"
    packages = ("torch",)
    bfloat16_as_bits = True

    def load(self) -> None:
        importlib.import_module("torch").set_num_threads(1)

    def check_settings(self, case: Case) -> None:
        """They are another target's."""

    def script(self, case: Case) -> str:
        """A model for each set of shapes, since only fixed sizes show which axes are empty."""
        parts = ["models = {}\n"]
        for shapes in dict.fromkeys(tuple(x.shape for x in tensors) for tensors in case.inputs):
            program = flatten(case.module, sizes_in(case.module.main, shapes))
            parts += [model_source(program, in_float64=True), f"models[{shapes}] = Model()\n"]
        return "\n".join(parts) + _BUILD
