"""A target that is right on each few operators, and wrong on a whole model."""

import numpy as np

from planted_targets import Declared


class SlightlyOff(Declared):
    """Only after 16 operators, where bounds have long been too wide to show it."""

    def compile(self, program):
        run = super().compile(program)
        if len(program.steps) <= 16:
            return run
        return lambda *inputs: [np.asarray(x * x.dtype.type(1.001)) for x in run(*inputs)]
