"""Says when a product of bytes may saturate, as it does by design on x86 CPUs without VNNI.

There, ONNX Runtime and oneDNN multiply unsigned by signed bytes with VPMADDUBSW, which adds each
two products in 16 bits. See "Nuances of int8 Computations" in oneDNN's manual.
"""

import os
from pathlib import Path

import numpy as np

from fuzzir.case.original import Original
from fuzzir.case.original.graph import graph_of
from fuzzir_compiler.ir import Array

_LIMITS = np.iinfo("int16")
_BEFORE_VNNI = "SSE41", "AVX", "AVX2", "AVX512_CORE"


def may_saturate(weight: Array, largest_input: int = 255) -> bool:
    """Whether any two of the weights could, since the kernel chooses which go together."""
    ordered = np.sort(weight, axis=None).astype("int32")
    extreme_sums = int(ordered[:2].sum()), int(ordered[-2:].sum())
    return max(map(abs, extreme_sums)) * largest_input > _LIMITS.max


def dequantises_wide_weights(original: Original) -> bool:
    """Whether a compiler that fuses its Q/DQ layers gets signed weights that may saturate."""
    graph = graph_of(original)
    dequantised = {node.reads[0] for node in graph.nodes if "dequantize" in node.operator.lower()}
    weights = (x.data for x in graph.arguments if x.role != "input" and x.name in dequantised)
    return any(each.dtype == "int8" and may_saturate(each.array()) for each in weights)


def onednn_has_vnni() -> bool:
    is_capped = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() in _BEFORE_VNNI
    return not is_capped and "vnni" in Path("/proc/cpuinfo").read_text()
