"""XLA's options, with how often a campaign draws each value, and its optimisations."""

from collections.abc import Mapping

from fuzzir.case import OptionValue
from fuzzir.targets.target import Options

SPELLINGS: Options = {
    "calls": {"inline": 2, "jit": 1, "checkpoint": 1},
    "conditionals": {"cond": 2, "switch": 1},
    "loops": {"fori_loop": 2, "unrolled_scan": 1, "while_loop": 1},
}
OPTIONS: Options = {
    "llvm_opt": {3: 3, 0: 1},
    "fusion_emitters": {True: 7, False: 1},
    "isa": {"host": 8, "AVX2": 1, "SSE4_2": 1},
    "vector_width": {256: 4, 512: 1},
    "onednn": {False: 9, True: 1},
    "vmap": {"no": 8, "first_axis": 1, "last_axis": 1},
    "donate": {False: 4, True: 1},
    **SPELLINGS,
}
_FLAGS = {
    "llvm_opt": "xla_backend_optimization_level",
    "fusion_emitters": "xla_cpu_use_fusion_emitters",
    "isa": "xla_cpu_max_isa",
    "vector_width": "xla_cpu_prefer_vector_width",
    "onednn": "xla_cpu_use_onednn",
}

SIMPLIFIER = "algsimp"
# The HLO passes that only optimise, so that a program still compiles without them. They are in
# the order in which each first runs.
OPTIMISATIONS = (
    "batch-dot-simplification",
    "conditional-to-select",
    SIMPLIFIER,
    "simplify-sorts",
    "tree_reduction_rewriter",
    "while-loop-invariant-code-motion",
    "while-loop-constant-sinking",
    "simplify-while-loops",
    "reshape-mover",
    "constant_folding",
    "simplify-conditional",
    "topk-rewriter",
    "transpose-folding",
    "cse",
    "dot-library-rewriter",
    "fusion",
    "cpu-parallel-task-assigner",
    "small-while-loop-hoisting",
)


def compiler_options(
    settings: Mapping[str, OptionValue], passes: tuple[str, ...] | None
) -> dict[str, OptionValue]:
    """Those that differ from XLA's defaults. `passes` are the optimisations that stay on."""
    flags = {
        flag: settings[name]
        for name, flag in _FLAGS.items()
        if settings[name] != next(iter(OPTIONS[name]))
    }
    if disabled := [name for name in OPTIMISATIONS if passes is not None and name not in passes]:
        flags["xla_disable_hlo_passes"] = ",".join(disabled)
    return flags
