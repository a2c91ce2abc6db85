"""What the tests of the torch importer share."""

import numpy as np
import torch

from fuzzir_compiler import ir
from fuzzir_oracles import Reference
from fuzzir_oracles.bounded import leaves
from torch_eager import to_numpy

# In roundings of the result's dtype, for formulas that torch works out in another way.
SLACK = {"float16": 2**-11, "bfloat16": 2**-8, "float32": 2**-19, "float64": 2**-48}


class Lambda(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y=None):
        return self.function(x) if y is None else self.function(x, y)


def operators_of(case):
    values = (binding.value for binding in case.module.functions[0].body)
    return [value.op for value in values if isinstance(value, ir.OpCall)]


def assert_like_torch(case, results, arrays=None):
    """Each of torch's results is within the reference's bounds, and those say something."""
    expected = leaves(Reference(case.module)(*(arrays or case.arrays()[0])))
    results = results if isinstance(results, list | tuple) else [results]
    wrong = []
    for number, (bounds, result) in enumerate(zip(expected, results, strict=True)):
        array = to_numpy(torch.as_tensor(result))
        assert (array.shape, str(array.dtype)) == (bounds.shape, bounds.dtype), number
        is_right = bounds.contains(array)
        if bounds.dtype in SLACK:
            slack, floor = SLACK[bounds.dtype], bounds.dtype not in ir.HALVES
            is_right |= np.isclose(array.astype("float64"), bounds.centre, slack, slack * floor)
        if not is_right.all() or (array.size and bounds.unknown.all()):
            wrong.append((number, bounds, array))
    assert not wrong
