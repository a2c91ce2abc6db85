"""Where a gradient can be bounded at all.

Gradients can be arranged in many ways, which agree only while nothing overflows. So one is unknown
where a step sees a value past the fourth root of its dtype's limit, or works in 16 bits.
"""

import numpy as np

from fuzzir_compiler import ir
from fuzzir_compiler.ir import Array
from fuzzir_oracles.arrays import everywhere
from fuzzir_oracles.bounded import Bounded, format_of
from fuzzir_oracles.contract import Contract
from fuzzir_oracles.numerics.rounding import forget, settle


def _limit(dtype: str) -> float:
    """The largest moderate magnitude. No 16-bit value is moderate."""
    return -1.0 if dtype in ir.HALVES else float(format_of(dtype).largest ** 0.25)


def are_moderate(*tensors: Bounded) -> bool:
    return all(everywhere(x.magnitude <= _limit(x.dtype)) for x in tensors)


def with_underflow(contract: Contract, x: Bounded, gain: Array) -> Bounded:
    """Allows for a step that underflows, and whose error the later steps multiply by `gain`.

    Factors within a formula, such as one over a tiny divisor, can be far from moderate.
    """
    limits = format_of(x.dtype)
    error = gain * (limits.smallest if contract.subnormals else limits.smallest_normal)
    # What is infinite or NaN stays so.
    error = np.where(np.isfinite(x.lo), error, 0)
    return settle(x.lo - error, x.hi + error, x.dtype, x)


def guarded(part: Bounded, is_safe: bool) -> Bounded:
    """What a step passes back. `is_safe` says whether all that it saw was moderate."""
    # An underflow on the way, as magnified by the few moderate factors after it.
    slack = format_of(part.dtype).smallest_normal ** 0.5
    padded = settle(part.lo - slack, part.hi + slack, part.dtype, part)
    return forget(padded, ~(part.magnitude <= _limit(part.dtype)) | (not is_safe))
