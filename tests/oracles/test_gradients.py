"""The expected gradients, against torch autograd in float64."""

import numpy as np
import pytest

from fuzzir_oracles import Reference
from gradients import DIFFERENTIABLE, autograd, gradient_case


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_bound_holds_autograd_and_is_narrow(name):
    narrow = total = 0
    for seed in range(12):
        forward, module, inputs = gradient_case(name, "float64", seed)
        if forward.types()[forward.result].dtype != "float64":
            continue
        # An operand that meets itself ties everywhere, and large ones are ill-conditioned.
        is_repeated = any(len(set(b.value.args)) < len(b.value.args) for b in forward.body)
        is_plain = not is_repeated and all((np.abs(x) < 100).all() for x in inputs)
        for bounds, actual in zip(
            Reference(module)(*inputs), autograd(forward, *inputs), strict=True
        ):
            assert bounds.contains(actual).all(), (forward, inputs, bounds, actual)
            if not is_plain:
                continue
            narrow += int((bounds.radius <= 1e-9 * np.maximum(np.abs(actual), 1)).sum())
            total += int((~bounds.unknown).sum())
    assert narrow >= 0.9 * total > 0
