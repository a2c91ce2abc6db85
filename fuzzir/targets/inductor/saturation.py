"""Recognises a run in which oneDNN multiplied by weights that are too wide for some CPUs."""

import re
from collections.abc import Collection

from fuzzir.case.original import Original
from fuzzir.targets.saturation import dequantises_wide_weights

# The patterns that hand a layer between quantise and dequantise calls to oneDNN.
_TO_ONEDNN = re.compile(r"q(conv|linear)_weight_prepack")


def multiplies_wide_weights(original: Original, fired: Collection[str]) -> bool:
    return any(map(_TO_ONEDNN.search, fired)) and dequantises_wide_weights(original)
