"""What the generator may draw for the mini compiler, with the focused generators of its own."""

from dataclasses import replace

from fuzzir.case import Case
from fuzzir.generate import structure
from fuzzir.generate.affine import add_affine_kernel
from fuzzir.generate.capabilities import ALL_CALLS, Capabilities, FocusedGenerator
from fuzzir.generate.cases import draw_case
from fuzzir.generate.draw import SeededDraw
from fuzzir.generate.graph import Graph
from fuzzir.generate.kernels import add_kernel
from fuzzir.targets.mini.config import KernelGradients, Profiles
from fuzzir.targets.mini.copies import add_copy_kernel
from fuzzir.targets.mini.folds import (
    add_carry_kernel,
    add_fold_kernel,
    add_row_kernel,
    add_scan_kernel,
)
from fuzzir.targets.mini.hazards import add_hazard_kernel
from fuzzir.targets.mini.settings import with_fold_schedule, with_settings
from fuzzir_compiler.legalize import LOWERED

_KERNELS = {
    "stages": add_kernel,
    "hazards": add_hazard_kernel,
    "gather": add_affine_kernel,
    "scan": add_scan_kernel,
    "rows": add_row_kernel,
}


def generate_case(seed: int, *, ops: int | None = None) -> Case:
    """A case for the mini compiler. `ops` counts operators and kernel calls.

    The same seed gives the same case.
    """
    return draw_case(SeededDraw(seed), ops=ops, capabilities=CAPABILITIES)[0]


def _add_copies(graph: Graph) -> None:
    for _ in range(3):
        with graph.attempt():
            add_copy_kernel(graph)


def _add_folds(graph: Graph) -> None:
    for _ in range(3):
        with graph.attempt():
            add_fold_kernel(graph)


def _add_recurrences(graph: Graph) -> None:
    for add in (add_carry_kernel, add_carry_kernel, add_scan_kernel, add_row_kernel):
        with graph.attempt():
            add(graph)


def _add_kernel_gradient(graph: Graph) -> None:
    """The gradient of a kernel. The compiler may decline it, but may not get it wrong."""
    draw, before = graph.draw, graph.state.copy()
    is_plain = draw.chance(KernelGradients.tensor_expressions)
    graph.features = replace(graph.features, tensor_expressions=is_plain)
    _KERNELS[draw.evenly(KernelGradients.kernels)](graph)
    if draw.chance(KernelGradients.second_kernel):
        with graph.attempt():
            add_kernel(graph)
    structure.outline(graph, before, gradient=True)


HAZARDS = FocusedGenerator(add_hazard_kernel, Profiles.hazards, ("kernels",))
FOLDS = FocusedGenerator(_add_folds, Profiles.folds, ("kernels",), with_fold_schedule)
RECURRENCES = FocusedGenerator(_add_recurrences, Profiles.recurrences, ("kernels",))
COPIES = FocusedGenerator(_add_copies, Profiles.copies, ("kernels",))
KERNEL_GRADIENT = FocusedGenerator(
    _add_kernel_gradient, Profiles.kernel_gradient, ("kernels", "gradients")
)
CAPABILITIES = Capabilities(
    calls=frozenset(call for call in ALL_CALLS if call[0] in LOWERED),
    with_settings=with_settings,
    own_generators=(HAZARDS, FOLDS, RECURRENCES, COPIES, KERNEL_GRADIENT),
)
